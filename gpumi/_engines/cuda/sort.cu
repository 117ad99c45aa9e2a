// Sorts short columns: to list their distinct values, and for more edges than `select_edges` finds.
#include "formats.cuh"

constexpr int SORT_BITS = 4, SORT_GROUP = 1 << SORT_BITS;

// Where key i lies in shared memory. Whichever bits a group spans, a warp's keys are in 32 different banks.
DEVICE u32 spread(u32 i) { return i ^ (i >> SORT_BITS & (WARP - 1)); }

// The steps of a bitonic merge that compare places differing in one bit, from bit `top` down to bit `bottom`.
// They stay within a group of keys whose places differ only in SORT_BITS bits, so they are done in registers.
template <class Word>
DEVICE void merge_group(Word* keys, u32 group, u32 run, int top, int bottom) {
  const u32 first = (group >> bottom << (bottom + SORT_BITS)) | (group & ((1u << bottom) - 1));
  Word own[SORT_GROUP];
#pragma unroll
  for (int k = 0; k < SORT_GROUP; k++) own[k] = keys[spread(first | k << bottom)];
#pragma unroll
  for (int bit = SORT_BITS - 1; bit >= 0; bit--) {
    if (bottom + bit > top) continue;
#pragma unroll
    for (int k = 0; k < SORT_GROUP; k++) {
      if (k >> bit & 1) continue;
      const Word a = own[k], b = own[k | 1 << bit];
      const bool swaps = (a > b) == !((first | k << bottom) & run);
      own[k] = swaps ? b : a;
      own[k | 1 << bit] = swaps ? a : b;
    }
  }
#pragma unroll
  for (int k = 0; k < SORT_GROUP; k++) keys[spread(first | k << bottom)] = own[k];
}

// A block sorts one column into a row of `sorted`, NaN last. It needs `size` Words of shared memory: a power of two,
// and at least SORT_GROUP.
template <class F>
__global__ void __launch_bounds__(512, 1)
sort_columns(const typename F::Stored* values, i64 n_rows, i64 row_stride, i64 column_stride, i64 sign, i64 size,
             typename F::Wide* sorted) {
  typedef typename F::Word Word;
  constexpr Word LAST = ~Word(0);  // the key of padding, and of a NaN
  Word* keys = reinterpret_cast<Word*>(shared_memory);
#pragma unroll 4
  for (u32 row = threadIdx.x; row < u32(size); row += blockDim.x) {
    const i64 at = min(i64(row), n_rows - 1) * row_stride + blockIdx.x * column_stride;
    const Word value = F::unpack(__ldg(values + at));
    keys[spread(row)] = row >= n_rows || F::is_nan(value) ? LAST : F::key(value, sign);
  }
  __syncthreads();

  for (u32 run = 2; run <= u32(size); run *= 2) {
    for (int top = int(log2_of(run)) - 1; top >= 0; top -= SORT_BITS) {
#pragma unroll 1
      for (u32 group = threadIdx.x; group < u32(size) / SORT_GROUP; group += blockDim.x)
        merge_group(keys, group, run, top, max(top - SORT_BITS + 1, 0));
      __syncthreads();
    }
  }
  for (u32 row = threadIdx.x; row < n_rows; row += blockDim.x)
    sorted[blockIdx.x * n_rows + row] = F::widen(F::from_key(keys[spread(row)], sign));
}
