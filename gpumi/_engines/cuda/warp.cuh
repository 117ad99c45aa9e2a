// Sums and extremes over a whole warp or block. From sm_80 on, a warp joins 32-bit words in one instruction.
#include "base.cuh"

struct Sum { template <class T> DEVICE T operator()(T a, T b) const { return a + b; } };
struct Least { template <class T> DEVICE T operator()(T a, T b) const { return min(a, b); } };
struct Most { template <class T> DEVICE T operator()(T a, T b) const { return max(a, b); } };

template <class T, class Join>
DEVICE T warp_joined(T value, Join join) {
#pragma unroll
  for (u32 flip = WARP / 2; flip; flip /= 2) value = join(value, __shfl_xor_sync(ALL_LANES, value, flip));
  return value;
}

template <class T> DEVICE T warp_sum(T value) { return warp_joined(value, Sum()); }
template <class T> DEVICE T warp_min(T value) { return warp_joined(value, Least()); }
template <class T> DEVICE T warp_max(T value) { return warp_joined(value, Most()); }

#if __CUDA_ARCH__ >= 800
template <> DEVICE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
template <> DEVICE u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
template <> DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// Joins the values of all threads, for each of them. `scratch` has room for WARP.
template <class T, class Join>
DEVICE T block_joined(T value, T* scratch, Join join) {
  value = warp_joined(value, join);
  if (blockDim.x == WARP) return value;
  if (threadIdx.x % WARP == 0) scratch[threadIdx.x / WARP] = value;
  __syncthreads();
  value = scratch[0];
  for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = join(value, scratch[warp]);
  __syncthreads();
  return value;
}

template <class T>
struct Scan {
  T before, total;
};

// The sum over the threads of the block before this one, and over all. `scratch` is WARP items of shared memory.
template <class T>
DEVICE Scan<T> block_scan(T value, T* scratch) {
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  T running = value;  // over the lanes up to this one
#pragma unroll
  for (u32 by = 1; by < WARP; by *= 2) {
    const T before = __shfl_up_sync(ALL_LANES, running, by);
    if (lane >= by) running += before;
  }
  if (lane == WARP - 1) scratch[warp] = running;
  __syncthreads();
  const T theirs = lane < blockDim.x / WARP ? scratch[lane] : 0;
  __syncthreads();
  return {warp_sum(lane < warp ? theirs : 0) + running - value, warp_sum(theirs)};
}
