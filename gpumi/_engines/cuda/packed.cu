// Counting with no atomic for each element, for bytes with few levels. histogram.cuh describes the arguments.
#include "histogram.cuh"
#include "packs.cuh"

// The codes 0 to 3 of one thread's 16 columns, counted a byte each in registers.
struct PackedCounts {
  static constexpr u32 MOST_ROWS = 255, LOW_BITS = 0x01010101u;
  u32 rows, odd[4], high[4], threes[4];

  DEVICE void add(const u32 (&codes)[4]) {
    rows++;
#pragma unroll
    for (int w = 0; w < 4; w++) {
      odd[w] += codes[w] & LOW_BITS;
      high[w] += codes[w] >> 1 & LOW_BITS;
      threes[w] += codes[w] & codes[w] >> 1 & LOW_BITS;
    }
  }

  // Calls add(code, k, count) for each code of each column k, and starts again from zero.
  template <class Add>
  DEVICE void drain(Add add) {
#pragma unroll
    for (int w = 0; w < 4; w++) {
      const u32 ones = odd[w] - threes[w], twos = high[w] - threes[w];
      const u32 counts[4] = {rows * LOW_BITS - odd[w] - twos, ones, twos, threes[w]};
#pragma unroll
      for (int i = 0; i < 16; i++) add(i / 4, 4 * w + i % 4, __byte_perm(counts[i / 4], 0, 0x4440 + i % 4));
    }
    *this = {};
  }
};

// `count_across` for bytes in a window at most 4 wide. A warp reads 512 bytes of one row, and takes its rows
// class by class so that one set of registers serves every class.
__global__ void __launch_bounds__(256, 2)
count_packed(const u8* values, i64 n_rows, i64 n_columns, i64 pitch, const u32* lows, i64 width,
             const u8* classes, i64 n_classes, i64 block_rows, u64* tables) {
  constexpr u32 TILE = WARP * PACK_BYTES, HIGH_BITS = 0x80808080u;
  const Histogram histogram{reinterpret_cast<u32*>(shared_memory), u32((width + 1) * n_classes), TILE};
  histogram.clear();
  __syncthreads();

  const u32 lane = threadIdx.x % WARP;
  const i64 column = i64(blockIdx.x) * TILE + lane * PACK_BYTES, first_row = blockIdx.y * block_rows;
  u32 low[4] = {}, inside[4] = {};
#pragma unroll
  for (int k = 0; k < 16; k++) {
    if (column + k >= n_columns) break;
    low[k / 4] |= lows[column + k] << k % 4 * 8;
    inside[k / 4] |= 0xffu << k % 4 * 8;
  }

  const Span span{values, (n_rows - 1) * pitch + n_columns};
  const u32 length = u32(min(block_rows, n_rows - first_row));
  for (u32 label = 0; label < n_classes; label++) {
    const auto add = [=](u32 code, u32 k, u32 count) {
      atomicAdd(&histogram.counts[(min(code, u32(width)) * u32(n_classes) + label) * TILE + k * WARP + lane], count);
    };
    PackedCounts counts = {};
    for (u32 start = threadIdx.x - lane; start < length; start += blockDim.x) {
      const bool is_member = start + lane < length && (!classes || __ldg(classes + first_row + start + lane) == label);
      u32 members = __ballot_sync(ALL_LANES, is_member);
      const i64 origin = (first_row + start) * pitch + column;
      const bool is_easy = span.is_inside(origin, origin + (WARP - 1) * pitch) && span.is_aligned(origin, pitch);
      while (members && column < n_columns) {
        const int n_packs = __popc(members);
        Pack packs[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          if (i >= n_packs) break;
          const i64 offset = origin + u32(__ffs(members) - 1) * pitch;
          packs[i] = is_easy ? load_aligned(values + offset) : span.load(offset);
          members &= members - 1;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          if (i >= n_packs) break;
          u32 codes[4];
#pragma unroll
          for (int w = 0; w < 4; w++) {  // four subtractions, with no borrow between bytes
            const u32 word = packs[i].words[w];
            codes[w] = (((word | HIGH_BITS) - (low[w] & ~HIGH_BITS)) ^ ((word ^ ~low[w]) & HIGH_BITS)) & inside[w];
          }
          if (((codes[0] | codes[1] | codes[2] | codes[3]) & 0xfcfcfcfcu) == 0) {
            counts.add(codes);
            continue;
          }
#pragma unroll
          for (int k = 0; k < 16; k++) add(codes[k / 4] >> k % 4 * 8 & 0xff, k, 1);  // a stray is among them
        }
      }
      if (counts.rows > PackedCounts::MOST_ROWS - WARP || start + blockDim.x >= length) counts.drain(add);
    }
  }
  __syncthreads();
  histogram.flush(tables, n_columns, TILE,
                  [](u32 place, u32) { return place % PACK_BYTES * WARP + place / PACK_BYTES; });
}
