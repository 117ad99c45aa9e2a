// The trend and curve tests, and the score of all three: the twins of ordered_tests and combined_excess.
#include "tails.cuh"

// The line and the parabola in the middle ranks of some levels, as rank_curves gives them.
struct RankCurves {
  double total = 0, line_scale = 0, skew = 0, parabola_scale = 0;
  int n_curves = 0;

  template <class Size>
  DEVICE RankCurves(i64 n_levels, Size size_of) {
    for (i64 level = 0; level < n_levels; level++) total += size_of(level);
    double before = 0, second = 0, third = 0, fourth = 0;
    int n_used = 0;
    for (i64 level = 0; level < n_levels; level++) {
      const double size = size_of(level), rank = before + (size - total) / 2, weighted = size * rank * rank;
      second += weighted, third += weighted * rank, fourth += weighted * rank * rank;
      before += size, n_used += size > 0;
    }
    n_curves = max(min(n_used - 1, 2), 0);
    if (n_curves < 1) return;
    line_scale = sqrt(total / second);
    skew = third / second * line_scale;
    if (n_curves == 2) parabola_scale = 1 / sqrt(fourth * total / (second * second) - skew * skew - 1);
  }

  // Of a level that has so many rows `before` it.
  DEVICE double line(double before, double size) const { return (before + (size - total) / 2) * line_scale; }
  DEVICE double parabola(double line) const { return (line * (line - skew) - 1) * parabola_scale; }
};

DEVICE double squared_score(double products, double usual, double observed) {
  return max(usual, observed) > 0 ? products * products / max(usual, observed) : 0;
}

// For one table, whose first `n_present` codes hold values. A `team` of lanes shares its classes. `row` is as in
// table_test.cuh, and has the table test's rows filled.
template <class Row, class Cell, class LevelSize, class ClassSize>
DEVICE void fill_curve_rows(Row row, Cell cell, LevelSize level_size, ClassSize class_size, i64 n_present, i64 n_classes,
                            bool is_binned, double n_rows, double caution, u32 team, u32 member, bool is_wanted) {
  const RankCurves own(n_present, level_size), target(is_binned ? n_classes : 0, class_size);
  const double n = own.total;

  // For each curve of the column: against a binned target's two, or else added up over the classes.
  double products[2][2] = {}, squares[2][2] = {}, scores[2] = {}, correlation = 0, rows_before = 0;
  i64 n_used = 0;
  for (i64 label = 0; label < n_classes; label++) {
    const double size = class_size(label), line = target.line(rows_before, size);
    rows_before += size, n_used += size > 0;
    if (u32(label) % u32(team) != member || !size) continue;
    double sum[2] = {}, square[2] = {}, before = 0;
    for (i64 code = 0; code < n_present; code++) {
      const double rows = level_size(code);
      if (!rows) continue;
      const double count = cell(code, label), a = own.line(before, rows), b = own.parabola(a);
      sum[0] += count * a, square[0] += count * a * a;
      sum[1] += count * b, square[1] += count * b * b;
      before += rows;
    }
    const double curves[2] = {line, target.parabola(line)}, share = size / n, usual = size * (1 - share);
    for (int a = 0; a < 2; a++) {
      scores[a] += (1 - share) * squared_score(sum[a], usual, (1 - 2 * share) * square[a] + share * size);
      for (int b = 0; b < 2; b++) products[a][b] += sum[a] * curves[b], squares[a][b] += square[a] * curves[b] * curves[b];
    }
    if (label == 1 && usual > 0) correlation = sum[0] / sqrt(usual * n);
  }

  double trend = team_sum(scores[0], team), curve = trend + team_sum(scores[1], team);
  double trend_freedom = own.n_curves == 2 ? max(n_used - 1, 0ll) : 0, curve_freedom = 2 * trend_freedom;
  correlation = n_classes == 2 ? team_sum(correlation, team) : __longlong_as_double(0x7ff8ll << 48);
  if (is_binned) {
    curve = 0;
    for (int pair = 3; pair >= 0; pair--) {  // the two lines come last
      const double sum = team_sum(products[pair / 2][pair % 2], team);
      trend = squared_score(sum, n, team_sum(squares[pair / 2][pair % 2], team));
      curve += trend;
      correlation = n > 0 ? sum / n : 0;
    }
    curve_freedom = own.n_curves * target.n_curves;
    trend_freedom = min(curve_freedom, 1.0);
  }
  if (!is_wanted || member) return;

  const auto cautious = [=](double excess, double variance) {
    return excess - caution * max(sqrt(variance) - sqrt(trend_freedom / 2), 0.0);
  };
  const double by_curve = cautious((curve - curve_freedom) / 2, curve_freedom / 2);
  const double by_table = cautious(row(TABLE_EXCESS) * n_rows, max(row(MEAN), 0.5));
  const double best = max((trend - trend_freedom) / 2, max(by_curve, by_table)) / n_rows;
  row(EXCESS) = trend_freedom > 0 ? snap(min(best, row(MUTUAL_INFO))) : row(TABLE_EXCESS);
  row(TREND) = correlation;
  row(TREND_TEST) = trend, row(TREND_TEST + 1) = trend_freedom;
  row(CURVE_TEST) = curve, row(CURVE_TEST + 1) = curve_freedom;
}
