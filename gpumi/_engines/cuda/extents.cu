// Pools what `survey` found, so that the host need not look at each column.
#include "formats.cuh"

// Takes `found`, (3, columns), and gives `report`, (3, 2), laid out as by `report_survey`. Its first column is the
// union of all columns' ranges and fractions, and its second their intersection.
// One block, with 6 Words of shared memory.
template <class F>
__global__ void __launch_bounds__(1024)
pool_survey(const typename F::Word* found, i64 n_columns, i64 sign, typename F::Plain* report) {
  typedef typename F::Word Word;
  Word* pooled = reinterpret_cast<Word*>(shared_memory);
  if (threadIdx.x < 6) pooled[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int row = 0; row < 3; row++) {
    Word most = 0, inverted_least = 0;
#pragma unroll 8
    for (i64 column = threadIdx.x; column < n_columns; column += blockDim.x) {
      const Word word = found[row * n_columns + column];
      most = max(most, word), inverted_least = max(inverted_least, Word(~word));
    }
    atomicMax(&pooled[2 * row], most), atomicMax(&pooled[2 * row + 1], inverted_least);
  }
  __syncthreads();
  if (threadIdx.x >= 2) return;
  const auto word = [=](int row) { return threadIdx.x ? Word(~pooled[2 * row + 1]) : pooled[2 * row]; };
  report[threadIdx.x] = F::from_key(min(Word(~word(0)), Word(F::HIGHEST_KEY)), sign);
  report[2 + threadIdx.x] = F::from_key(max(word(1), Word(F::LOWEST_KEY)), sign);
  report[4 + threadIdx.x] = word(2);
}
