// Makes chance tables: the twin of _statistics/hypergeometric.py.
#include "chance.cuh"

// Of f(N) = N log(N / mu) - N + mu, for the N rows that a level of a rows shares with a class of b.
struct Moments {
  double mean, covariance, variance;
};

DEVICE Moments by_summing(double a, double b, double n) {
  const double mu = a * b / n, last = min(min(a, b), ceil(mu + 8 * sqrt(mu) + 9));
  double chance = 1, mass = 0, sum = 0, product = 0, square = 0;
  for (double k = max(a + b - n, 0.0); k <= last; k++) {
    const double f = k * log(max(k, 1.0) / mu) - (k - mu);
    mass += chance, sum += chance * f, product += chance * f * (k - mu), square += chance * f * f;
    chance *= (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1));
  }
  return {sum / mass, product / mass, square / mass - sum / mass * (sum / mass)};
}

DEVICE constexpr double series(int k) { return k < 2 ? 0 : (k % 2 ? -1.0 : 1.0) / (k * (k - 1)); }

DEVICE Moments by_series(double a, double b, double n) {
  constexpr int ORDER = 16;
  const double mu = a * b / n, shrink = 1 / mu;
  const double u = (a - mu) * (b - mu) * shrink * shrink, v = (a + b - 2 * mu) * shrink;
  double central[ORDER + 1] = {1}, mean = 0, product = 0, square = 0;
#pragma unroll
  for (int k = 1; k < ORDER; k++) {
    double sum = 0, squared_series = 0;
    int ways = 1;
#pragma unroll
    for (int i = 0; i < ORDER; i++) {
      if (i >= k) continue;
      sum = sum * shrink + ways * (u * central[i] - v * central[i + 1] + central[i + 2]);
      ways = ways * (k - i) / (i + 1);
      squared_series += series(i) * series(k + 1 - i);
    }
    central[k + 1] = sum / (n - k);
    mean += series(k + 1) * central[k + 1];
    product += series(k) * central[k + 1];
    square += squared_series * central[k + 1];
  }
  return {mu * mean, mu * mu * product, mu * mu * (square - mean * mean)};
}

// `sizes` is (strata, n_sizes). `repeats`, if given, says how many classes have each. Grid y takes the strata, and a
// `team` of lanes shares the class sizes of one point.
__global__ void __launch_bounds__(128)
chance_table(const i64* sizes, const i64* repeats, i64 n_sizes, i64 team, double* table, i64 pitch, i64 side) {
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, point = thread / team, member = thread % team;
  const i64 first = blockIdx.y * n_sizes, curve = 2 * side;
  double n = 0;
  for (i64 j = first; j < first + n_sizes; j++) n += double(repeats ? repeats[j] * sizes[j] : sizes[j]);
  double* out = table + blockIdx.y * pitch + 1 + point;
  if (!thread) out[-1] = n;

  const double d = size_at(point % side), a = point < side ? d : n - d;
  const bool is_read = point < curve && d <= n * (0.5 + 2.0 / STEPS), has_amplitudes = pitch > 1 + curve;
  if (!__any_sync(ALL_LANES, is_read)) return;
  const double level[2] = {squared_coupling(a, n, 1), squared_coupling(a, n, 2)};
  double mean = 0, alone = 0, across[2] = {};
  for (i64 j = member; j < n_sizes && is_read; j += team) {
    const double b = sizes[first + j], count = repeats ? repeats[first + j] : 1;
    const double variance = a * b * (n - a) * (n - b) / max(n * n * (n - 1), 1.0);
    const Moments cell = variance <= 0 ? Moments{} : a * b / n < 64 ? by_summing(a, b, n) : by_series(a, b, n);
    mean += count * cell.mean;
    if (!has_amplitudes) continue;
    const double linear = variance > 0 ? cell.covariance / sqrt(variance) : 0;
    const double amplitudes[2] = {linear, sqrt(max(cell.variance - linear * linear, 0.0))};
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const double sign = 2 * i - 1, own = squared_coupling(b, n, i + 1);
      alone += count * amplitudes[i] * amplitudes[i] * (1 - sign * own) * (1 - sign * level[i]);
      across[i] += count * amplitudes[i] * sqrt(own);
      out[(AMPLITUDES + 2 * j + i) * curve] = amplitudes[i] * sqrt(level[i]);
    }
  }
  mean = team_sum(mean, team);
  if (is_read && !member) out[MEANS * curve] = mean;
  if (!has_amplitudes) return;
  alone = team_sum(alone, team), across[0] = team_sum(across[0], team), across[1] = team_sum(across[1], team);
  if (!is_read || member) return;
  out[OWN_VARIANCES * curve] = alone - across[0] * across[0] * (1 + level[0]) + across[1] * across[1] * (1 - level[1]);
  out[ACROSS * curve] = across[0] * sqrt(level[0]), out[(ACROSS + 1) * curve] = across[1] * sqrt(level[1]);
}
