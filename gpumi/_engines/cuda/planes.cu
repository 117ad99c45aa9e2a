// Makes the bit planes that planes.cuh describes.
#include "planes.cuh"

// A block takes one step of WARP columns, and each of its four warps a quarter of the step. `rows` lists the rows class
// by class, padded with -1 to whole steps. `planes` starts as zeros, and so does `margins`, unless it is null: the rows
// in the two planes of each column, as (classes + 1, `pitch`, 2), the last being over all classes.
__global__ void __launch_bounds__(128)
pack_planes(const u8* codes, i64 row_stride, i64 column_stride, const i64* places, i64 n_columns, i64 half,
            const int* rows, const int* step_classes, i64 n_steps, i64 n_classes, uint4* planes, u32* margins, i64 pitch) {
  const u32 n_strips = gridDim.x / u32(n_steps), step = blockIdx.x / n_strips, quarter = threadIdx.x / WARP;
  const u32 column = blockIdx.x % n_strips * WARP + threadIdx.x % WARP;
  if (column >= n_columns) return;
  codes += __ldg(places + column) * column_stride;
  u32 present[2] = {}, digits[2][6] = {};  // bit r of digits[word][d] is binary digit d of row r's code
#pragma unroll
  for (u32 word = 0; word < 2; word++) {
#pragma unroll 8
    for (u32 bit = 0; bit < 32; bit++) {
      const int row = __ldg(rows + u64(step) * STEP + (quarter + 4 * word) * 32 + bit);
      const u32 code = row < 0 ? 0 : __ldg(codes + row * row_stride);
      present[word] |= u32(row >= 0) << bit;
#pragma unroll
      for (u32 d = 0; d < 6; d++) digits[word][d] |= (code >> d & 1) << bit;
    }
  }
  const auto plane = [&](u32 level, u32 word) {
    u32 bits = present[word];
#pragma unroll
    for (u32 d = 0; d < 6; d++) bits &= level >> d & 1 ? digits[word][d] : ~digits[word][d];
    return bits;
  };
#pragma unroll 1
  for (u32 j = 0; j < half; j++) {
    planes[couple_offset(column, j, half, n_steps) + step * WARP + quarter] =
        uint4{plane(j, 0), plane(j + half, 0), plane(j, 1), plane(j + half, 1)};
  }
  for (u32 level = 0; margins && level < 2; level++) {
    const u32 count = __popc(plane(level, 0)) + __popc(plane(level, 1));
    atomicAdd(margins + (__ldg(step_classes + step) * pitch + column) * 2 + level, count);
    atomicAdd(margins + (n_classes * pitch + column) * 2 + level, count);
  }
}
