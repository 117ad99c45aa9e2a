// Sums of a function of each count over the tables of pairs of columns. No table is stored.
//
// A is the partners and B the columns, both as in planes.cuh. `classes` has the first step, the stop and the rows of
// each class, and then of all. If there are margins, (classes + 1, whole bands of columns), a column has one slot and a
// third level, whose cells follow from them.
#include "planes.cuh"
#include "warp.cuh"

enum : u32 { THREADS = 128, SLOT_PAIRS = BAND * BAND, BANDS_TOGETHER = 16 };

struct Class {
  u32 first, stop, rows;
};

struct Tabulated {
  const double* terms;
  DEVICE double operator()(u32 count) const { return __ldg(terms + count); }
};

// n log n, with no load. Summed over nine cells in float32, it is out by under a millionth of the sum.
struct Rough {
  DEVICE float operator()(u32 count) const { return 0.69314718f * count * __log2f(max(count, 1u)); }
};

template <class Term>
DEVICE auto sum_four(Term term, u32 p, u32 q, u32 r, u32 s) { return term(p) + term(q) + term(r) + term(s); }

template <class Term>
DEVICE auto sum_nine(Term term, u32 p, u32 q, u32 r, u32 s, uint2 a, uint2 b, u32 rows) {
  const u32 u = a.x - p - q, v = a.y - r - s;
  return sum_four(term, p, q, r, s) + sum_four(term, u, v, b.x - p - r, b.y - q - s) + term(rows - b.x - b.y - u - v);
}

DEVICE void copy(int& to, int from) { to = from; }

template <class T, int N>
DEVICE void copy(T (&to)[N], const T (&from)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) copy(to[i], from[i]);
}

template <class T>
DEVICE void move_up(T (&items)[4]) { copy(items[0], items[1]), copy(items[1], items[2]), copy(items[2], items[3]); }

// A block takes a band of A by a band of B, in 2 x 2 warps. Blocks go through BANDS_TOGETHER bands of A for each of B,
// so that both come from the L2 cache. If `is_triangle`, A is B, and each pair is counted once.
//
// Over the classes from `first_class` to `stop_class`, it sums `terms`, and then `more_terms` unless that is null,
// into `sums`, (tables, A, B). Or, if `sums` is null, it lists a * n_b + b for each pair whose sum of `terms`, less
// own_a[a] and own_b[b], is above its floor; the first item of `found` counts them. There, null `terms` are `Rough`.
// Shared memory has SLOT_PAIRS doubles for each table, 32 for each thread.
template <bool TENSOR_CORES>
__global__ void __launch_bounds__(128, 2)
sum_pairs(const uint4* a, const uint2* margins_a, i64 half_a, i64 n_a, const uint4* b, const uint2* margins_b, i64 half_b,
          i64 n_b, i64 n_steps, const Class* classes, i64 first_class, i64 stop_class, i64 is_triangle,
          const double* terms, const double* more_terms, double* sums,
          const double* own_a, const double* own_b, const double* floors, i64 floor_stride, i64 capacity, u64* found) {
  const u32 per_a = BAND / u32(half_a), per_b = BAND / u32(half_b);
  const u32 bands_a = (u32(n_a) + per_a - 1) / per_a, bands_b = (u32(n_b) + per_b - 1) / per_b;
  const u32 band_a = blockIdx.x / BANDS_TOGETHER / bands_b * BANDS_TOGETHER + blockIdx.x % BANDS_TOGETHER;
  const u32 band_b = blockIdx.x / BANDS_TOGETHER % bands_b;
  if (band_a >= bands_a || (is_triangle && band_b < band_a)) return;

  const u32 lane = threadIdx.x % WARP, n_tables = more_terms ? 2 : 1;
  const u32 panel_a = band_a * PANEL + threadIdx.x / 64 * 4, panel_b = band_b * PANEL + threadIdx.x / WARP % 2 * 4;
  double* const by_slots = reinterpret_cast<double*>(shared_memory);
  for (u32 at = threadIdx.x; at < n_tables * SLOT_PAIRS; at += THREADS) by_slots[at] = 0;
  for (u32 c = first_class; c < stop_class; c++) {
    const u32 rows = classes[c].rows;
    CrossCounts counts;
    cross_count<TENSOR_CORES>(a + u64(panel_a) * n_steps * WARP, b + u64(panel_b) * n_steps * WARP, n_steps,
                              classes[c].first, classes[c].stop, counts);
    // The counts move up past one place, where they are summed. That keeps the code short and them in registers.
#pragma unroll 1
    for (u32 i = 0; i < 4; i++) {
#pragma unroll 1
      for (u32 j = 0; j < 4; j++) {
#pragma unroll
        for (u32 e = 0; e < 2; e++) {
          const u32 p = counts[0][0][0][e], q = counts[0][0][1][e], r = counts[0][0][0][2 + e], s = counts[0][0][1][2 + e];
          double* const out = by_slots + (8 * i + 2 * j + e) * THREADS + threadIdx.x;
          if (!margins_a) {
            out[0] += sum_four(Tabulated{terms}, p, q, r, s);
            if (more_terms) out[SLOT_PAIRS] += sum_four(Tabulated{more_terms}, p, q, r, s);
            continue;
          }
          const uint2 own = __ldg(margins_a + u64(c) * bands_a * BAND + (panel_a + i) * PANEL + lane / 4);
          const uint2 other = __ldg(margins_b + u64(c) * bands_b * BAND + (panel_b + j) * PANEL + lane % 4 * 2 + e);
          const auto sum = [&](auto term) { return sum_nine(term, p, q, r, s, own, other, rows); };
          out[0] += terms ? sum(Tabulated{terms}) : sum(Rough());
          if (more_terms) out[SLOT_PAIRS] += sum(Tabulated{more_terms});
        }
        move_up(counts[0]);
      }
      move_up(counts);
    }
  }
  __syncthreads();

  for (u32 task = threadIdx.x; task < n_tables * per_a * per_b; task += THREADS) {
    const u32 table = task / per_b / per_a, within_a = task / per_b % per_a, within_b = task % per_b;
    const i64 x = band_a * per_a + within_a, w = band_b * per_b + within_b;
    if (x >= n_a || w >= n_b || (is_triangle && w < x)) continue;
    double sum = 0;
    for (u32 s = within_a * half_a; s < (within_a + 1) * half_a; s++) {
      const double* row = by_slots + table * SLOT_PAIRS + s / PANEL % 4 * 8 * THREADS + s / 32 * 64 + s % PANEL * 4;
      for (u32 t = within_b * half_b; t < (within_b + 1) * half_b; t++)
        sum += row[(t / PANEL % 4 * 2 + t % 2) * THREADS + t / 32 * WARP + t % PANEL / 2];
    }
    if (sums) {
      sums[(table * n_a + x) * n_b + w] = sum;
      if (is_triangle) sums[(table * n_a + w) * n_b + x] = sum;
    } else if (!(is_triangle && w == x) && sum - own_a[x] - own_b[w] > floors[(x * n_b + w) * floor_stride]) {
      const u64 place = atomicAdd(found, u64(1));
      if (place < capacity) found[1 + place] = x * n_b + w;
    }
  }
}

// A warp takes one of the pairs that sum_pairs listed. `sums` is (3, n_listed): `terms` over the pair's table, `terms`
// over its table with the classes, and `more_terms`, or 0 if that is null, over the pair's.
__global__ void __launch_bounds__(128)
sum_listed(const uint4* a, const uint2* margins_a, i64 half_a, i64 n_a, const uint4* b, const uint2* margins_b, i64 half_b,
           i64 n_b, i64 n_steps, const Class* classes, i64 n_classes, const double* terms, const double* more_terms,
           const i64* listed, i64 n_listed, double* sums) {
  const u32 lane = threadIdx.x % WARP, item = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
  if (item >= n_listed) return;
  const u32 x = listed[item] / n_b, w = listed[item] % n_b;
  const auto sum = [&](const double* table, const u32 (&n)[4], u64 c) {
    if (!margins_a) return sum_four(Tabulated{table}, n[0], n[1], n[2], n[3]);
    const uint2 own = margins_a[c * ((n_a + BAND - 1) / BAND * BAND) + x];
    const uint2 other = margins_b[c * ((n_b + BAND - 1) / BAND * BAND) + w];
    return sum_nine(Tabulated{table}, n[0], n[1], n[2], n[3], own, other, classes[c].rows);
  };
  double pair = 0, triple = 0, more = 0;
  for (u32 slots = 0; slots < half_a * half_b; slots++) {
    const uint4* own = a + slot_offset(x, slots / u32(half_b), half_a, n_steps) + lane % 4;
    const uint4* other = b + slot_offset(w, slots % u32(half_b), half_b, n_steps) + lane % 4;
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
  if (lane == 0) sums[item] = pair, sums[n_listed + item] = triple, sums[2 * n_listed + item] = more;
}
