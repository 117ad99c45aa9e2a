// From a sample of each column toward its bin edges, and from edges to the limits that kernels search.
#include "formats.cuh"

// A block sorts one column into a row of `sorted`, NaN last, by a bitonic network over `size` Words of shared memory.
template <class F>
__global__ void __launch_bounds__(1024)
sort_columns(const typename F::Stored* values, i64 n_rows, i64 row_stride, i64 column_stride, i64 sign, i64 size,
             typename F::Wide* sorted) {
  typedef typename F::Word Word;
  constexpr Word LAST = ~Word(0);  // the key of padding, and of a NaN
  Word* keys = reinterpret_cast<Word*>(shared_memory);
  for (u32 row = threadIdx.x; row < size; row += blockDim.x) {
    Word key = LAST;
    if (row < n_rows) {
      const Word value = F::unpack(__ldg(values + row * row_stride + blockIdx.x * column_stride));
      if (!F::is_nan(value)) key = F::key(value, sign);
    }
    keys[row] = key;
  }
  __syncthreads();

  for (u32 run = 2; run <= size; run *= 2) {
    for (u32 gap = run / 2; gap; gap /= 2) {
#pragma unroll 1
      for (u32 pair = threadIdx.x; pair < u32(size) / 2; pair += blockDim.x) {
        const u32 left = 2 * pair - (pair & (gap - 1)), right = left + gap;
        const Word a = keys[left], b = keys[right];
        if ((a > b) == !(left & run)) {
          keys[left] = b;
          keys[right] = a;
        }
      }
      __syncthreads();
    }
  }
  for (u32 row = threadIdx.x; row < n_rows; row += blockDim.x)
    sorted[blockIdx.x * n_rows + row] = F::widen(F::from_key(keys[row], sign));
}

// From `edges` and `opens`, (columns, depth), to `limits`, (n_limits, columns), as coders.cuh describes them.
template <class F>
__global__ void __launch_bounds__(256)
edge_limits(const typename F::Wide* edges, const bool* opens, i64 n_columns, i64 depth, i64 sign, i64 n_limits,
            typename F::Word* limits) {
  typedef typename F::Word Word;
  const i64 column = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (column >= n_columns) return;
  Word always_passed = 0;
#pragma unroll 1
  for (i64 edge = 0; edge < n_limits - 1; edge++) {
    Word limit = ~Word(0);
    if (edge < depth) {
      limit = F::key(F::narrow(edges[column * depth + edge]), sign);
      if (opens[column * depth + edge]) limit ? limit-- : always_passed++;
    }
    limits[(edge + 1) * n_columns + column] = limit;
  }
  limits[column] = always_passed;
}
