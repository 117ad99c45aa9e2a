// Coarser tables from one that was counted: classes joined in runs, and bins merged as _columns/targets.py says.
#include "sums.cuh"

// `tables` is (columns, codes, classes). Run r takes the classes from bounds[r] up to bounds[r + 1]. The first `n_bins`
// codes, if any, are merged into four levels by their `totals`, and the code for missing becomes a fifth.
// Gives each coarse table's sum of n log n and, if wanted, the `coarse` tables as (levels, runs, columns).
// A block takes `tile` columns, and a team shares the cells of each.
template <class Count>
__global__ void __launch_bounds__(1024, 1)
coarsen_tables(const Count* tables, i64 n_columns, i64 n_codes, i64 column_stride, i64 code_stride, i64 class_stride,
               const i64* bounds, i64 n_runs, i64 n_bins, const i64* totals, i64 total_column_stride, i64 total_stride,
               i64 tile, double* cell_sum, i64* coarse) {
  const Team team(tile);
  const i64 column = team.column;
  const bool is_there = column < n_columns;
  i64 total = 0, before = 0;
  u32 second = 0, third = 0, fourth = 0;  // the first code of each quarter
  for (u32 code = 0; is_there && code < n_bins; code++)
    total += totals[column * total_column_stride + code * total_stride];
  for (u32 code = 0; is_there && code < n_bins; code++) {
    const i64 size = totals[column * total_column_stride + code * total_stride];
    const double quarter = 4 * ((before + 0.5 * size) / max(total, 1ll)) + 1e-9;
    before += size, second += quarter < 1, third += quarter < 2, fourth += quarter < 3;
  }
  const auto first_code = [=](i64 level) -> i64 {
    if (!n_bins) return level;
    if (level > 3) return level == 4 ? n_bins : n_codes;
    return level == 0 ? 0 : level == 1 ? second : level == 2 ? third : fourth;
  };

  double sum = 0;
  const u32 n_cells = (n_bins ? 5 : n_codes) * n_runs;
  for (u32 cell = team.member; is_there && cell < n_cells; cell += team.size) {
    const u32 level = cell / u32(n_runs), run = cell % u32(n_runs);
    const i64 first = bounds[run], stop = bounds[run + 1];
    i64 count = 0;
    for (i64 code = first_code(level); code < first_code(level + 1); code++) {
      if (code < n_bins && !totals[column * total_column_stride + code * total_stride]) continue;  // padding, mostly
#pragma unroll 8
      for (i64 label = first; label < stop; label++)
        count += __ldg(tables + column * column_stride + code * code_stride + label * class_stride);
    }
    sum += n_log_n(count);
    if (coarse) coarse[cell * n_columns + column] = count;
  }
  sum = team.sum(sum);
  if (is_there && !team.member) cell_sum[column] = sum;
}
