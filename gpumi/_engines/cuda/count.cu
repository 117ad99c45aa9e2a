// The general counting kernels: one shared-memory atomic for each element. histogram.cuh describes the arguments.
#include "coders.cuh"
#include "histogram.cuh"
#include "packs.cuh"

// Shared memory as the general kernels use it: each slot's limits, then the histogram.
template <class F, class Coder>
struct Tile {
  typedef typename F::Stored Stored;
  typedef typename F::Word Word;
  static constexpr int N = PACK_BYTES / sizeof(Stored);

  Coding<F> coding;
  Word* limits;
  Histogram histogram;
  u32 code_pitch;

  DEVICE Tile(Coding<F> coding, u32 n_classes, u32 slots)
      : coding(coding),
        limits(reinterpret_cast<Word*>(shared_memory)),
        histogram{reinterpret_cast<u32*>(limits + coding.n_limits * slots), coding.n_codes() * n_classes, slots},
        code_pitch(n_classes * slots) {}

  template <class PlaceOf>
  DEVICE void prepare(const Word* all_limits, i64 n_columns, u32 tile, PlaceOf place_of) const {
    const u32 slots = histogram.slots, shift = log2_of(slots);
    for (u32 i = threadIdx.x; i < coding.n_limits * slots; i += blockDim.x) {
      const i64 column = min(i64(blockIdx.x) * tile + place_of(i & (slots - 1)), n_columns - 1);
      limits[i] = all_limits[(i >> shift) * n_columns + column];
    }
    histogram.clear();
    __syncthreads();  // cleared
  }

  DEVICE void encode(const Pack& pack, const Word (&anchors)[N], const u32 (&slots)[N], u32 (&codes)[N]) const {
    Word values[N];
#pragma unroll
    for (int k = 0; k < N; k++) values[k] = F::unpack(pack.element<Stored, Word>(k));
    Coder::encode(coding, values, anchors, limits, slots, histogram.slots, codes);
  }

  DEVICE void add(u32 code, u32 label, u32 slot) const {
    atomicAdd(&histogram.counts[code * code_pitch + label * histogram.slots + slot], 1u);
  }
};

// For rows that are contiguous, `pitch` elements apart. A thread keeps N neighbouring columns and walks down them.
// Lanes whose columns share banks take them in different orders. A pack that overhangs the last column counts
// whatever follows it into slots that are never flushed.
template <class F, class Coder>
__global__ void __launch_bounds__(512)
count_across(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 pitch,
             const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
             const u8* classes, i64 n_classes, i64 tile, i64 slots, i64 block_rows, u64* tables) {
  typedef typename F::Stored Stored;
  typedef typename F::Word Word;
  constexpr int N = Tile<F, Coder>::N;
  constexpr i64 SIZE = sizeof(Stored);
  const Tile<F, Coder> shared({u32(n_limits), u32(depth), Word(sign)}, n_classes, slots);
  shared.prepare(limits, n_columns, tile, [=](u32 slot) { return slot & u32(tile - 1); });

  const u32 first_slot = threadIdx.x * N & u32(slots - 1), swizzle = threadIdx.x * N / WARP % N;
  u32 own_slots[N];
  Word anchors[N];
#pragma unroll
  for (int k = 0; k < N; k++) {
    own_slots[k] = first_slot + (k ^ swizzle);
    anchors[k] = shared.limits[own_slots[k]];
  }

  const Span span{reinterpret_cast<const u8*>(values), ((n_rows - 1) * pitch + n_columns) * SIZE};
  const i64 column = blockIdx.x * tile + (first_slot & (tile - 1)), first_row = blockIdx.y * block_rows;
  const u32 length = column < n_columns ? u32(min(block_rows, n_rows - first_row)) : 0;
  const u32 step = blockDim.x * N >> log2_of(tile);
  for (u32 start = threadIdx.x * N >> log2_of(tile); start < length; start += IN_FLIGHT * step) {
    Pack packs[IN_FLIGHT];
    u32 labels[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (start + i * step >= length) break;
      const i64 row = first_row + start + i * step;
      packs[i] = span.load((row * pitch + column) * SIZE);
      labels[i] = classes ? __ldg(classes + row) : 0;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (start + i * step >= length) break;
      u32 codes[N];
      shared.encode(packs[i].swizzled<Stored>(swizzle * SIZE), anchors, own_slots, codes);
#pragma unroll
      for (int k = 0; k < N; k++) shared.add(codes[k], labels[i], own_slots[k]);
    }
  }
  __syncthreads();  // counted across
  shared.histogram.flush(tables, n_columns, tile, [=](u32 place, u32 copy) { return copy * u32(tile) + place; });
}

// The classes of N rows, in one load.
template <int N>
DEVICE Pack load_classes(const u8* at) {
  if constexpr (N == 16) {
    const uint4 all = __ldg(reinterpret_cast<const uint4*>(at));
    return {{all.x, all.y, all.z, all.w}};
  } else if constexpr (N == 8) {
    const u64 all = __ldg(reinterpret_cast<const u64*>(at));
    return {{u32(all), u32(all >> 32)}};
  } else if constexpr (N == 4) {
    return {{__ldg(reinterpret_cast<const u32*>(at))}};
  } else {
    return {{__ldg(reinterpret_cast<const u16*>(at))}};
  }
}

// For columns that are contiguous, `pitch` elements apart. A team of threads takes each column, and spreads over
// its slots. `classes` is aligned to 16 bytes, and `block_rows` is a multiple of 16.
template <class F, class Coder>
__global__ void __launch_bounds__(512)
count_along(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 pitch,
            const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
            const u8* classes, i64 n_classes, i64 tile, i64 slots, i64 block_rows, u64* tables) {
  typedef typename F::Word Word;
  constexpr int N = Tile<F, Coder>::N;
  constexpr i64 SIZE = sizeof(typename F::Stored);
  const u32 copies = u32(slots) / u32(tile), team = blockDim.x / u32(tile);
  const Tile<F, Coder> shared({u32(n_limits), u32(depth), Word(sign)}, n_classes, slots);
  shared.prepare(limits, n_columns, tile, [=](u32 slot) { return slot >> log2_of(copies); });

  const u32 place = threadIdx.x / team, slot = place * copies + (threadIdx.x & (copies - 1));
  u32 own_slots[N];
  Word anchors[N];
#pragma unroll
  for (int k = 0; k < N; k++) {
    own_slots[k] = slot;
    anchors[k] = shared.limits[slot];
  }

  const Span span{reinterpret_cast<const u8*>(values), ((n_columns - 1) * pitch + n_rows) * SIZE};
  const i64 column = blockIdx.x * tile + place, first_row = blockIdx.y * block_rows;
  const i64 origin = (column * pitch + first_row) * SIZE;
  const u32 length = column < n_columns ? u32(min(block_rows, n_rows - first_row)) : 0;
  const u32 packed = length / N * N, step = team * N, first = (threadIdx.x & (team - 1)) * N;
  for (u32 start = first; start < packed; start += IN_FLIGHT * step) {
    Pack packs[IN_FLIGHT], labels[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const u32 row = start + i * step;
      if (row >= packed) break;
      packs[i] = span.load(origin + row * SIZE);
      labels[i] = classes ? load_classes<N>(classes + first_row + row) : Pack{};
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (start + i * step >= packed) break;
      u32 codes[N];
      shared.encode(packs[i], anchors, own_slots, codes);
#pragma unroll
      for (int k = 0; k < N; k++) shared.add(codes[k], labels[i].element<u8, u32>(k), slot);
    }
  }
#pragma unroll 1
  for (u32 row = packed + first / N; row < length; row += team) {
    const Word value[1] = {F::unpack(values[column * pitch + first_row + row])}, anchor[1] = {anchors[0]};
    const u32 own_slot[1] = {slot};
    u32 code[1];
    Coder::encode(shared.coding, value, anchor, shared.limits, own_slot, u32(slots), code);
    shared.add(code[0], classes ? classes[first_row + row] : 0, slot);
  }
  __syncthreads();  // counted along
  shared.histogram.flush(tables, n_columns, tile, [=](u32 place, u32 copy) { return place * copies + copy; });
}
