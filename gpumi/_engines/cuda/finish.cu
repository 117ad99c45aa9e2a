// From sums to scores, p-values and q-values: the twins of _engines/finisher.py and of Null.shape.
#include "tails.cuh"

// One column's counts.
struct Counts {
  const i64* first;
  i64 stride;

  DEVICE i64 operator[](i64 place) const { return first[place * stride]; }
};

// Calls visit(size, repeats) for the levels of a stratum, of which `n_lone` that have one row are made one.
template <class Visit>
DEVICE void for_each_level(Counts sizes, i64 n_codes, i64 n_lone, Visit visit) {
  i64 n_single = (n_lone == 1) - n_lone;
#pragma unroll 1
  for (i64 code = 0; code < n_codes + 2; code++) {
    const i64 size = code < n_codes ? sizes[code] : code == n_codes ? n_lone : n_single > 0;
    n_single += code < n_codes && size == 1;
    if (size > (code <= n_codes)) visit(size, size > 1 ? 1.0 : double(n_single));
  }
}

DEVICE Tail load_tail(const double* found, i64 pitch) {
  return {found[TAIL * pitch], found[(TAIL + 1) * pitch], found[(TAIL + 2) * pitch], found[(TAIL + 3) * pitch]};
}

// A `team` of lanes shares a column's pairs of a stratum and a class size. `margins` is (columns, codes x strata), and
// `totals` (columns, codes). `lone` may be null; `firsts` then too, which lists each stratum's first class.
__global__ void __launch_bounds__(128, 2)
score_columns(const double* cell_sum, const double* level_sum, i64 n_columns, i64 n_codes, double entropy,
              double n_rows, const i64* totals, i64 total_column_stride, i64 total_stride,
              const i64* margins, i64 margin_column_stride, i64 margin_stride,
              const i64* lone, i64 lone_column_stride, i64 lone_stride, const i64* firsts,
              const double* table, i64 pitch, i64 side, i64 n_strata, const i64* sizes, const i64* repeats, i64 n_sizes,
              i64 team, double* found) {
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, column = thread / team;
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

    double linear = 0, curved = 0;
    for_each_level(own, n_codes, n_lone, [&](i64 size, double count) {
      linear += count * chance.at(size, AMPLITUDES + 2 * j), curved += count * chance.at(size, AMPLITUDES + 2 * j + 1);
    });
    const double size = sizes[stratum * n_sizes + j], count = repeats[stratum * n_sizes + j], n = chance.n;
    const double straight = count * linear * linear * (1 + squared_coupling(size, n, 1));
    null.variance += count * curved * curved * (1 - squared_coupling(size, n, 2)) - straight;
    magnitude += straight;
    if (j) continue;

    double n_levels = 0, level = n, n_labels = 0, label = n, across[2] = {};
    for_each_level(own, n_codes, n_lone, [&](i64 size, double count) {
      null.mean += count * chance.at(size), null.variance += count * chance.at(size, OWN_VARIANCES);
      n_levels += count, level = min(level, double(size));
      across[0] += count * chance.at(size, ACROSS), across[1] += count * chance.at(size, ACROSS + 1);
    });
    null.variance += across[0] * across[0] + across[1] * across[1];
    gain -= n_log_n(n_lone);
    for (i64 at = stratum * n_sizes; at < (stratum + 1) * n_sizes; at++)
      if (sizes[at]) n_labels += repeats[at], label = min(label, double(sizes[at]));
    if (n_levels < 2 || n_labels < 2) continue;
    null.freedom += (n_levels - 1) * (n_labels - 1), null.level += level, null.label += label, null.total += n;
    null.widest = max(null.widest, max(n_levels, n_labels));
    null.smallest_cell = min(null.smallest_cell, level * label / n);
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

  if (null.variance < 1e-9 * magnitude) null.variance = 0;  // the rest is the table's error
  const double plain = snap((cell_sum[column] - level_sum[column]) / n_rows + entropy);
  const double information = snap(plain + gain / n_rows), statistic = max(information * n_rows, 0.0);
  const Tail tail = tail_of(statistic, null);
  const auto row = [=](u32 number) -> double& { return found[number * n_columns + column]; };
  row(MUTUAL_INFO) = plain;
  row(TABLE_EXCESS) = snap(information - null.mean / n_rows);
  row(MEAN) = null.mean;
  row(LEVELS) = __longlong_as_double(n_used);
  row(TAIL) = tail.shape, row(TAIL + 1) = tail.point, row(TAIL + 2) = tail.least, row(TAIL + 3) = tail.most;
}

// The twin of combined_p_values. Without `has_curves`, only the table's rows of `found` are filled.
__global__ void __launch_bounds__(128)
test_columns(const double* found, i64 n_columns, i64 has_curves, double trend_share, double curve_share,
             double table_share, double* p_values) {
  const i64 column = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  const auto row = [=](u32 number) { return found[number * n_columns + column]; };
  double p = p_value(load_tail(found + column, n_columns));
  if (has_curves && row(TREND_TEST + 1) > 0) {
    double passed = log1p(-p) / table_share;
#pragma unroll 1
    for (u32 test = TREND_TEST; test <= CURVE_TEST; test += 2) {
      const double tail = gamma_tail(row(test + 1) / 2, row(test) / 2);
      passed = max(passed, log1p(-tail) / (test == TREND_TEST ? trend_share : curve_share));
    }
    p = -expm1(passed);
  }
  p_values[column] = p;
}

// `found` is H(X), H(Y), H(X, Y) and I(X; Y), each given the strata, whose own entropy is `given`.
__global__ void __launch_bounds__(128)
measure_columns(const double* cell_sum, const double* level_sum, i64 n_columns, double entropy, double given,
                double n_rows, double* found) {
  const i64 column = i64(blockIdx.x) * blockDim.x + threadIdx.x;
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
  const auto scan = [=](double least) {
    for (u32 step = 1; step < blockDim.x; step *= 2) {
      running[threadIdx.x] = least;
      __syncthreads();
      if (threadIdx.x >= step) least = min(least, running[threadIdx.x - step]);
      __syncthreads();
    }
    return least;
  };
  double before = 1;
  for (u32 block = threadIdx.x; q_values && block < blockIdx.x; block += blockDim.x)
    before = min(before, minima[block]);
  const i64 rank = n - (i64(blockIdx.x) * blockDim.x + threadIdx.x);
  const double own = scan(rank > 0 ? p_values[order[rank - 1]] * n / rank : 1);
  const bool is_last = threadIdx.x + 1 == blockDim.x;
  if (!q_values) {
    if (is_last) minima[blockIdx.x] = own;
    return;
  }
  before = scan(before);
  if (is_last) running[0] = before;
  __syncthreads();
  if (rank > 0) q_values[order[rank - 1]] = min(own, running[0]);
}
