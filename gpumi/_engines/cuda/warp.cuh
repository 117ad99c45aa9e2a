// Sums and extremes over a whole warp. From sm_80 on, those of 32-bit words take one instruction.
#include "base.cuh"

template <class T, class Join>
DEVICE T warp_joined(T value, Join join) {
#pragma unroll
  for (u32 flip = WARP / 2; flip; flip /= 2) value = join(value, __shfl_xor_sync(ALL_LANES, value, flip));
  return value;
}

template <class T> DEVICE T warp_sum(T value) { return warp_joined(value, [](T a, T b) { return a + b; }); }
template <class T> DEVICE T warp_min(T value) { return warp_joined(value, [](T a, T b) { return min(a, b); }); }
template <class T> DEVICE T warp_max(T value) { return warp_joined(value, [](T a, T b) { return max(a, b); }); }

#if __CUDA_ARCH__ >= 800
template <> DEVICE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
template <> DEVICE u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
template <> DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// The sum over the lanes up to this one, itself included.
template <class T>
DEVICE T warp_running_sum(T value) {
#pragma unroll
  for (u32 by = 1; by < WARP; by *= 2) {
    const T before = __shfl_up_sync(ALL_LANES, value, by);
    if (threadIdx.x % WARP >= by) value += before;
  }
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
  const T running = warp_running_sum(value);
  if (lane == WARP - 1) scratch[warp] = running;
  __syncthreads();
  const T theirs = lane < blockDim.x / WARP ? scratch[lane] : 0;
  __syncthreads();
  return {warp_sum(lane < warp ? theirs : 0) + running - value, warp_sum(theirs)};
}
