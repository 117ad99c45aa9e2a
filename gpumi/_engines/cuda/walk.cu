// Kernels that take a matrix one element at a time, whatever its strides.
#include "coders.cuh"
#include "warp.cuh"

// A thread's share of a matrix: every `step`-th row of one column. A block takes `tile` columns (grid x), and shares
// their rows with the others on grid y. Neighbouring threads get neighbouring addresses.
template <class F>
struct Walk {
  typedef typename F::Word Word;
  const typename F::Stored* values;
  i64 n_columns, row_stride, column_stride;
  u32 place;  // in the tile
  i64 column, first, stop, step;

  DEVICE Walk(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, u32 tile)
      : values(values), n_columns(n_columns), row_stride(row_stride), column_stride(column_stride) {
    const u32 team = blockDim.x / tile;
    place = row_stride == 1 ? threadIdx.x / team : threadIdx.x % tile;
    column = i64(blockIdx.x) * tile + place;
    first = i64(blockIdx.y) * team + (row_stride == 1 ? threadIdx.x % team : threadIdx.x / tile);
    stop = column < n_columns ? n_rows : 0;
    step = i64(gridDim.y) * team;
  }

  DEVICE Word value(i64 row) const { return F::unpack(__ldg(values + row * row_stride + column * column_stride)); }

  // Calls visit(row, code) for each of this thread's elements. The limits stay in global memory.
  template <class Coder, class Visit>
  DEVICE void for_each_code(Coding<F> coding, const Word* limits, Visit visit) const {
    if (first >= stop) return;
    const Word anchor = limits[column];
    coding.n_limits = Coder::limits_used(coding, limits + column, n_columns);
#pragma unroll 1
    for (i64 row = first; row < stop; row += step)
      visit(row, code_of<Coder>(coding, value(row), anchor, limits + column, n_columns));
  }
};

// The codes, to `bytes` if it is given and to `integers` if not.
template <class F, class Coder>
__global__ void __launch_bounds__(256)
encode(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, i64 tile,
       const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
       u8* bytes, int* integers, i64 code_row_stride, i64 code_column_stride) {
  const Walk<F> walk(values, n_rows, n_columns, row_stride, column_stride, tile);
  walk.template for_each_code<Coder>({n_limits, depth, sign}, limits, [&](i64 row, u32 code) {
    const i64 at = row * code_row_stride + walk.column * code_column_stride;
    if (bytes) bytes[at] = u8(code);
    else integers[at] = int(code);
  });
}

// Counts straight into global memory, (codes, classes, columns): for tables too large for shared memory, and for
// weights, which go to `totals` instead of `tables`. `classes` may be null, for one class.
template <class F, class Coder>
__global__ void __launch_bounds__(256)
count_scattered(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride,
                i64 tile, const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
                const int* classes, i64 n_classes, const double* weights, u64* tables, double* totals) {
  const Walk<F> walk(values, n_rows, n_columns, row_stride, column_stride, tile);
  walk.template for_each_code<Coder>({n_limits, depth, sign}, limits, [&](i64 row, u32 code) {
    const i64 at = (code * n_classes + (classes ? classes[row] : 0)) * n_columns + walk.column;
    if (weights) atomicAdd(&totals[at], weights[row]);
    else atomicAdd(&tables[at], 1ull);
  });
}

// Floats as float64, subnormals included.
template <class F>
__global__ void __launch_bounds__(256)
widen(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, i64 tile,
      double* wide, i64 wide_row_stride, i64 wide_column_stride) {
  const Walk<F> walk(values, n_rows, n_columns, row_stride, column_stride, tile);
#pragma unroll 1
  for (i64 row = walk.first; row < walk.stop; row += walk.step)
    wide[row * wide_row_stride + walk.column * wide_column_stride] = F::widen(walk.value(row));
}

// Raises `found`, (3, columns) and at first zero, to each column's inverted lowest key, its highest key, and
// whether it has a fraction. NaN is passed over. Needs 3 Words of shared memory for each column of the tile.
template <class F>
__global__ void __launch_bounds__(256)
survey(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, i64 tile,
       i64 sign, typename F::Word* found) {
  typedef typename F::Word Word;
  Word* shared = reinterpret_cast<Word*>(shared_memory);
  for (u32 i = threadIdx.x; i < 3 * tile; i += blockDim.x) shared[i] = 0;
  __syncthreads();

  const Walk<F> walk(values, n_rows, n_columns, row_stride, column_stride, tile);
  Word own[3] = {};
#pragma unroll 4
  for (i64 row = walk.first; row < walk.stop; row += walk.step) {
    const Word value = walk.value(row);
    if (F::is_nan(value)) continue;
    const Word key = F::key(value, sign);
    own[0] = max(own[0], Word(~key));
    own[1] = max(own[1], key);
    own[2] |= !F::is_whole(value);
  }
#pragma unroll
  for (int i = 0; i < 3; i++)
    if (own[i]) atomicMax(&shared[i * tile + walk.place], own[i]);
  __syncthreads();

  const i64 column = blockIdx.x * tile + threadIdx.x;
  if (threadIdx.x < tile && column < n_columns)
    for (int i = 0; i < 3; i++) atomicMax(&found[i * n_columns + column], shared[i * tile + threadIdx.x]);
}

// From what `survey` found to `report`: each column's lowest value, its highest, and whether it has a fraction.
// `pooled`, (3, 2), has the same for the union of all columns and for their intersection. A block takes each of the
// three rows, and needs WARP Words of shared memory.
template <class F>
__global__ void __launch_bounds__(1024)
report_survey(const typename F::Word* found, i64 n_columns, i64 sign, typename F::Plain* report,
              typename F::Plain* pooled) {
  typedef typename F::Word Word;
  const u32 row = blockIdx.x;
  const auto reported = [=](Word word) {
    if (row == 0) return F::from_key(min(Word(~word), Word(F::HIGHEST_KEY)), sign);
    return row == 1 ? F::from_key(max(word, Word(F::LOWEST_KEY)), sign) : word;
  };
  Word most = 0, least = ~Word(0), *scratch = reinterpret_cast<Word*>(shared_memory);
#pragma unroll 8
  for (i64 at = row * n_columns + threadIdx.x; at < (row + 1) * n_columns; at += blockDim.x) {
    const Word word = __ldg(found + at);
    most = max(most, word), least = min(least, word);
    report[at] = reported(word);
  }
  most = block_joined(most, scratch, Most()), least = block_joined(least, scratch, Least());
  if (threadIdx.x < 2) pooled[2 * row + threadIdx.x] = reported(threadIdx.x ? least : most);
}
