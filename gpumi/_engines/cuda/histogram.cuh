// Joint tables of columns and classes, counted in 32 bits in shared memory and added to 64-bit totals.
//
// A block takes `tile` neighbouring columns (grid x) and `block_rows` rows (grid y), fewer than 2^32.
// `tables` is (codes, classes, columns) and starts at zero. `classes` may be null, for one class.
// Tiles, tallies and block sizes are powers of two.
#include "base.cuh"

// A block's private counts, [cell][tally]. A tally is a copy of one column's table, and each column has one or several.
// A warp's 32 lanes use 32 neighbouring tallies, and so 32 different banks, whatever cells they hit.
struct Histogram {
  u32* counts;
  u32 cells, tallies;

  DEVICE void clear() const {
    for (u32 i = threadIdx.x; i < cells * tallies; i += blockDim.x) counts[i] = 0;
  }

  template <class TallyOf>
  DEVICE void flush(u64* tables, i64 n_columns, u32 tile, TallyOf tally_of) const {
    const u32 copies = tallies / tile, shift = log2_of(tile);
    for (u32 i = threadIdx.x; i < cells * tile; i += blockDim.x) {
      const u32 cell = i >> shift, place = i & (tile - 1);
      const i64 column = i64(blockIdx.x) * tile + place;
      u32 total = 0;
      // Each thread starts at another copy, or a warp would keep to one bank.
#pragma unroll 1
      for (u32 copy = 0; copy < copies; copy++)
        total += counts[cell * tallies + tally_of(place, (copy + i) & (copies - 1))];
      if (total && column < n_columns) atomicAdd(&tables[cell * n_columns + column], u64(total));
    }
  }
};
