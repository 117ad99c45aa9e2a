// The value at any rank of a column, exactly and without a sort: spread the column over buckets, and then look only
// where the rank falls. A rank is a number of rows (u32) or an amount of their weight (u64). NaN has none.
#include "formats.cuh"
#include "warp.cuh"

constexpr u32 BUCKETS_PER_THREAD = 4;

template <class F>
struct Column {
  typedef typename F::Word Word;
  const typename F::Stored* values;
  u32 n_rows;
  Word sign;

  DEVICE Word key(u32 row) const { return F::key(F::unpack(__ldg(values + row)), sign); }

  // The block calls visit(row, key) for each value but NaN.
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    constexpr int AHEAD = 8;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < n_rows; first += AHEAD * blockDim.x) {
      Word keys[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) keys[i] = key(min(first + i * blockDim.x, n_rows - 1));
#pragma unroll
      for (int i = 0; i < AHEAD; i++)
        if (first + i * blockDim.x < n_rows && !F::is_nan_key(keys[i])) visit(first + i * blockDim.x, keys[i]);
    }
  }
};

// Any map from keys to buckets that keeps their order gives exact ranks; one that spreads them evenly is fast. This one
// comes from a key in each lane. It is linear in the key, and so logarithmic for floats, unless those straddle zero.
template <class F>
struct Spread {
  typedef typename F::Word Word;
  static constexpr u32 EXTRA_BITS = 8 * sizeof(Word) - 32, MANTISSA_SHIFT = EXTRA_BITS ? 29 : 0;
  static constexpr Word MIDDLE = Word(1) << (8 * sizeof(Word) - 1);  // the key of a float's zero

  Word mode;  // such as a ReLU's zero: it is counted, and put in no bucket
  Word origin;
  u32 shift;
  bool is_by_value;
  float scale, offset, last;

  DEVICE Spread(Word key, u32 n_buckets) : last(n_buckets - 1) {
    const u32 votes = __popc(__match_any_sync(ALL_LANES, key)) * !F::is_nan_key(key);
    mode = __shfl_sync(ALL_LANES, key, warp_max(votes * WARP + threadIdx.x % WARP) % WARP);
    const bool is_other = votes && key != mode;
    const Word least = warp_min(is_other ? key : ~Word(0)), most = warp_max(is_other ? key : Word(0));
    const bool is_inner = is_other && key > least && key < most;
    Word low = warp_min(is_inner ? key : ~Word(0)), high = warp_max(is_inner ? key : Word(0));
    is_by_value = F::IS_FLOAT && low < MIDDLE && high > MIDDLE;
    if (low >= high) low = F::LOWEST_KEY, high = F::HIGHEST_KEY;
    origin = is_by_value ? max(magnitude(low), magnitude(high)) >> 23 << 23 : low;
    shift = max(40 - __clzll(high - low), 1);
    const float from = place(low), to = place(high);
    scale = n_buckets / (2.5f * max(to - from, 1.f));
    offset = 0.3f * n_buckets - from * scale;
  }

  DEVICE u32 bucket(Word key) const { return u32(min(max(fmaf(place(key), scale, offset), 0.f), last)); }

 private:
  static DEVICE Word magnitude(Word key) { return (key > MIDDLE ? key - MIDDLE : MIDDLE - key) >> MANTISSA_SHIFT; }

  // Finite whatever the key, and found with no float64.
  DEVICE float place(Word key) const {
    constexpr Word ONE = 0x3f800000, FAR = 0x1f000000;
    if (is_by_value) {  // in units of the origin's power of two
      const float size = __uint_as_float(u32(min(max(magnitude(key) + ONE, origin) - origin, ONE + FAR)));
      return key < MIDDLE ? -size : size;
    }
    if constexpr (EXTRA_BITS) return float(int(min(max(i64((key >> shift) - (origin >> shift)), -i64(FAR)), i64(FAR))));
    else return float(int((key >> shift) - (origin >> shift)));
  }
};

// A value, and the ranks that hold it.
template <class Word, class Rank>
struct Run {
  Word key;
  Rank start, stop;
};

DEVICE void add_shared(u32* at, u32 amount) { atomicAdd(at, amount); }
DEVICE void add_shared(u64* at, u64 amount) {  // in halves, since most cards would loop for all 64 bits
  u32* halves = reinterpret_cast<u32*>(at);
  const u32 before = atomicAdd(halves, u32(amount));
  atomicAdd(halves + 1, u32(amount >> 32) + (before + u32(amount) < before));
}

// Where each bucket and the mode lie among the ranks.
template <class Rank>
struct Ranks {
  enum { BELOW_MODE = 1, OF_MODE, FILLED, SPARE };  // further counters, after the buckets
  const u64* amounts;
  Rank* bounds;  // the first rank of each bucket, and of one past the last; not counting the mode
  Rank mode_start, mode_stop, total;
  u32 n_filled;

  DEVICE Rank amount(u32 row) const {
    if constexpr (sizeof(Rank) == 8) return __ldg(amounts + row);
    else return 1;
  }

  // By the whole block. `bounds` has SPARE counters more than there are buckets, and `scratch` has WARP.
  template <class F>
  DEVICE Ranks(const Column<F>& column, const Spread<F>& spread, const u64* amounts, Rank* bounds, u64* scratch)
      : amounts(amounts), bounds(bounds) {
    Rank *own = bounds + BUCKETS_PER_THREAD * threadIdx.x, *further = bounds + BUCKETS_PER_THREAD * blockDim.x;
#pragma unroll
    for (u32 i = 0; i < BUCKETS_PER_THREAD; i++) own[i] = 0;
    if (threadIdx.x < SPARE) further[threadIdx.x] = 0;
    __syncthreads();  // emptied

    Rank below = 0, equal = 0;
    column.for_each([&](u32 row, typename F::Word key) {
      const Rank weight = amount(row);
      if (key < spread.mode) below += weight;
      if (key == spread.mode) equal += weight;
      else add_shared(&bounds[spread.bucket(key)], weight);
    });
    below = warp_sum(below), equal = warp_sum(equal);
    if (threadIdx.x % WARP == 0) add_shared(&further[BELOW_MODE], below), add_shared(&further[OF_MODE], equal);
    __syncthreads();  // tallied

    Rank sizes[BUCKETS_PER_THREAD], sum = 0;
    u32 filled = 0;
#pragma unroll
    for (u32 i = 0; i < BUCKETS_PER_THREAD; i++) sizes[i] = own[i], sum += sizes[i], filled += sizes[i] != 0;
    filled = warp_sum(filled);
    if (threadIdx.x % WARP == 0) add_shared(&further[FILLED], Rank(filled));
    Scan<Rank> scan = block_scan(sum, reinterpret_cast<Rank*>(scratch));
#pragma unroll
    for (u32 i = 0; i < BUCKETS_PER_THREAD; i++) own[i] = scan.before, scan.before += sizes[i];
    if (threadIdx.x == 0) *further = scan.total;
    mode_start = further[BELOW_MODE], mode_stop = mode_start + further[OF_MODE], total = scan.total + further[OF_MODE];
    n_filled = further[FILLED];
    __syncthreads();  // bounded
  }
};

// A column in the order of its buckets. Its `store` holds the keys themselves, or else their rows, which take less
// room and lead to the weights.
template <class F>
struct Buckets {
  typedef typename F::Word Word;
  Column<F> column;
  Word mode;
  const u32* ends;  // of each bucket in the store
  void* store;
  bool holds_keys;

  DEVICE Word* keys() const { return static_cast<Word*>(store); }
  DEVICE u16* rows() const { return static_cast<u16*>(store); }
  DEVICE Word key_at(u32 place) const { return holds_keys ? keys()[place] : column.key(rows()[place]); }

  // By the whole block. It moves each of the `bounds` from its bucket's start to its end.
  DEVICE Buckets(const Column<F>& column, const Spread<F>& spread, u32* bounds, void* store, bool holds_keys)
      : column(column), mode(spread.mode), ends(bounds), store(store), holds_keys(holds_keys) {
    column.for_each([&](u32 row, Word key) {
      if (key == mode) return;
      const u32 place = atomicAdd(&bounds[spread.bucket(key)], 1);
      if (holds_keys) keys()[place] = key;
      else rows()[place] = u16(row);
    });
    __syncthreads();  // bucketed
  }

  // By a whole warp, for a rank below the total.
  template <class Rank>
  DEVICE Run<Word, Rank> at(const Ranks<Rank>& ranks, Rank rank) const {
    if (rank >= ranks.mode_start && rank < ranks.mode_stop) return {mode, ranks.mode_start, ranks.mode_stop};
    const Rank skipped = rank < ranks.mode_start ? 0 : ranks.mode_stop - ranks.mode_start;
    const Rank* stops = ranks.bounds + (sizeof(Rank) == 8);
    const u32 lane = threadIdx.x % WARP, n_buckets = BUCKETS_PER_THREAD * blockDim.x;
    rank -= skipped;
    u32 bucket = 0;
#pragma unroll 1
    for (u32 stride = n_buckets > WARP * WARP ? WARP * WARP : WARP; stride; stride /= WARP) {
      const bool is_passed = stops[min(bucket + (lane + 1) * stride, n_buckets) - 1] <= rank;
      bucket += stride * __popc(__ballot_sync(ALL_LANES, is_passed));
    }
    const u32 first = (bucket ? ends[bucket - 1] : 0) + lane, last = ends[bucket];
    const Rank before = bucket ? stops[bucket - 1] : 0;

    Word low = ~Word(0), high = 0;
#pragma unroll 1
    for (u32 i = first; i < last; i += WARP) {
      const Word key = key_at(i);
      low = min(low, key), high = max(high, key);
    }
    low = warp_min(low), high = warp_max(high);
    Rank start = before, stop = stops[bucket];
    while (low < high) {  // bisection: at most a round for each bit, whatever the data
      const Word middle = low + (high - low) / 2;
      Word under = 0, over = ~Word(0);
      Rank reached = 0;
#pragma unroll 1
      for (u32 i = first; i < last; i += WARP) {
        const Word key = key_at(i);
        if (key <= middle) reached += ranks.amount(rows()[i]), under = max(under, key);
        else over = min(over, key);
      }
      reached = before + warp_sum(reached);
      if (rank < reached) high = warp_max(under), stop = reached;
      else low = warp_min(over), start = reached;
    }
    return {low, start + skipped, stop + skipped};
  }
};
