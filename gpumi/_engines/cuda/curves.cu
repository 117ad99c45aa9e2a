// The trend and curve tests of columns against one target.
#include "curves.cuh"

// `tables` is (columns, codes, classes), and its first `n_present` codes hold values. A `team` of lanes shares a
// column's classes. score_columns has filled the table test's rows of `found`.
template <class Count>
__global__ void __launch_bounds__(128)
curve_columns(const Count* tables, i64 n_columns, i64 n_codes, i64 n_classes, i64 n_present, i64 column_stride,
              i64 code_stride, i64 class_stride, const i64* totals, i64 total_column_stride, i64 total_stride,
              const i64* class_counts, i64 is_binned, double n_rows, double caution, i64 team, double* found) {
  const i64 thread = thread_number(), column = min(thread / team, n_columns - 1);
  const auto cell = [=](i64 code, i64 label) -> double {
    return tables[column * column_stride + code * code_stride + label * class_stride];
  };
  const auto level_size = [=](i64 code) -> double { return totals[column * total_column_stride + code * total_stride]; };
  const auto class_size = [=](i64 label) { return class_counts[label] - (n_present < n_codes ? cell(n_present, label) : 0); };
  const auto row = [=](u32 number) -> double& { return found[number * n_columns + column]; };
  fill_curve_rows(row, cell, level_size, class_size, n_present, n_classes, is_binned, n_rows, caution, team,
                  thread % team, thread / team < n_columns);
}
