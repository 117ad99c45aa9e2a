// Lists rows as groups.cuh describes. A block takes `block_rows` of them, and has a row of its own in `sizes` and in
// `cursors`, which are (blocks, classes). Every output starts at zero.
#include "groups.cuh"
#include "warp.cuh"

// Classes are in `bytes` or in `integers`; with neither, there is one.
struct Labels {
  const u8* bytes;
  const int* integers;

  // Adds each of the block's rows to its class's counter, and calls visit(row, what that counter held before).
  template <class Visit>
  DEVICE void count(u32 n_rows, u32 block_rows, u32* counters, Visit visit) const {
    const u32 lane = threadIdx.x % WARP, stop = min(n_rows, (blockIdx.x + 1) * block_rows);
    for (u32 row = blockIdx.x * block_rows + threadIdx.x; row - lane < stop; row += blockDim.x) {
      const u32 label = row >= stop ? ~0u : bytes ? bytes[row] : integers ? integers[row] : 0;
      const u32 peers = __match_any_sync(ALL_LANES, label), leader = __ffs(peers) - 1;
      const u32 added = lane == leader && row < stop ? atomicAdd(&counters[label], __popc(peers)) : 0;
      const u32 before = __shfl_sync(ALL_LANES, added, leader) + __popc(peers & ((1u << lane) - 1));
      if (row < stop) visit(row, before);
    }
  }
};

__global__ void __launch_bounds__(1024)
size_groups(const u8* bytes, const int* integers, const double* weights, i64 n_rows, i64 block_rows, i64 n_classes,
            u32* sizes, Summary* summary) {
  u32 heaviest = 0;
  Labels{bytes, integers}.count(n_rows, block_rows, sizes + blockIdx.x * n_classes, [&](u32 row, u32) {
    if (weights) heaviest = max(heaviest, u32(__double_as_longlong(weights[row]) >> 32) & 0x7fffffffu);
  });
  heaviest = warp_max(heaviest);
  if (heaviest && threadIdx.x % WARP == 0) atomicMax(&summary->heaviest, heaviest);
}

DEVICE u32 ceil_div(u32 top, u32 bottom) { return (top + bottom - 1) / bottom; }

// Every block works out where each class starts, and then lists its own rows. `amounts` and `squares` may be null,
// and follow `order`. Needs WARP words of shared memory.
__global__ void __launch_bounds__(1024)
fill_groups(const u8* bytes, const int* integers, const double* weights, i64 n_rows, i64 block_rows, i64 n_classes,
            const u32* sizes, Summary* summary, u32* cursors, Segment* segments, u32* table_labels, u32* order,
            Amount* amounts, Amount* squares) {
  u32* scratch = reinterpret_cast<u32*>(shared_memory);
  cursors += blockIdx.x * n_classes;
  u32 n_places = 0, n_segments = 0, n_tables = 0;
  for (u32 label = threadIdx.x; label - threadIdx.x < n_classes; label += blockDim.x) {
    u32 size = 0, earlier = 0;
    for (u32 block = 0; block < (label < n_classes ? gridDim.x : 0); block++) {
      if (block == blockIdx.x) earlier = size;
      size += __ldg(sizes + block * n_classes + label);
    }
    const u32 pieces = ceil_div(size, SEGMENT_ROWS);
    const Scan<u32> place = block_scan(ceil_div(size, STRIDE) * STRIDE, scratch);
    const Scan<u32> segment = block_scan(pieces, scratch), table = block_scan(u32(pieces > 1), scratch);
    if (size) {
      const u32 start = n_places + place.before, each = ceil_div(ceil_div(size, pieces), STRIDE) * STRIDE;
      const u32 own_table = pieces > 1 ? n_tables + table.before : NO_TABLE;
      cursors[label] = start + earlier;
      if (pieces > 1 && blockIdx.x == 0) table_labels[own_table] = label;
      for (u32 piece = blockIdx.x; piece < pieces; piece += gridDim.x)
        segments[n_segments + segment.before + piece] = {start + piece * each, start + min((piece + 1) * each, size),
                                                         label, own_table};
    }
    n_places += place.total, n_segments += segment.total, n_tables += table.total;
  }
  __syncthreads();  // placed

  const int exponent = max(int(summary->heaviest >> 20) - 1022, -900);  // no weight reaches 2 to this power
  Labels{bytes, integers}.count(n_rows, block_rows, cursors, [=](u32 row, u32 place) {
    order[place] = row;
    if (!amounts) return;
    const double share = scalbn(weights[row], -exponent);
    amounts[place] = Amount::of(share * 0x1p53);
    if (squares) squares[place] = Amount::of(share * share * 0x1p53);
  });

  if (blockIdx.x) return;
  for (u32 count = threadIdx.x; count <= SEGMENT_ROWS; count += blockDim.x) summary->n_log_n[count] = n_log_n(count);
  if (threadIdx.x) return;
  summary->n_segments = n_segments, summary->n_tables = n_tables;
  summary->units[0] = scalbn(1.0, exponent - 53), summary->units[1] = scalbn(1.0, 2 * exponent - 53);
}
