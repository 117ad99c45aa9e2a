// The three tests of columns against many labels: the twin of _statistics/labels.py.
#include "curves.cuh"
#include "table_test.cuh"

// A thread takes a column and a label, and writes its `wanted` row of `found`; or its p-value, if that is N_ROWS.
// `positives` is (columns, codes, labels) and `totals` (columns, codes). `sizes` is (kinds, 2): the rows without a label
// and with it. `kinds` has each label's place there and in the chance table, which needs variances only for p-values.
template <class Count>
__global__ void __launch_bounds__(128, 2)
score_labels(const Count* positives, i64 n_columns, i64 n_codes, i64 n_labels, i64 column_stride, i64 code_stride,
             i64 label_stride, const i64* totals, i64 total_column_stride, i64 total_stride, const i64* kinds,
             const i64* sizes, const double* table, i64 pitch, i64 side, i64 n_present, i64 is_ordered, i64 pools_lone,
             double caution, double trend_share, double curve_share, double table_share, i64 wanted, double* out) {
  const i64 pair = thread_number(), column = pair / n_labels, label = pair % n_labels;
  if (column >= n_columns) return;
  const Counts levels = {totals + column * total_column_stride, total_stride};
  const Chance chance(table, pitch, side, kinds[label]);
  const i64* classes = sizes + 2 * kinds[label];
  const double n_rows = chance.n;
  const auto cell = [=](i64 code, i64 has_label) -> double {
    const double inside = positives[column * column_stride + code * code_stride + label * label_stride];
    return has_label ? inside : levels[code] - inside;
  };

  double statistic = n_log_n(n_rows) - n_log_n(classes[0]) - n_log_n(classes[1]), lone_inside = 0;
  i64 n_lone = 0;
  for (i64 code = 0; code < n_codes; code++) {
    statistic += n_log_n(cell(code, 0)) + n_log_n(cell(code, 1)) - n_log_n(levels[code]);
    if (pools_lone && levels[code] == 1) n_lone++, lone_inside += cell(code, 1);
  }
  const double gain = n_log_n(lone_inside) + n_log_n(n_lone - lone_inside) - n_log_n(n_lone);

  Shape null = {0, 0, 0, 0, 1e300, 0, 0, 0};
  double magnitude = 0;
  const i64 repeats[2] = {1, 1};
  if (wanted == N_ROWS) {
#pragma unroll
    for (u32 j = 0; j < 2; j++) add_to_null(null, magnitude, chance, levels, n_codes, n_lone, classes, repeats, 2, j);
  } else {
    for_each_level(levels, n_codes, n_lone, [&](i64 size, double count) { null.mean += count * chance.at(size); });
  }

  double found[N_ROWS] = {};
  const auto row = [&](u32 number) -> double& { return found[number]; };
  fill_table_rows(row, null, magnitude, snap(statistic / n_rows), gain, n_rows);
  row(EXCESS) = row(TABLE_EXCESS);
  row(TREND) = __longlong_as_double(0x7ff8ll << 48);
  if (is_ordered) {
    const auto level_size = [=](i64 code) -> double { return levels[code]; };
    const auto class_size = [=](i64 has_label) {
      return classes[has_label] - (n_present < n_codes ? cell(n_present, has_label) : 0);
    };
    fill_curve_rows(row, cell, level_size, class_size, n_present, 2, false, n_rows, caution, 1, 0, true);
  }
  // Choosing between values, and not between references, lets `found` be registers.
  if (wanted == N_ROWS) out[pair] = combined_p_value(row, is_ordered, trend_share, curve_share, table_share);
  else out[pair] = wanted == EXCESS ? +row(EXCESS) : wanted == TREND ? +row(TREND) : +row(MUTUAL_INFO);
}
