// Sums of n log n that do not depend on the order in which threads run.
#include "base.cuh"

DEVICE double n_log_n(double count) { return count > 0 ? count * log(count) : 0; }

// A sum of doubles that is the same in any order, as two integers `pitch` apart. It takes up to 2^18 terms.
DEVICE void add_exactly(u64* sum, i64 pitch, double term) {
  atomicAdd(sum, u64(i64(floor(term))));
  atomicAdd(sum + pitch, u64((term - floor(term)) * 0x1p45 + 0.5));
}
DEVICE double exact_sum(const u64* sum, i64 pitch) { return double(i64(sum[0])) + double(sum[pitch]) * 0x1p-45; }

// The threads of a block that share a column, which are `tile` apart.
struct Team {
  u32 tile, member, size;
  i64 column;

  DEVICE Team(u32 tile)
      : tile(tile), member(threadIdx.x / tile), size(blockDim.x / tile),
        column(i64(blockIdx.x) * tile + threadIdx.x % tile) {}

  // For its first member, and in a fixed order. Needs a double of shared memory for each thread.
  DEVICE double sum(double value) const {
    double* own = reinterpret_cast<double*>(shared_memory) + threadIdx.x;
    *own = value;
    for (u32 half = size / 2; half; half /= 2) {
      __syncthreads();
      if (member < half) *own += own[half * tile];
    }
    __syncthreads();
    return *own;
  }
};
