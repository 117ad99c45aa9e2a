// The table test, and the p-value of all three: the twins of Null.shape and combined_p_values. A `row(number)` is one
// column's place in that row of a finisher's `found`.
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

// Adds a stratum's class size number `j` to the null. With the first comes what does not depend on the class.
DEVICE void add_to_null(Shape& null, double& magnitude, const Chance& chance, Counts own, i64 n_codes, i64 n_lone,
                        const i64* sizes, const i64* repeats, i64 n_sizes, u32 j) {
  double linear = 0, curved = 0;
  for_each_level(own, n_codes, n_lone, [&](i64 size, double count) {
    linear += count * chance.at(size, AMPLITUDES + 2 * j), curved += count * chance.at(size, AMPLITUDES + 2 * j + 1);
  });
  const double size = sizes[j], count = repeats[j], n = chance.n;
  const double straight = count * linear * linear * (1 + squared_coupling(size, n, 1));
  null.variance += count * curved * curved * (1 - squared_coupling(size, n, 2)) - straight;
  magnitude += straight;
  if (j) return;

  double n_levels = 0, level = n, n_labels = 0, label = n, across[2] = {};
  for_each_level(own, n_codes, n_lone, [&](i64 size, double count) {
    null.mean += count * chance.at(size), null.variance += count * chance.at(size, OWN_VARIANCES);
    n_levels += count, level = min(level, double(size));
    across[0] += count * chance.at(size, ACROSS), across[1] += count * chance.at(size, ACROSS + 1);
  });
  null.variance += across[0] * across[0] + across[1] * across[1];
  for (i64 at = 0; at < n_sizes; at++)
    if (sizes[at]) n_labels += repeats[at], label = min(label, double(sizes[at]));
  if (n_levels < 2 || n_labels < 2) return;
  null.freedom += (n_levels - 1) * (n_labels - 1), null.level += level, null.label += label, null.total += n;
  null.widest = max(null.widest, max(n_levels, n_labels));
  null.smallest_cell = min(null.smallest_cell, level * label / n);
}

// `plain` is the mutual information, and `gain` what pooling the levels of one row adds to G.
template <class Row>
DEVICE void fill_table_rows(Row row, Shape null, double magnitude, double plain, double gain, double n_rows) {
  if (null.variance < 1e-9 * magnitude) null.variance = 0;  // the rest is the table's error
  const double information = snap(plain + gain / n_rows), statistic = max(information * n_rows, 0.0);
  const Tail tail = tail_of(statistic, null);
  row(MUTUAL_INFO) = plain;
  row(TABLE_EXCESS) = snap(information - null.mean / n_rows);
  row(MEAN) = null.mean;
  row(TAIL) = tail.shape, row(TAIL + 1) = tail.point, row(TAIL + 2) = tail.least, row(TAIL + 3) = tail.most;
}

// Without `has_curves`, only the table's rows are filled.
template <class Row>
DEVICE double combined_p_value(Row row, bool has_curves, double trend_share, double curve_share, double table_share) {
  double p = p_value(Tail{row(TAIL), row(TAIL + 1), row(TAIL + 2), row(TAIL + 3)});
  if (has_curves && row(TREND_TEST + 1) > 0) {
    double passed = log1p(-p) / table_share;
#pragma unroll 1
    for (u32 is_curve = 0; is_curve < 2; is_curve++) {  // rows are named outright, so that they may be registers
      const double statistic = is_curve ? +row(CURVE_TEST) : +row(TREND_TEST);
      const double freedom = is_curve ? +row(CURVE_TEST + 1) : +row(TREND_TEST + 1);
      passed = max(passed, log1p(-gamma_tail(freedom / 2, statistic / 2)) / (is_curve ? curve_share : trend_share));
    }
    p = -expm1(passed);
  }
  return p;
}
