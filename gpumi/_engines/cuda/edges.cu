// Equal-frequency edges: the twin of gpumi/_columns/quantiles.py, whose names it shares.
#include "buckets.cuh"
#include "coders.cuh"

constexpr u32 MOST_BINS = 128, MOST_EXTRA = 64, MOST_LISTED = 3 * MOST_BINS + MOST_EXTRA, LIST_BYTES = 8192;
constexpr u64 PARTS_OF_ROUNDING = 10000000000;  // 1 / WEIGHT_ROUNDING
constexpr int BLOCKS_AT_ONCE = __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 ? 3 : 2;

// The weights of the sampled `rows`, or of all, as whole numbers that add up to about 2^54; and then that sum.
// One block, with WARP doubles of shared memory.
__global__ void __launch_bounds__(512)
weigh_sample(const double* weights, const i64* rows, i64 n_rows, u64* amounts) {
  double sum = 0;
  for (u32 i = threadIdx.x; i < n_rows; i += blockDim.x) sum += weights[rows ? rows[i] : i];
  sum = block_scan(sum, reinterpret_cast<double*>(shared_memory)).total;
  const int exponent = int(__double_as_longlong(sum) >> 52) - 1022;
  u64 total = 0;
  for (u32 i = threadIdx.x; i < n_rows; i += blockDim.x)
    total += amounts[i] = u64(ceil(scalbn(weights[rows ? rows[i] : i], 54 - exponent)));
  total = block_scan(total, reinterpret_cast<u64*>(shared_memory)).total;
  if (threadIdx.x == 0) amounts[n_rows] = total;
}

// A value listed once closes a bin; one listed more often has a bin to itself.
template <class F>
struct List {
  typedef typename F::Word Word;
  Word keys[MOST_LISTED];
  u8 copies[MOST_LISTED];  // which of its value's edges each entry becomes, if below 2
  u32 length, n_highest, n_edges;

  DEVICE void add(Word key, bool is_extra = false) {
    keys[atomicAdd(&length, 1)] = key;
    if (key == F::HIGHEST_KEY && !is_extra) atomicAdd(&n_highest, 1);
  }

  // By the whole block. Calls write(place, key, opens) for each edge, and sets `n_edges`.
  template <class Write>
  DEVICE void put_in_order(Write write) {
    // A single edge at the highest value is like padding, which further edges do not pair up with.
    const auto ignored = [=](Word key) -> u32 { return key == F::HIGHEST_KEY && n_highest == 1; };
#pragma unroll 1
    for (u32 i = threadIdx.x; i < length; i += blockDim.x) {
      u32 earlier = 0;
#pragma unroll 1
      for (u32 j = 0; j < i; j++) earlier += keys[j] == keys[i];
      copies[i] = u8(min(earlier - ignored(keys[i]), 2u));
      if (copies[i] < 2) atomicAdd(&n_edges, 1);
    }
    __syncthreads();  // copies numbered
#pragma unroll 1
    for (u32 i = threadIdx.x; i < length; i += blockDim.x) {
      if (copies[i] == 2) continue;
      u32 below = 0, equal = 0;
#pragma unroll 1
      for (u32 j = 0; j < length; j++)
        below += copies[j] < 2 && keys[j] < keys[i], equal += copies[j] < 2 && keys[j] == keys[i];
      write(below + copies[i], keys[i], equal == 2 && !copies[i]);
    }
  }
};

template <class F, class Rank>
struct Lists {
  u64 scratch[WARP];
  Run<typename F::Word, Rank> candidates[MOST_BINS];
  List<F> list;
  bool keeps_own;
};

// A block for each column of at most 2^16 rows, which are contiguous. After LIST_BYTES, shared memory holds the
// bounds of `Ranks` for the weights, if there are `amounts`, then those for the rows, and then for each row a Word if
// it `holds_keys`, which needs no weights, or else a u16.
// `all_rows` is the `n_rows` of Bins, or 0. The outputs start at zero: `edges` and `opens` are (columns, depth), and
// `limits` is as coders.cuh describes, with rows `pitch` apart.
template <class F, class Rank>
__global__ void __launch_bounds__(512, sizeof(Rank) == 4 && sizeof(typename F::Word) == 4 ? BLOCKS_AT_ONCE : 1)
select_edges(const typename F::Stored* values, i64 n_rows, i64 column_stride, i64 sign, const u64* amounts,
             i64 holds_keys, i64 bins, i64 all_rows, const double* extra, i64 n_extra,
             i64 depth, typename F::Wide* edges, bool* opens, i64 n_limits, i64 pitch, typename F::Word* limits) {
  typedef typename F::Word Word;
  constexpr bool IS_WEIGHTED = sizeof(Rank) == 8;
  static_assert(sizeof(Lists<F, Rank>) <= LIST_BYTES, "");
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP, count = bins;
  const u32 n_buckets = BUCKETS_PER_THREAD * blockDim.x, n_bounds = n_buckets + Ranks<u32>::SPARE;
  Lists<F, Rank>& shared = *reinterpret_cast<Lists<F, Rank>*>(shared_memory);
  List<F>& list = shared.list;
  u64* weight_bounds = reinterpret_cast<u64*>(shared_memory + LIST_BYTES);
  u32* row_bounds = reinterpret_cast<u32*>(weight_bounds + IS_WEIGHTED * n_bounds);
  if (threadIdx.x == 0) list.length = list.n_highest = list.n_edges = 0, shared.keeps_own = false;

  const Column<F> column{worked_out(values + blockIdx.x * column_stride), u32(n_rows), Word(sign)};
  const Spread<F> spread(column.key((2 * lane + 1) * column.n_rows / (2 * WARP)), n_buckets);
  const Ranks<u32> places(column, spread, nullptr, row_bounds, shared.scratch);
  const Buckets<F> buckets(column, spread, row_bounds, row_bounds + n_bounds, !IS_WEIGHTED && holds_keys);
  const Ranks<Rank> ranks = [&] {
    if constexpr (IS_WEIGHTED) return Ranks<u64>(column, spread, amounts, weight_bounds, shared.scratch);
    else return places;
  }();
  const Rank total = ranks.total, slack = IS_WEIGHTED ? total / PARTS_OF_ROUNDING : 0;
  const Rank everything = IS_WEIGHTED ? amounts[n_rows] : n_rows;

  const auto share = [](Rank whole, u32 part, u32 parts) -> Rank { return (whole * part + parts - 1) / parts; };
  const auto value_at = [&](Rank rank) {
    if (IS_WEIGHTED && rank <= slack) return buckets.at(places, 0u).key;
    return buckets.at(ranks, Rank(max(rank - slack, Rank(1)) - 1)).key;
  };
  const auto rows_in = [&](Rank weight) {
    return all_rows ? u64(double(weight) / max(everything, Rank(1)) * all_rows + 1e-6) : ~0ull;
  };
  const auto thinned = [&](u32 n_bins, Rank weight) {
#pragma unroll 1
    for (const u64 rows = rows_in(weight); n_bins > 1 && n_bins * n_bins * n_bins > rows;) n_bins--;
    return n_bins;
  };

#pragma unroll 1
  for (u32 k = warp; total && k < count; k += warps) {
    const auto run = buckets.at(ranks, Rank(share(total, k + 1, count) - slack - 1));
    if (lane == 0) shared.candidates[k] = run;
  }
  __syncthreads();  // candidates found

  const u32 n_bins = (everything - total + slack) * count >= everything ? thinned(count, total) : count;
  const auto for_each_heavy = [&](auto visit) {  // by a whole warp, and in ascending order
#pragma unroll 1
    for (u32 first = 0; total && first < count; first += WARP) {
      const u32 k = min(first + lane, count - 1);
      const auto run = shared.candidates[k];
      const bool is_new = k == first + lane && (k == 0 || shared.candidates[k - 1].key != run.key);
      u32 heavy = __ballot_sync(ALL_LANES, is_new && (run.stop - run.start + slack) * n_bins >= total);
#pragma unroll 1
      for (; heavy; heavy &= heavy - 1) visit(shared.candidates[first + __ffs(heavy) - 1]);
    }
  };
  u32 n_heavy = 0;
  Rank rest = total;
  for_each_heavy([&](Run<Word, Rank> run) {
    n_heavy++, rest -= run.stop - run.start;
    if (threadIdx.x < 2) list.add(run.key);
  });
  const u32 rest_bins = n_heavy ? thinned(max(n_bins, n_heavy + 1) - n_heavy, rest) : n_bins;

  if (places.n_filled <= count) {  // or there are too many values for each to keep its own bin
    if (warp == 0) {
      Word* distinct = list.keys + 2 * n_heavy;
      u32 n_distinct = 0, place = 0;
#pragma unroll 1
      for (; place < places.total && n_distinct < count; n_distinct++) {
        const auto run = buckets.at(places, place);
        if (lane == 0) distinct[n_distinct] = run.key;
        place = run.stop;
      }
      __syncwarp();
      const u32 n_light = n_distinct - n_heavy;
      if (lane == 0 && place == places.total && (n_light <= rest_bins || 2 * n_light <= rows_in(rest))) {
        shared.keeps_own = true;
#pragma unroll 1
        for (u32 i = 0; i < n_distinct; i++) list.add(distinct[i]);
      }
    }
    __syncthreads();  // distinct values counted
  }

  const u32 n_light = shared.keeps_own || rest <= slack ? 0 : rest_bins - 1;
  const bool are_known = !n_heavy && rest_bins == count;
#pragma unroll 1
  for (u32 k = threadIdx.x; are_known && k < n_light; k += blockDim.x) list.add(shared.candidates[k].key);
#pragma unroll 1
  for (u32 k = warp + are_known * n_light; places.total && k < n_light + u32(n_extra); k += warps) {
    Rank rank;
    if (k < n_light) {  // cut the rest evenly, and shift each rank past the heavy values before it
      rank = share(rest, k + 1, rest_bins);
      for_each_heavy([&](Run<Word, Rank> run) { rank += run.start + slack < rank ? run.stop - run.start : 0; });
    } else {
      rank = min(Rank(ceil(total * (extra[k - n_light] - (IS_WEIGHTED ? 0 : 1.0 / PARTS_OF_ROUNDING)))), total);
    }
    const Word key = value_at(rank);
    if (lane == 0) list.add(key, k >= n_light);
  }
  __syncthreads();  // listed

  edges += blockIdx.x * depth, opens += blockIdx.x * depth, limits += blockIdx.x;
  list.put_in_order([&](u32 place, Word key, bool is_opening) {
    edges[place] = F::widen(F::from_key(key, sign));
    opens[place] = is_opening;
    limits[(place + 1) * pitch] = Edges::limit(key, is_opening, *limits);
  });
#pragma unroll 1
  for (u32 place = list.n_edges + threadIdx.x; place + 1 < n_limits; place += blockDim.x) {
    if (place < depth) edges[place] = F::widen(F::from_key(F::HIGHEST_KEY, sign));
    limits[(place + 1) * pitch] = ~Word(0);
  }
}

// From `edges` and `opens`, (columns, depth), to `limits`, (n_limits, columns), as coders.cuh describes them.
template <class F>
__global__ void __launch_bounds__(128)
edge_limits(const typename F::Wide* edges, const bool* opens, i64 n_columns, i64 depth, i64 sign, i64 n_limits,
            typename F::Word* limits) {
  typedef typename F::Word Word;
  const i64 column = thread_number();
  if (column >= n_columns) return;
  Word anchor = 0;
#pragma unroll 1
  for (i64 edge = 0; edge < n_limits - 1; edge++) {
    const i64 at = column * depth + edge;
    limits[(edge + 1) * n_columns + column] =
        edge < depth ? Edges::limit(F::key(F::narrow(edges[at]), sign), opens[at], anchor) : ~Word(0);
  }
  limits[column] = anchor;
}
