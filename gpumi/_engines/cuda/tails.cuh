// P-values: the twin of _statistics/significance.py.
#include "chance.cuh"

// The rows of a finisher's `found`, which has a place in each for every column. LEVELS holds integers. TAIL takes four
// rows, and each of the two tests a statistic and its degrees of freedom.
enum : u32 { MUTUAL_INFO, TABLE_EXCESS, MEAN, LEVELS, EXCESS, TREND, TAIL, TREND_TEST = TAIL + 4, CURVE_TEST = TAIL + 6 };
enum : u32 { N_ROWS = CURVE_TEST + 2 };

// What a p-value comes from: a gamma's tail beyond `point`, kept between two bounds. If `shape` is negative the table
// is 2 x 2, and the four numbers are instead minus its total, G, and its smaller margins.
struct Tail {
  double shape, point, least, most;
};

// What the null of G is like, as NullShape has it.
struct Shape {
  double mean, variance, freedom, widest, smallest_cell, level, label, total;
};

DEVICE Tail tail_of(double statistic, const Shape& null) {
  if (null.freedom == 1 && min(null.level, null.label) <= 2048) return {-null.total, statistic, null.level, null.label};
  if (null.variance < 1e-12) return {1, 0, 1, 1};
  const double scale = max(null.variance / max(null.mean, 1e-300), 1.0);
  const double shape = max(null.variance / (scale * scale), 0.5);
  const double freedom = max(max(null.freedom, 2 * null.mean), 1.0), excess = max(statistic / freedom, 1.0);
  const double lumpy = statistic >= null.smallest_cell ? null.widest * exp(-statistic) : 0;
  const double bound = exp(freedom * (1 - excess + log(excess)));
  return {shape, max(shape + (statistic - null.mean) / scale, 0.0), lumpy, bound};
}

// By its power series below the mean, and by its continued fraction above.
DEVICE double gamma_tail(double shape, double point) {
  if (point <= 0) return 1;
  const double front = exp(shape * log(point) - point - lgamma(shape));
  if (point < shape + 1) {
    double term = 1 / shape, sum = term;
    for (double k = shape + 1; term > 1e-15 * sum; k++) term *= point / k, sum += term;
    return 1 - front * sum;
  }
  double base = point + 1 - shape, upper = 1e300, lower = 1 / base, fraction = lower, change = 0;
  for (double k = 1; fabs(change - 1) > 1e-14 && k < 1e6; k++) {
    base += 2;
    lower = 1 / (base - k * (k - shape) * lower), upper = base - k * (k - shape) / upper;
    change = lower * upper, fraction *= change;
  }
  return front * fraction;
}

// Walks both ways from the likeliest table. G only grows along either, so the tail is all that is left once it starts.
DEVICE double fourfold_tail(double statistic, double a, double b, double n) {
  const double least = statistic - 1e-12 * n + n_log_n(a) + n_log_n(n - a) + n_log_n(b) + n_log_n(n - b) - n_log_n(n);
  const auto ratio = [=](double k) { return (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1)); };
  const double middle = floor(a * b / n);
  double mass = 0, tail = 0;
#pragma unroll 1
  for (int step = -1; step < 2; step += 2) {
    double k = middle + (step > 0), chance = step > 0 ? ratio(middle) : 1;
    for (bool is_tail = false; k >= 0 && chance > (is_tail ? 1e-17 * tail : 0); k += step) {
      is_tail = is_tail || n_log_n(k) + n_log_n(a - k) + n_log_n(b - k) + n_log_n(n - a - b + k) >= least;
      mass += chance, tail += is_tail ? chance : 0;
      chance *= step > 0 ? ratio(k) : k > 0 ? 1 / ratio(k - 1) : 0;
    }
  }
  return tail / mass;
}

DEVICE double p_value(const Tail& tail) {
  if (tail.shape < 0) return fourfold_tail(tail.point, tail.least, tail.most, -tail.shape);
  return min(max(gamma_tail(tail.shape, tail.point), tail.least), tail.most);
}
