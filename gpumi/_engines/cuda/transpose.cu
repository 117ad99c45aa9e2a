#include "formats.cuh"

constexpr u32 TILE_ROWS = 128, WARPS = 8;

// Copies a matrix whose rows are contiguous, or the `rows` of it, so that its columns are. A block of WARPS warps takes
// TILE_ROWS rows of WARP columns, and needs TILE_ROWS * (WARP + 1) Words of shared memory.
template <class F>
__global__ void __launch_bounds__(256)
transpose(const typename F::Stored* values, const i64* rows, i64 n_rows, i64 n_columns, i64 row_stride,
          i64 column_stride, typename F::Stored* copy) {
  typedef typename F::Word Word;
  Word(*tile)[WARP + 1] = reinterpret_cast<Word(*)[WARP + 1]>(shared_memory);
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, across = (n_columns + WARP - 1) / WARP;
  const i64 first_column = i64(blockIdx.x % across) * WARP, first_row = i64(blockIdx.x / across) * TILE_ROWS;
  values += min(first_column + lane, n_columns - 1) * column_stride;
#pragma unroll
  for (u32 i = 0; i < TILE_ROWS; i += WARPS) {
    const i64 row = min(first_row + warp + i, n_rows - 1);
    tile[warp + i][lane] = __ldg(values + (rows ? __ldg(rows + row) : row) * row_stride);
  }
  __syncthreads();  // tiled
#pragma unroll
  for (u32 i = 0; i < TILE_ROWS / WARPS; i++) {
    const u32 column = warp + WARPS * (i / 4), row = lane + WARP * (i % 4);
    if (first_column + column < n_columns && first_row + row < n_rows)
      copy[(first_column + column) * n_rows + first_row + row] = tile[row][column];
  }
}
