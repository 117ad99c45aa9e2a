// Counting rows that are listed in groups. A thread takes one column and one segment at a time, and keeps its limits
// and its counts in a bank of shared memory that no other lane of its warp uses.
#include "coders.cuh"
#include "groups.cuh"
#include "warp.cuh"

struct Rows {
  typedef u32 Cell;
  typedef u64 Total;
  static constexpr bool IS_WEIGHTED = false;

  static DEVICE void add(u32& cell, const Amount*) { atomicAdd(&cell, 1); }  // unlike +=, this waits for no load
  static DEVICE bool is_empty(u32 cell) { return !cell; }
  static DEVICE u64 total(u32 cell, double) { return cell; }
  static DEVICE double term(u64 total, const Summary* summary) { return __ldg(summary->n_log_n + total); }
};

struct Weights {
  typedef Amount Cell;
  typedef double Total;
  static constexpr bool IS_WEIGHTED = true;

  static DEVICE void add(Amount& cell, const Amount* at) {
    const ulonglong2 amount = __ldg(reinterpret_cast<const ulonglong2*>(at));
    cell = {cell.whole + amount.x, cell.parts + amount.y};
  }
  static DEVICE bool is_empty(Amount cell) { return !(cell.whole | cell.parts); }
  static DEVICE double total(Amount cell, double unit) { return cell.in_units() * unit; }
  static DEVICE double term(double total, const Summary*) { return n_log_n(total); }
};

template <class Word>
DEVICE u32 place_of(u32 code) { return (code * WARP + threadIdx.x % WARP) * sizeof(Word); }

// A coder for one column, with registers for AT_ONCE values. NaN has the code after `depth`. `places` gives each
// value's code as an offset in bytes, into an array (codes, WARP) of Words, at this lane: a search scales nothing.
// FITS_THREE says whether it leaves the registers for three blocks on a multiprocessor.
template <class F, class Coder>
struct Finder;

template <class F>
struct Finder<F, Window> {
  typedef typename F::Word Word;
  static constexpr u32 AT_ONCE = sizeof(Word) == 4 ? STRIDE : STRIDE / 2, n_cuts = 0;
  static constexpr bool FITS_THREE = false;
  Word low;
  u32 depth;

  DEVICE Finder(Coding<F> coding, const Word* limits, i64) : low(limits[0]), depth(coding.depth) {}

  template <int N>
  DEVICE void places(const Word* stored, u32 (&found)[N]) const {
#pragma unroll
    for (int k = 0; k < N; k++) {
      const Word value = F::unpack(stored[k]);
      found[k] = place_of<Word>(F::is_nan(value) ? depth + 1 : F::offset(value, low, depth));
    }
  }
};

// Edges are padded for the worst case, so `depth` is that of the block's own columns. The whole block constructs this.
// A search has `span` codes left after its first step, which is a power of two: the first so many, or the last.
template <class F>
struct Finder<F, Edges> {
  typedef typename F::Word Word;
  static constexpr u32 AT_ONCE = sizeof(Word) == 4 && F::IS_FLOAT ? STRIDE : STRIDE / 2;
  static constexpr u32 ROW = WARP * sizeof(Word), MOST_CUTS = 512;
  static constexpr u32 LEAST_SPAN = 16;  // that of 32 bins, whose search then has no branch
  static constexpr bool FITS_THREE = AT_ONCE == STRIDE;
  Word sign, middle;
  u32 depth, n_cuts, span, lowest;

  static DEVICE Word& cut(u32 place) { return *reinterpret_cast<Word*>(shared_memory + place); }

  DEVICE Finder(Coding<F> coding, const Word* limits, i64 pitch)
      : sign(coding.sign), lowest(place_of<Word>(limits[0])) {
    depth = warp_max(code_of<Edges>(coding, F::from_key(F::HIGHEST_KEY, sign), limits[0], limits, pitch));
    n_cuts = max(depth, LEAST_SPAN) + 1;
    span = 1u << (31 - __clz(n_cuts - 1));
    for (u32 i = threadIdx.x / WARP; i < n_cuts; i += blockDim.x / WARP)
      cut(place_of<Word>(i)) = i < coding.n_limits ? __ldg(limits + i * pitch) : ~Word(0);
    __syncthreads();  // cut
    middle = cut(place_of<Word>(span));
  }

  template <int N>
  DEVICE void places(const Word* stored, u32 (&found)[N]) const {
    Word keys[N];
#pragma unroll
    for (int k = 0; k < N; k++) {
      keys[k] = F::key(F::unpack(stored[k]), sign);
      found[k] = keys[k] > middle ? place_of<Word>(n_cuts - span) : place_of<Word>(0);
    }
    const auto halve = [&](u32 step) {
#pragma unroll
      for (int k = 0; k < N; k++)
        if (keys[k] > *(&cut(found[k]) + step * WARP)) found[k] += step * ROW;
    };
    if (span > LEAST_SPAN) {
#pragma unroll
      for (u32 step = MOST_CUTS / 4; step >= LEAST_SPAN; step /= 2)
        if (step < span) halve(step);
    }
#pragma unroll
    for (u32 step = LEAST_SPAN / 2; step; step /= 2) halve(step);
#pragma unroll
    for (int k = 0; k < N; k++) {
      if constexpr (F::IS_FLOAT) found[k] = F::is_nan_key(keys[k]) ? place_of<Word>(depth + 1) : found[k];
      else found[k] = max(found[k], lowest);
    }
  }
};

template <class F, int N>
DEVICE void load_rows(const typename F::Stored* column, u32 row_bytes, const u32* order,
                      typename F::Word (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    const uint4 four = __ldg(reinterpret_cast<const uint4*>(order + i));
    const u32 rows[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const u8* at = reinterpret_cast<const u8*>(column) + u64(rows[k]) * row_bytes;
      values[i + k] = __ldg(reinterpret_cast<const typename F::Stored*>(at));
    }
  }
}

// On a multiprocessor. sm_90 and sm_100 have the shared memory for three, and sm_120 for one.
template <class F, class Coder, class Tally>
constexpr int BLOCKS_AT_ONCE = Tally::IS_WEIGHTED || __CUDA_ARCH__ >= 1200 ? 1
                               : Finder<F, Coder>::FITS_THREE && __CUDA_ARCH__ >= 900 ? 3 : 2;

// A block takes `tile` columns, at most WARP (grid x), and shares the segments with the others on grid y. As many of
// its warps work as have counts that fit in `room` bytes. Grid z is 1 for `squares`. Rows of `limits` and of the
// outputs, which sums.cu describes, are `pitch` apart.
//
// With `reduced`, only a class of several segments gets a table, and the others are reduced at once.
template <class F, class Coder, class Tally>
__global__ void __launch_bounds__(512, (BLOCKS_AT_ONCE<F, Coder, Tally>))
count_grouped(const typename F::Stored* values, i64 n_columns, u32 row_bytes, i64 column_stride, i64 tile, i64 room,
              const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign, i64 pitch,
              const Summary* summary, const Segment* segments, const u32* order, const Amount* amounts,
              const Amount* squared_amounts, const int* stratum_of, i64 n_strata, i64 n_levels, i64 n_tables,
              i64 n_classes, typename Tally::Total* tables, typename Tally::Total* margins,
              typename Tally::Total* squares, typename Tally::Total* class_counts, u64* owners, u64* reduced,
              u32* all_tables) {
  typedef typename F::Word Word;
  typedef typename Tally::Cell Cell;
  typedef typename Tally::Total Total;
  constexpr int N = Tally::IS_WEIGHTED ? STRIDE / 2 : Finder<F, Coder>::AT_ONCE;
  constexpr int SEARCHES = BLOCKS_AT_ONCE<F, Coder, Tally> == 3 ? 2 : N;  // that overlap, as registers allow
  const u32 column = blockIdx.x * u32(tile) + (threadIdx.x & u32(tile - 1));
  const Finder<F, Coder> finder({n_limits, depth, sign}, limits + min(column, u32(n_columns) - 1), pitch);

  const u32 n_codes = finder.depth + 1 + F::IS_FLOAT, cut_bytes = finder.n_cuts * WARP * sizeof(Word);
  const u32 warp = threadIdx.x / WARP, warp_bytes = n_codes * WARP * sizeof(Cell);
  const u32 warps = min(blockDim.x / WARP, (u32(room) - cut_bytes) / warp_bytes);
  if (warp >= warps || column >= n_columns) return;
  const auto cell_at = [counts = cut_bytes + warp * warp_bytes](u32 place) -> Cell& {
    place = sizeof(Cell) < sizeof(Word) ? place / 2 : place * u32(sizeof(Cell) / sizeof(Word));
    return *reinterpret_cast<Cell*>(shared_memory + (counts + place));
  };
#pragma unroll 1
  for (u32 code = 0; code < n_codes; code++) cell_at(place_of<Word>(code)) = {};

  const bool is_squared = Tally::IS_WEIGHTED && blockIdx.z;
  const u32 shift = log2_of(tile), teams = warps * WARP >> shift;
  values += column * column_stride;
  double sum = 0;
  u32 n_cells = 0;
  for (u32 s = blockIdx.y * teams + (threadIdx.x >> shift); s < summary->n_segments; s += gridDim.y * teams) {
    const u32 stop = segments[s].stop;
    u32 at = segments[s].start, places[SEARCHES];
    do {
      Word loaded[N];
      load_rows<F>(values, row_bytes, order + at, loaded);
      const Amount* own = Tally::IS_WEIGHTED ? (is_squared ? squared_amounts : amounts) + at : nullptr;
#pragma unroll
      for (int first = 0; first < N; first += SEARCHES) {
        finder.places(loaded + first, places);
#pragma unroll
        for (int k = 0; k < SEARCHES; k++)
          Tally::add(cell_at(places[k]), Tally::IS_WEIGHTED ? own + first + k : nullptr);
      }
      at += N;
    } while (at < stop);
    // The places past a class's end all list one row. They weigh nothing, but they have been counted.
    if constexpr (!Tally::IS_WEIGHTED) cell_at(places[SEARCHES - 1]) -= at - stop;

    const u32 label = segments[s].label, table = reduced ? segments[s].table : label;
    const bool is_whole = table == NO_TABLE && !is_squared, is_by_stratum = table == NO_TABLE || is_squared;
    const i64 inner = is_by_stratum ? (stratum_of ? stratum_of[label] : 0) : table;
    const i64 level_pitch = (is_by_stratum ? n_strata : n_tables) * pitch;
    Total* totals = (is_squared ? squares : is_whole ? margins : tables) + inner * pitch + column;
    Total present = 0;
#pragma unroll 1
    for (u32 code = 0; code < n_codes; code++) {
      const Cell cell = cell_at(place_of<Word>(code));
      if (Tally::is_empty(cell)) continue;
      cell_at(place_of<Word>(code)) = {};
      const u32 level = code > finder.depth ? u32(depth) + 1 : code;
      if (level >= u32(n_levels)) continue;
      const Total total = Tally::total(cell, summary->units[is_squared]);
      atomicAdd(totals + level * level_pitch, total);
      if constexpr (!Tally::IS_WEIGHTED)
        if (all_tables) atomicAdd(all_tables + (level * n_classes + label) * pitch + column, cell);
      if (!is_whole) continue;
      sum += Tally::term(total, summary), present += total, n_cells++;
      if (owners && total == 1) atomicMax(owners + level * pitch + column, u64(label) + 1);
    }
    if (class_counts && is_whole) atomicAdd(class_counts + label * pitch + column, present);
  }
  if (!n_cells) return;
  add_exactly(reduced + column, pitch, sum);
  atomicAdd(reduced + 2 * pitch + column, u64(n_cells));
}
