// The general counting kernels: one shared-memory atomic for each element. histogram.cuh describes the arguments.
#include "coders.cuh"
#include "histogram.cuh"
#include "packs.cuh"

// Shared memory as the general kernels use it: each tally's limits, then the histogram.
template <class F, class Coder>
struct Tile {
  typedef typename F::Stored Stored;
  typedef typename F::Word Word;
  static constexpr int N = PACK_BYTES / sizeof(Stored);

  Coding<F> coding;
  Word* limits;
  Histogram histogram;
  u32 class_bytes, code_bytes;  // from one class's counts to the next's, and from one code's

  DEVICE Tile(Coding<F> coding, u32 n_classes, u32 tallies)
      : coding(coding),
        limits(reinterpret_cast<Word*>(shared_memory)),
        histogram{reinterpret_cast<u32*>(limits + coding.n_limits * tallies), coding.n_codes() * n_classes, tallies},
        class_bytes(4 * tallies),
        code_bytes(4 * tallies * n_classes) {}

  template <class PlaceOf>
  DEVICE void prepare(const Word* all_limits, i64 n_columns, u32 tile, PlaceOf place_of) const {
    const u32 tallies = histogram.tallies, shift = log2_of(tallies);
    for (u32 i = threadIdx.x; i < coding.n_limits * tallies; i += blockDim.x) {
      const i64 column = min(i64(blockIdx.x) * tile + place_of(i & (tallies - 1)), n_columns - 1);
      limits[i] = all_limits[(i >> shift) * n_columns + column];
    }
    histogram.clear();
    __syncthreads();  // cleared
  }

  // Once prepared: searches only as deep as this thread's tallies need.
  DEVICE void keep_to(u32 first_tally, u32 n_tallies) {
    u32 used = 1;
#pragma unroll 1
    for (u32 tally = first_tally; tally < first_tally + n_tallies; tally++)
      used = max(used, Coder::limits_used(coding, limits + tally, histogram.tallies));
    coding.n_limits = used;
  }

  // Counts values in the tallies `tally ^ twist(k)`, with the classes `label(k)`.
  template <int M, class Twist, class Label>
  DEVICE void add(const Word (&values)[M], const Word (&anchors)[M], u32 tally, Twist twist, Label label) const {
    u32 tallies[M], codes[M];
#pragma unroll
    for (int k = 0; k < M; k++) tallies[k] = tally ^ twist(k);
    Coder::encode(coding, values, anchors, limits, tallies, histogram.tallies, codes);
#pragma unroll
    for (int k = 0; k < M; k++) {
      const u32 offset = (codes[k] * code_bytes + (label(k) * class_bytes + 4 * tally)) ^ 4 * twist(k);
      atomicAdd(reinterpret_cast<u32*>(reinterpret_cast<u8*>(histogram.counts) + offset), 1u);
    }
  }

  // The same for a pack, four values at a time: more searches side by side would run out of registers.
  template <class Anchor, class Twist, class Label>
  DEVICE void add(const Pack& pack, Anchor anchor, u32 tally, Twist twist, Label label) const {
    constexpr int M = N < 4 ? N : 4;
#pragma unroll
    for (int first = 0; first < N; first += M) {
      Word values[M], anchors[M];
#pragma unroll
      for (int k = 0; k < M; k++) {
        values[k] = F::unpack(pack.element<Stored, Word>(first + k));
        anchors[k] = anchor(first + k);
      }
      add(values, anchors, tally, [=](int k) { return twist(first + k); }, [&](int k) { return label(first + k); });
    }
  }
};

// How many of first, first + step, ... are below `stop`.
DEVICE u32 count_steps(u32 first, u32 step, u32 stop) { return first < stop ? (stop - first - 1) / step + 1 : 0; }

// For rows that are contiguous, `pitch` elements apart. A thread keeps N neighbouring columns and walks down them.
// Lanes whose columns share banks take them in different orders. A pack that overhangs the last column counts
// whatever follows it into tallies that are never flushed.
template <class F, class Coder>
__global__ void __launch_bounds__(512, 1)
count_across(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 pitch,
             const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
             const u8* classes, i64 n_classes, i64 tile, i64 tallies, i64 block_rows, u64* tables) {
  typedef typename F::Stored Stored;
  typedef typename F::Word Word;
  constexpr int N = Tile<F, Coder>::N;
  constexpr i64 SIZE = sizeof(Stored);
  Tile<F, Coder> shared({n_limits, depth, sign}, n_classes, tallies);
  shared.prepare(limits, n_columns, tile, [=](u32 tally) { return tally & u32(tile - 1); });

  const u32 first_tally = threadIdx.x * N & u32(tallies - 1), swizzle = threadIdx.x * N / WARP % N;
  shared.keep_to(first_tally, N);
  Word anchors[N];
#pragma unroll
  for (int k = 0; k < N; k++) anchors[k] = shared.limits[first_tally + (k ^ swizzle)];

  const i64 column = blockIdx.x * tile + (first_tally & (tile - 1)), first_row = blockIdx.y * block_rows;
  const u32 length = column < n_columns ? u32(min(block_rows, n_rows - first_row)) : 0;
  const u32 start = threadIdx.x * N >> log2_of(tile), step = blockDim.x * N >> log2_of(tile);
  const Span span{reinterpret_cast<const u8*>(values), ((n_rows - 1) * pitch + n_columns) * SIZE};
  span.for_each(
      ((first_row + start) * pitch + column) * SIZE, step * pitch * SIZE, count_steps(start, step, length),
      [=](u32 i) -> u32 { return classes ? __ldg(classes + first_row + start + i * step) : 0; },
      [&](const Pack& pack, u32 label) {
        shared.add(pack.swizzled<Stored>(swizzle * SIZE), [&](int k) { return anchors[k]; }, first_tally + swizzle,
                   [](int k) { return k; }, [=](int) { return label; });
      });
  __syncthreads();  // counted across
  shared.histogram.flush(tables, n_columns, tile, [=](u32 place, u32 copy) { return copy * u32(tile) + place; });
}

// The classes of N rows, in one load.
template <int N>
DEVICE Pack load_classes(const u8* at) {
  if constexpr (N == 16) {
    return load_aligned(at);
  } else if constexpr (N == 8) {
    const u64 all = __ldg(reinterpret_cast<const u64*>(at));
    return {{u32(all), u32(all >> 32)}};
  } else if constexpr (N == 4) {
    return {{__ldg(reinterpret_cast<const u32*>(at))}};
  } else {
    return {{__ldg(reinterpret_cast<const u16*>(at))}};
  }
}

// For sm_120, NVRTC 12.9 spills registers with four packs of bytes and their classes.
#if __CUDA_ARCH__ >= 1200
constexpr int BYTE_PACKS_IN_FLIGHT = 2;
#else
constexpr int BYTE_PACKS_IN_FLIGHT = IN_FLIGHT;
#endif

// For columns that are contiguous, `pitch` elements apart. A team of threads takes each column, and spreads over
// its tallies. `classes` is aligned to 16 bytes, and `block_rows` is a multiple of 16.
template <class F, class Coder>
__global__ void __launch_bounds__(512, 1)
count_along(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 pitch,
            const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
            const u8* classes, i64 n_classes, i64 tile, i64 tallies, i64 block_rows, u64* tables) {
  typedef typename F::Word Word;
  constexpr int N = Tile<F, Coder>::N;
  constexpr i64 SIZE = sizeof(typename F::Stored);
  const u32 copies = u32(tallies) / u32(tile), team = blockDim.x / u32(tile);
  Tile<F, Coder> shared({n_limits, depth, sign}, n_classes, tallies);
  shared.prepare(limits, n_columns, tile, [=](u32 tally) { return tally >> log2_of(copies); });

  const u32 place = threadIdx.x / team, tally = place * copies + (threadIdx.x & (copies - 1));
  shared.keep_to(tally, 1);
  const Word anchor = shared.limits[tally];
  const auto untwisted = [](int) { return 0; };

  const i64 column = blockIdx.x * tile + place, first_row = blockIdx.y * block_rows;
  const u32 length = column < n_columns ? u32(min(block_rows, n_rows - first_row)) : 0;
  const u32 member = threadIdx.x & (team - 1), start = member * N, step = team * N, packed = length / N * N;
  const Span span{reinterpret_cast<const u8*>(values), ((n_columns - 1) * pitch + n_rows) * SIZE};
  span.for_each<N == 16 ? BYTE_PACKS_IN_FLIGHT : IN_FLIGHT>(
      (column * pitch + first_row + start) * SIZE, step * SIZE, count_steps(start, step, packed),
      [=](u32 i) { return classes ? load_classes<N>(classes + first_row + start + i * step) : Pack{}; },
      [&](const Pack& pack, const Pack& labels) {
        shared.add(pack, [=](int) { return anchor; }, tally, untwisted,
                   [&](int k) { return labels.element<u8, u32>(k); });
      });
#pragma unroll 1
  for (i64 row = first_row + packed + member; row < first_row + length; row += team) {
    const Word value[1] = {F::unpack(values[column * pitch + row])}, anchors[1] = {anchor};
    shared.add(value, anchors, tally, untwisted, [=](int) -> u32 { return classes ? classes[row] : 0; });
  }
  __syncthreads();  // counted along
  shared.histogram.flush(tables, n_columns, tile, [=](u32 place, u32 copy) { return place * copies + copy; });
}
