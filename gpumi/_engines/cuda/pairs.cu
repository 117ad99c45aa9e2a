// Sums of a function of each count over the tables of pairs of columns. No table is stored.
//
// A is the partners and B the columns, both as in planes.cuh. `classes` has the first step, the stop and the rows of
// each class, and then of all. If there are margins, (classes + 1, whole bands of columns), a column has one couple and
// a third level, whose cells follow from them.
#include "chance.cuh"
#include "planes.cuh"
#include "warp.cuh"

enum : u32 { THREADS = 128, COUPLE_PAIRS = BAND * BAND, BANDS_TOGETHER = 16 };

struct Class {
  u32 first, stop, rows;
};

// A row of `Screening.partners` or `Screening.columns`.
struct Own {
  double offset, left, extra;
};

struct Tabulated {
  typedef u32 Count;
  static constexpr double UNIT = 1;
  const double* terms;
  DEVICE double operator()(u32 count) const { return __ldg(terms + count); }
};

// n log n in bits, with no load. Summed over nine cells in float32, it is out by under a millionth of the sum.
struct Rough {
  typedef float Count;
  static constexpr float UNIT = 0.69314718f;
  DEVICE float operator()(float count) const { return count * __log2f(max(count, 1.f)); }
};

template <class Term, class Count>
DEVICE auto sum_four(Term term, Count p, Count q, Count r, Count s) { return term(p) + term(q) + term(r) + term(s); }

template <class Term>
DEVICE auto sum_nine(Term term, u32 n0, u32 n1, u32 n2, u32 n3, uint2 a, uint2 b, u32 rows) {
  const typename Term::Count p = n0, q = n1, r = n2, s = n3, u = a.x - p - q, v = a.y - r - s;
  const auto derived = sum_four(term, u, v, b.x - p - r, b.y - q - s) + term(rows - b.x - b.y - u - v);
  return Term::UNIT * (sum_four(term, p, q, r, s) + derived);
}

// Where a block keeps the sum for couple s of A and couple t of B. The shuffled bits give each lane a bank of its own.
DEVICE u32 couple_pair(u32 s, u32 t) { return s * BAND + (t ^ (s & 1) ^ (s & 2) * 4); }

// A block takes a band of A by a band of B, in 2 x 2 warps. Blocks go through BANDS_TOGETHER bands of A for each of B,
// so that both come from the L2 cache. If `is_triangle`, A is B, and each pair is counted once.
//
// Over the classes from `first_class` to `stop_class`, it sums `terms`, and then `more_terms` unless that is null,
// into `sums`, (tables, A, B). Or, if `sums` is null, it lists a * n_b + b for each pair whose sum of `terms`, less its
// columns' offsets, is above its floor less `allowance`; `n_listed` counts them. There, null `terms` are `Rough`.
// Shared memory has COUPLE_PAIRS doubles for each table.
template <bool TENSOR_CORES>
__global__ void __launch_bounds__(128, 2)
sum_pairs(const uint4* a, const uint2* margins_a, i64 half_a, i64 n_a, const uint4* b, const uint2* margins_b, i64 half_b,
          i64 n_b, i64 n_steps, const Class* classes, i64 first_class, i64 stop_class, i64 is_triangle,
          const double* terms, const double* more_terms, double* sums, const Own* own_a, const Own* own_b,
          const double* floors, i64 floor_stride, double allowance, i64 capacity, i64* listed, u64* n_listed) {
  const u32 per_a = BAND / u32(half_a), per_b = BAND / u32(half_b);
  const u32 bands_a = (u32(n_a) + per_a - 1) / per_a, bands_b = (u32(n_b) + per_b - 1) / per_b;
  const u32 band_a = blockIdx.x / BANDS_TOGETHER / bands_b * BANDS_TOGETHER + blockIdx.x % BANDS_TOGETHER;
  const u32 band_b = blockIdx.x / BANDS_TOGETHER % bands_b;
  if (band_a >= bands_a || (is_triangle && band_b < band_a)) return;

  const u32 lane = threadIdx.x % WARP, n_tables = more_terms ? 2 : 1;
  const u32 panel_a = band_a * PANEL + threadIdx.x / 64 * 4, panel_b = band_b * PANEL + threadIdx.x / WARP % 2 * 4;
  const u32 couple_a = panel_a * PANEL + lane / 4, couple_b = panel_b * PANEL + lane % 4 * 2;  // this thread's first
  double* const by_couples = reinterpret_cast<double*>(shared_memory);
  for (u32 at = threadIdx.x; at < n_tables * COUPLE_PAIRS; at += THREADS) by_couples[at] = 0;
  __syncthreads();  // emptied
  for (u32 c = first_class; c < stop_class; c++) {
    CrossCounts counts;
    cross_count<TENSOR_CORES>(a + u64(panel_a) * n_steps * WARP, b + u64(panel_b) * n_steps * WARP, n_steps,
                              classes[c].first, classes[c].stop, counts);
    const u32 rows = classes[c].rows;
    // Each panel of A in turn moves up to the first place and is summed there, so that the counts stay in registers.
#pragma unroll 1
    for (u32 i = 0; i < 4; i++) {
      const auto add = [&](u32 table, auto sum) {
        double* const row = by_couples + table * COUPLE_PAIRS + PANEL * i * BAND;
#pragma unroll
        for (u32 k = 0; k < 8; k++) {
          const u32 j = k / 2, e = k % 2, t = PANEL * j + e;
          const auto& n = counts[0][j];
          row[couple_pair(couple_a % BAND, couple_b % BAND) ^ t] += sum(t, n[0][e], n[1][e], n[0][2 + e], n[1][2 + e]);
        }
      };
      if (!margins_a) {
        add(0, [&](u32, auto... n) { return sum_four(Tabulated{terms}, n...); });
        if (more_terms) add(1, [&](u32, auto... n) { return sum_four(Tabulated{more_terms}, n...); });
      } else {
        const uint2 own = __ldg(margins_a + u64(c) * bands_a * BAND + couple_a + PANEL * i);
        const uint2* others = margins_b + u64(c) * bands_b * BAND + couple_b;
        const auto nine = [&](auto term) {
          return [=](u32 t, auto... n) { return sum_nine(term, n..., own, __ldg(others + t), rows); };
        };
        if (terms) add(0, nine(Tabulated{terms}));
        else add(0, nine(Rough()));
        if (more_terms) add(1, nine(Tabulated{more_terms}));
      }
#pragma unroll
      for (u32 k = 0; k < 96; k++) counts[k / 32][k / 8 % 4][k / 4 % 2][k % 4] = counts[k / 32 + 1][k / 8 % 4][k / 4 % 2][k % 4];
    }
  }
  __syncthreads();  // summed by couples

  // The couples of each column of A are added to its first.
  for (u32 table = 0; table < n_tables && half_a > 1; table++) {
    for (u32 within_a = threadIdx.x / BAND; within_a < per_a; within_a += THREADS / BAND) {
      const u32 first = table * BAND + within_a * u32(half_a), t = threadIdx.x % BAND;
      double sum = 0;
      for (u32 s = first; s < first + u32(half_a); s++) sum += by_couples[couple_pair(s, t)];
      by_couples[couple_pair(first, t)] = sum;
    }
  }
  __syncthreads();  // summed over A

  // A thread keeps to one column of B.
  const u32 first_t = threadIdx.x % per_b * u32(half_b), w = band_b * per_b + threadIdx.x % per_b, stride = THREADS / per_b;
  if (w >= n_b || threadIdx.x >= stride * per_b) return;
  const u32 stop_x = min(min((band_a + 1) * per_a, u32(n_a)), is_triangle ? w + (sums != nullptr) : ~0u);
  const double offset = sums ? 0 : own_b[w].offset - allowance;
  for (u32 table = 0; table < n_tables; table++) {
    for (u32 x = band_a * per_a + threadIdx.x / per_b; x < stop_x; x += stride) {
      const u32 s = table * BAND + (x - band_a * per_a) * u32(half_a);
      double sum = by_couples[couple_pair(s, first_t)];
#pragma unroll 1
      for (u32 t = first_t + 1; t < first_t + u32(half_b); t++) sum += by_couples[couple_pair(s, t)];
      const i64 pair = u64(x) * u32(n_b) + w;
      if (sums) {
        sums[table * n_a * n_b + pair] = sum;
        if (is_triangle) sums[(table * n_a + w) * n_b + x] = sum;
      } else if (sum - own_a[x].offset - offset > floors[floor_stride ? pair : 0]) {
        const u64 place = atomicAdd(n_listed, u64(1));
        if (place < capacity) listed[place] = pair;
      }
    }
  }
}

// A warp counts one of the pairs that sum_pairs listed again, exactly. If it is still above its floor, it gets a row of
// `passed`, with the fields of `Passed`. With `more_terms`, this is the twin of `_leftover_and_mean` in screen.py.
__global__ void __launch_bounds__(128)
sum_listed(const uint4* a, const uint2* margins_a, i64 half_a, i64 n_a, const uint4* b, const uint2* margins_b, i64 half_b,
           i64 n_b, i64 n_steps, const Class* classes, i64 n_classes, const double* terms, const double* more_terms,
           const Own* own_a, const Own* own_b, const double* floors, i64 floor_stride, const i64* listed, i64 n_listed,
           double* passed, u64* n_passed) {
  const u32 lane = threadIdx.x % WARP, item = thread_number() / WARP;
  if (item >= n_listed) return;
  const u32 x = listed[item] / n_b, w = listed[item] % n_b;
  const auto sum = [&](const double* table, const u32 (&n)[4], u64 c) {
    if (!margins_a) return sum_four(Tabulated{table}, n[0], n[1], n[2], n[3]);
    const uint2 own = margins_a[c * ((n_a + BAND - 1) / BAND * BAND) + x];
    const uint2 other = margins_b[c * ((n_b + BAND - 1) / BAND * BAND) + w];
    return sum_nine(Tabulated{table}, n[0], n[1], n[2], n[3], own, other, classes[c].rows);
  };
  double pair = 0, triple = 0, more = 0;
  for (u32 couples = 0; couples < half_a * half_b; couples++) {
    const uint4* own = a + couple_offset(x, couples / u32(half_b), half_a, n_steps) + lane % 4;
    const uint4* other = b + couple_offset(w, couples % u32(half_b), half_b, n_steps) + lane % 4;
    u32 totals[4] = {};
    for (u32 c = 0; c < n_classes; c++) {
      int n[4] = {};
      for (u32 step = classes[c].first + lane / 4; step < classes[c].stop; step += WARP / 4) {
        const uint4 u = __ldg(own + step * WARP), v = __ldg(other + step * WARP);
        count_bits(n[0], n[1], n[2], n[3], {u.x, u.y}, {v.x, v.y});
        count_bits(n[0], n[1], n[2], n[3], {u.z, u.w}, {v.z, v.w});
      }
      u32 cells[4];
#pragma unroll
      for (u32 cell = 0; cell < 4; cell++) totals[cell] += cells[cell] = warp_sum(u32(n[cell]));
      triple += sum(terms, cells, c);
    }
    pair += sum(terms, totals, n_classes);
    if (more_terms) more += sum(more_terms, totals, n_classes);
  }
  const Own first = own_a[x], second = own_b[w];
  double statistic = triple - first.offset - second.offset, mean = 0;
  if (more_terms) {
    statistic = max(min(statistic, triple - pair + min(first.left, second.left)), 0.0);
    mean = max(more - first.extra - second.extra, 0.0);
  }
  if (lane || statistic - mean <= floors[listed[item] * floor_stride]) return;
  passed += 3 * atomicAdd(n_passed, u64(1));
  passed[0] = listed[item], passed[1] = statistic, passed[2] = mean;
}

enum : i64 { PLAIN, ARITHMETIC, GEOMETRIC, LESSER, GREATER, JOINT, FIRST, SECOND };  // as in NORMALIZERS

// From a tile's `sums` to its entries of the matrix: the twin of `Entropies.normalized`, with `unbiased` if there are
// `levels`. A warp takes 4 x 8 pairs, so that the mirrored entries fill whole sectors too.
__global__ void __launch_bounds__(256)
finish_pairs(const double* sums, const double* levels, const double* expected, double n_rows, double row_term,
             const i64* places_a, const double* entropies_a, const double* levels_a, i64 n_a,
             const i64* places_b, const double* entropies_b, const double* levels_b, i64 n_b,
             i64 normalizer, double unit, i64 mirrors, i64 is_triangle, double* result, i64 pitch) {
  const u32 across = (u32(n_b) + 7) / 8;
  const i64 x = blockIdx.x / across * 32 + threadIdx.x / 8, w = blockIdx.x % across * 8 + threadIdx.x % 8;
  if (x >= n_a || w >= n_b || (is_triangle && places_b[w] < places_a[x])) return;
  const auto bias = [=](const double* counts, i64 at) { return levels ? (counts[at] - 1) / (2 * n_rows) : 0; };
  const double first = entropies_a[x] + bias(levels_a, x), second = entropies_b[w] + bias(levels_b, w);
  const double joint = snap((row_term - sums[x * n_b + w]) / n_rows) + bias(levels, x * n_b + w);
  const double chance = expected ? expected[x * n_b + w] : 0, excess = snap(snap(first + second - joint) - chance);
  const auto entry = [=](double row, double column) {
    if (normalizer == PLAIN) return excess / unit;
    const double most = normalizer == ARITHMETIC ? (row + column) / 2 : normalizer == GEOMETRIC ? sqrt(fabs(row * column))
                        : normalizer == LESSER ? min(row, column) : normalizer == GREATER ? max(row, column)
                        : normalizer == JOINT ? joint : normalizer == FIRST ? row : column;
    return snap(most - chance) ? excess / (most - chance) : 0;
  };
  result[places_a[x] * pitch + places_b[w]] = entry(first, second);
  if (mirrors) result[places_b[w] * pitch + places_a[x]] = entry(second, first);
}
