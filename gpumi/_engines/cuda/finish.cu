// From sums to scores, p-values and q-values: the twins of _engines/finisher.py and of Null.shape.
#include "table_test.cuh"
#include "warp.cuh"

// A `team` of lanes shares a column's pairs of a stratum and a class size. `margins` is (columns, codes x strata), and
// `totals` (columns, codes). `lone` may be null; `firsts` then too, which lists each stratum's first class.
__global__ void __launch_bounds__(128, 2)
score_columns(const double* cell_sum, const double* level_sum, i64 n_columns, i64 n_codes, double entropy,
              double n_rows, const i64* totals, i64 total_column_stride, i64 total_stride,
              const i64* margins, i64 margin_column_stride, i64 margin_stride,
              const i64* lone, i64 lone_column_stride, i64 lone_stride, const i64* firsts,
              const double* table, i64 pitch, i64 side, i64 n_strata, const i64* sizes, const i64* repeats, i64 n_sizes,
              i64 team, double* found) {
  const i64 thread = thread_number(), column = thread / team;
  Shape null = {0, 0, 0, 0, 1e300, 0, 0, 0};
  double gain = 0, magnitude = 0;
  i64 n_used = 0, n_single = 0;
  for (i64 code = 0; code < n_codes && column < n_columns; code++) {
    const i64 total = totals[column * total_column_stride + code * total_stride];
    n_used += total > 0, n_single += total == 1;
  }
  if (n_single < 2) lone = nullptr;  // pooling would change nothing
  for (u32 task = thread % team; task < n_strata * n_sizes && column < n_columns; task += team) {
    const u32 stratum = task % u32(n_strata), j = task / u32(n_strata);
    const Chance chance(table, pitch, side, stratum);
    const Counts own = {margins + column * margin_column_stride + stratum * margin_stride, n_strata * margin_stride};
    i64 n_lone = 0;
    for (i64 label = lone ? firsts[stratum] : 0; lone && label < firsts[stratum + 1]; label++) {
      const i64 count = lone[column * lone_column_stride + label * lone_stride];
      n_lone += count, gain += j ? 0 : n_log_n(count);
    }
    if (!j) gain -= n_log_n(n_lone);
    const i64 first = stratum * n_sizes;
    add_to_null(null, magnitude, chance, own, n_codes, n_lone, sizes + first, repeats + first, n_sizes, j);
  }
  for (u32 flip = 1; flip < team; flip *= 2) {
    const auto other = [=](double value) { return __shfl_xor_sync(ALL_LANES, value, flip); };
    gain += other(gain), magnitude += other(magnitude), null.mean += other(null.mean);
    null.variance += other(null.variance), null.freedom += other(null.freedom);
    null.level += other(null.level), null.label += other(null.label), null.total += other(null.total);
    null.widest = max(null.widest, other(null.widest));
    null.smallest_cell = min(null.smallest_cell, other(null.smallest_cell));
  }
  if (column >= n_columns || thread % team) return;

  const auto row = [=](u32 number) -> double& { return found[number * n_columns + column]; };
  const double plain = snap((cell_sum[column] - level_sum[column]) / n_rows + entropy);
  fill_table_rows(row, null, magnitude, plain, gain, n_rows);
  row(LEVELS) = __longlong_as_double(n_used);
}

__global__ void __launch_bounds__(128)
test_columns(const double* found, i64 n_columns, i64 has_curves, double trend_share, double curve_share,
             double table_share, double* p_values) {
  const i64 column = thread_number();
  if (column >= n_columns) return;
  const auto row = [=](u32 number) { return found[number * n_columns + column]; };
  p_values[column] = combined_p_value(row, has_curves, trend_share, curve_share, table_share);
}

// `found` is H(X), H(Y), H(X, Y) and I(X; Y), each given the strata, whose own entropy is `given`.
__global__ void __launch_bounds__(128)
measure_columns(const double* cell_sum, const double* level_sum, i64 n_columns, double entropy, double given,
                double n_rows, double* found) {
  const i64 column = thread_number();
  if (column >= n_columns) return;
  found[column] = snap((n_log_n(n_rows) - level_sum[column]) / n_rows - given);
  found[n_columns + column] = entropy;
  found[2 * n_columns + column] = snap((n_log_n(n_rows) - cell_sum[column]) / n_rows - given);
  found[3 * n_columns + column] = snap((cell_sum[column] - level_sum[column]) / n_rows + entropy);
}

// Benjamini and Hochberg's running minimum, down from the largest p-value. `order` ascends. A first launch, without
// `q_values`, leaves each block's minimum in `minima`. Needs a double of shared memory for each thread.
__global__ void __launch_bounds__(1024)
adjust_p_values(const double* p_values, const i64* order, i64 n, double* minima, double* q_values) {
  double* running = reinterpret_cast<double*>(shared_memory);
  const i64 rank = n - thread_number();
  double least = rank > 0 ? p_values[order[rank - 1]] * n / rank : 1;
  if (!q_values) {
    least = block_joined(least, running, Least());
    if (!threadIdx.x) minima[blockIdx.x] = least;
    return;
  }
  double before = 1;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += blockDim.x) before = min(before, minima[block]);
  least = min(least, block_joined(before, running, Least()));
  for (u32 step = 1; step < blockDim.x; step *= 2) {
    running[threadIdx.x] = least;
    __syncthreads();
    if (threadIdx.x >= step) least = min(least, running[threadIdx.x - step]);
    __syncthreads();
  }
  if (rank > 0) q_values[order[rank - 1]] = least;
}
