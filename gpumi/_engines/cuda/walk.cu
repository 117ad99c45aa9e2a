// Kernels that take a matrix one element at a time, whatever its strides.
#include "coders.cuh"

// A thread's share of a matrix: every `step`-th row of one column. A block takes `tile` columns (grid x), and shares
// their rows with the others on grid y. Neighbouring threads get neighbouring addresses.
struct Walk {
  u32 place;  // in the tile
  i64 column, first, stop, step;

  DEVICE Walk(i64 n_rows, i64 n_columns, i64 row_stride, u32 tile) {
    const u32 team = blockDim.x / tile;
    place = row_stride == 1 ? threadIdx.x / team : threadIdx.x % tile;
    column = i64(blockIdx.x) * tile + place;
    first = i64(blockIdx.y) * team + (row_stride == 1 ? threadIdx.x % team : threadIdx.x / tile);
    stop = column < n_columns ? n_rows : 0;
    step = i64(gridDim.y) * team;
  }
};

// Calls visit(row, column, code) for each of this thread's elements. The limits stay in global memory.
template <class F, class Coder, class Visit>
DEVICE void for_each_code(const Walk& walk, const typename F::Stored* values, i64 row_stride, i64 column_stride,
                          const typename F::Word* limits, i64 n_columns, Coding<F> coding, Visit visit) {
  if (walk.first >= walk.stop) return;
  const typename F::Word anchor[1] = {limits[walk.column]};
  const i64 place[1] = {walk.column};
  coding.n_limits = Coder::limits_used(coding, limits + walk.column, n_columns);
#pragma unroll 1
  for (i64 row = walk.first; row < walk.stop; row += walk.step) {
    const typename F::Word value[1] = {F::unpack(__ldg(values + row * row_stride + walk.column * column_stride))};
    u32 code[1];
    Coder::encode(coding, value, anchor, limits, place, n_columns, code);
    visit(row, walk.column, code[0]);
  }
}

// The codes, to `bytes` if it is given and to `integers` if not.
template <class F, class Coder>
__global__ void __launch_bounds__(256)
encode(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, i64 tile,
       const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
       u8* bytes, int* integers, i64 code_row_stride, i64 code_column_stride) {
  for_each_code<F, Coder>(Walk(n_rows, n_columns, row_stride, tile), values, row_stride, column_stride, limits,
                          n_columns, {u32(n_limits), u32(depth), typename F::Word(sign)},
                          [=](i64 row, i64 column, u32 code) {
                            const i64 at = row * code_row_stride + column * code_column_stride;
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
  for_each_code<F, Coder>(Walk(n_rows, n_columns, row_stride, tile), values, row_stride, column_stride, limits,
                          n_columns, {u32(n_limits), u32(depth), typename F::Word(sign)},
                          [=](i64 row, i64 column, u32 code) {
                            const i64 at = (code * n_classes + (classes ? classes[row] : 0)) * n_columns + column;
                            if (weights) atomicAdd(&totals[at], weights[row]);
                            else atomicAdd(&tables[at], 1ull);
                          });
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

  const Walk walk(n_rows, n_columns, row_stride, tile);
  Word own[3] = {};
#pragma unroll 4
  for (i64 row = walk.first; row < walk.stop; row += walk.step) {
    const Word value = F::unpack(__ldg(values + row * row_stride + walk.column * column_stride));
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

// From what `survey` found to each column's lowest value, its highest, and whether it has a fraction.
template <class F>
__global__ void __launch_bounds__(256)
report_survey(const typename F::Word* found, i64 n_columns, i64 sign, typename F::Plain* report) {
  typedef typename F::Word Word;
  const i64 column = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  report[column] = F::from_key(min(Word(~found[column]), Word(F::HIGHEST_KEY)), sign);
  report[n_columns + column] = F::from_key(max(found[n_columns + column], Word(F::LOWEST_KEY)), sign);
  report[2 * n_columns + column] = found[2 * n_columns + column];
}

// Floats as float64, subnormals included.
template <class F>
__global__ void __launch_bounds__(256)
widen(const typename F::Stored* values, i64 n_rows, i64 n_columns, i64 row_stride, i64 column_stride, i64 tile,
      double* wide, i64 wide_row_stride, i64 wide_column_stride) {
  const Walk walk(n_rows, n_columns, row_stride, tile);
#pragma unroll 1
  for (i64 row = walk.first; row < walk.stop; row += walk.step)
    wide[row * wide_row_stride + walk.column * wide_column_stride] =
        F::widen(F::unpack(__ldg(values + row * row_stride + walk.column * column_stride)));
}
