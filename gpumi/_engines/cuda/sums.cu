// From tables to what gpumi/_statistics/sums.py keeps of them. Every array has the columns on its last axis, and starts
// at zero but for what counting has added. Those that are not wanted are null.
//
//   tables        (codes, n_tables): one for each class, or for each of `table_labels` if there are any
//   reduced       (3): the exact sum of n log n over the cells of classes without a table, and how many they are
//   owners        (codes): 1 + such a class that has a single row at this code
//   all_tables    (codes, classes) in 32 bits, beside `reduced`, if the caller wants the tables
//   margins       (levels, strata), and `levels` (levels) if there are strata; likewise `squares` and `level_squares`
//   class_counts  (classes), as is `lone_counts`; `lone_squares` is (strata)
//   sums          (3): of n log n over the cells, the levels and the margins
#include "groups.cuh"

// As `is_lone` in gpumi/_statistics/margins.py.
template <class Total>
DEVICE bool is_lone(Total count, const Total* square) {
  return square ? count > 0 && count * count < (1 + 1e-9) * (*square ? *square : 1) : count == 1;
}

// Over the threads of a block that are `tile` apart, in a fixed order. The first of them gets the sum.
DEVICE double sum_over_column(double value, u32 tile) {
  double* own = reinterpret_cast<double*>(shared_memory) + threadIdx.x;
  *own = value;
  for (u32 half = blockDim.x / 2; half >= tile; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) *own += own[half];
  }
  __syncthreads();
  return *own;
}

// A block takes `tile` columns, and needs a double of shared memory for each thread. A `team` of threads shares each
// column. Codes from `n_levels` on are dropped.
template <class Total>
__global__ void __launch_bounds__(1024)
sum_tables(i64 n_columns, i64 tile, const Summary* summary, const u32* table_labels,
           const int* stratum_of, i64 n_strata, i64 n_levels, i64 n_tables,
           const Total* tables, Total* margins, const Total* squares, Total* class_counts, const u64* owners,
           const u64* reduced, Total* levels, Total* level_squares, Total* lone_counts, Total* lone_squares,
           u64* n_cells, double* sums) {
  const u32 team = blockDim.x / u32(tile), member = threadIdx.x / u32(tile);
  const i64 column = blockIdx.x * tile + threadIdx.x % u32(tile);
  const u32 own_levels = column < n_columns ? n_levels : 0, n_used = table_labels ? summary->n_tables : n_tables;
  const auto at = [=](i64 row) { return row * n_columns + column; };
  const auto label_of = [=](u32 table) { return table_labels ? table_labels[table] : table; };

  double cell_sum = 0, margin_sum = 0, level_sum = 0;
  u32 filled = 0;
#pragma unroll 1
  for (u32 cell = member; cell < own_levels * n_used; cell += team) {
    const u32 level = cell / n_used, table = cell % n_used;
    const Total count = tables[at(level * n_tables + table)];
    if (!count) continue;
    const u32 label = label_of(table);
    cell_sum += n_log_n(count), filled++;
    atomicAdd(&margins[at(level * n_strata + (stratum_of ? stratum_of[label] : 0))], count);
    if (class_counts) atomicAdd(&class_counts[at(label)], count);
  }
  __syncthreads();  // summed over classes

#pragma unroll 1
  for (u32 cell = member; stratum_of && cell < own_levels * u32(n_strata); cell += team) {
    const Total count = margins[at(cell)];
    if (!count) continue;
    margin_sum += n_log_n(count);
    atomicAdd(&levels[at(cell / u32(n_strata))], count);
    if (squares) atomicAdd(&level_squares[at(cell / u32(n_strata))], squares[at(cell)]);
  }
  __syncthreads();  // summed over strata

#pragma unroll 1
  for (u32 level = member; level < own_levels; level += team) {
    const Total count = levels[at(level)];
    level_sum += n_log_n(count);
    if (!lone_counts || !is_lone(count, squares ? &level_squares[at(level)] : nullptr)) continue;
    if (owners && owners[at(level)]) atomicAdd(&lone_counts[at(owners[at(level)] - 1)], count);
    for (u32 table = 0; table < n_used; table++)
      if (const Total own = tables[at(level * n_tables + table)]) atomicAdd(&lone_counts[at(label_of(table))], own);
    for (u32 stratum = 0; squares && stratum < n_strata; stratum++)
      if (const Total own = squares[at(level * n_strata + stratum)]) atomicAdd(&lone_squares[at(stratum)], own);
  }

  cell_sum = sum_over_column(cell_sum, tile), level_sum = sum_over_column(level_sum, tile);
  if (stratum_of) margin_sum = sum_over_column(margin_sum, tile);
  if (n_cells) filled = sum_over_column(filled, tile);
  if (member || column >= n_columns) return;
  sums[at(0)] = cell_sum + (reduced ? exact_sum(reduced + column, n_columns) : 0);
  sums[at(1)] = level_sum;
  sums[at(2)] = margin_sum;
  if (n_cells) n_cells[column] = filled + (reduced ? reduced[at(2)] : 0);
}
