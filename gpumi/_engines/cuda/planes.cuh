// Bit planes of columns of codes. Every cell of a pair's table is popcount(a & b): a 1-bit matrix product.
//
// Planes are stored as the tensor cores want them, so that a lane loads its operand straight from global memory.
// A couple is two planes, a panel 8 couples, and a band 8 panels. A step is 256 rows, all of one class.
// planes[panel][step][4 * couple + t] is a uint4 with words t and t + 4 of both planes. A column takes `half` couples
// of one band, of which couple j has levels j and j + half. Whatever is left over is zero.
#include "base.cuh"

enum : u32 { STEP = 256, PANEL = 8, BAND = 64 };

// Of the first uint4 of a column's couple j. The next step's is WARP further on.
DEVICE u64 couple_offset(u32 column, u32 j, u32 half, u32 n_steps) {
  const u32 per_band = BAND / half;
  const u64 couple = u64(column / per_band) * BAND + column % per_band * half + j;
  return couple / PANEL * n_steps * WARP + couple % PANEL * 4;
}

// Adds one word of both planes of two couples to their four cells: 2 * g + h is plane g of `a` with plane h of `b`.
DEVICE void count_bits(int& c0, int& c1, int& c2, int& c3, uint2 a, uint2 b) {
  c0 += __popc(a.x & b.x), c1 += __popc(a.x & b.y), c2 += __popc(a.y & b.x), c3 += __popc(a.y & b.y);
}

#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800  // the emulator has its own
DEVICE void mma(int (&c)[4], uint4 a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
#endif

// One warp's 4 x 4 panels. [i][j][h][2 * g + e] is plane g of couple lane / 4 in panel i of A, against plane h of
// couple 2 * (lane % 4) + e in panel j of B.
typedef int CrossCounts[4][4][2][4];

// Over the steps from `first` to `stop`, of which there is at least one. `a` and `b` are the warp's first panels.
template <bool TENSOR_CORES>
DEVICE void cross_count(const uint4* a, const uint4* b, u32 n_steps, u32 first, u32 stop, CrossCounts& counts) {
  const u32 lane = threadIdx.x % WARP;
#pragma unroll
  for (u32 i = 0; i < 128; i++) counts[i / 32][i / 8 % 4][i / 4 % 2][i % 4] = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (TENSOR_CORES) {
    a = worked_out(a + lane);
    b = worked_out(b + lane);
    uint4 now[8], next[8];
    const auto load = [&](uint4 (&into)[8], u32 step) {
#pragma unroll
      for (u32 i = 0; i < 8; i++) into[i] = __ldg((i < 4 ? a : b) + (i % 4 * n_steps + step) * WARP);
    };
    const auto add = [&](const uint4 (&from)[8]) {
#pragma unroll
      for (u32 i = 0; i < 16; i++) {
        mma(counts[i / 4][i % 4][0], from[i / 4], from[4 + i % 4].x, from[4 + i % 4].z);
        mma(counts[i / 4][i % 4][1], from[i / 4], from[4 + i % 4].y, from[4 + i % 4].w);
      }
    };
    load(now, first);
    for (u32 step = first; step < stop; step += 2) {
      load(next, min(step + 1, stop - 1));
      add(now);
      load(now, min(step + 2, stop - 1));
      if (step + 1 < stop) add(next);
    }
  } else
#endif
  {
    const uint2* own = reinterpret_cast<const uint2*>(a + lane / 4 * 4);
    const uint2* other = reinterpret_cast<const uint2*>(b + lane % 4 * 8);
#pragma unroll 1
    for (u32 word = 8 * first; word < 8 * stop; word++) {
      const auto at = [=](u32 panel) { return (panel * n_steps + word / 8) * 2 * WARP + word % 8; };
#pragma unroll
      for (u32 k = 0; k < 32; k++) {
        const u32 i = k / 8, j = k / 2 % 4, e = k % 2;
        auto& n = counts[i][j];
        count_bits(n[0][e], n[1][e], n[0][2 + e], n[1][2 + e], __ldg(own + at(i)), __ldg(other + at(j) + 8 * e));
      }
    }
  }
}
