// Reads a chance table: what a level of any size adds to G = n x MI when labels are shuffled within its stratum.
//
// A stratum's part holds its number of rows n, and then curves over the level's size. A curve has two sides, for levels
// of d rows and of n - d rows. Each has every d below EXACT, and then evenly spaced points for each doubling, with the
// five more that six-point interpolation needs. So its length grows only with log n.
#include "base.cuh"

enum : u32 { EXACT = 256, STEPS = EXACT / 2, OCTAVE = STEPS + 5 };
// The curves, of which a table may have only the first. The others give variances as Null does: a level's own part, and
// its linear and curved amplitudes times its coupling, summed across the classes and then for each class size.
enum : u32 { MEANS, OWN_VARIANCES, ACROSS, AMPLITUDES = ACROSS + 2 };

DEVICE double snap(double nats) { return fabs(nats) < 1e-13 ? 0 : nats; }

// Over each `team` neighbouring lanes, a power of two.
DEVICE double team_sum(double value, u32 team) {
  for (u32 flip = 1; flip < team; flip *= 2) value += __shfl_xor_sync(ALL_LANES, value, flip);
  return value;
}

// The squared ratio of the ways to draw `degree` rows from inside a group of this size to those from outside.
DEVICE double squared_coupling(double size, double n, int degree) {
  const double inside = degree == 1 ? size : size * (size - 1);
  const double outside = degree == 1 ? n - size : (n - size) * (n - size - 1);
  return inside > 0 && outside > 0 ? inside / outside : 0;
}

DEVICE i64 size_at(u32 point) {
  return point < EXACT ? point : i64(STEPS - 2 + (point - EXACT) % OCTAVE) << ((point - EXACT) / OCTAVE + 1);
}

struct Chance {
  const double* part;
  i64 side, n;

  DEVICE Chance(const double* table, i64 pitch, i64 side, i64 stratum)
      : part(table + stratum * pitch), side(side), n(i64(part[0])) {}

  DEVICE double at(i64 size, i64 curve = MEANS) const {
    const i64 d = min(size, n - size);
    const double* y = part + 1 + (2 * curve + (d != size)) * side;
    if (d < EXACT) return y[d];
    const u32 shift = 63 - __clzll(d / STEPS);
    y += EXACT + (shift - 1) * OCTAVE + (d >> shift) - STEPS;
    const double t = double(d - (d >> shift << shift)) * __longlong_as_double(i64(1023 - shift) << 52);
    const double a = (t + 2) * (t + 1), b = t * (t - 1), c = (t - 2) * (t - 3);
    return b * c * (5 * (t + 2) * y[1] - (t + 1) * y[0]) * (1.0 / 120) +
           a * c * (t * y[3] - (t - 1) * y[2]) * (1.0 / 12) +
           a * b * ((t - 2) * y[5] - 5 * (t - 3) * y[4]) * (1.0 / 120);
  }
};
