// What every kernel file starts from. NVRTC has no standard headers, so none is included.
// Scalar kernel arguments are i64, which is what CuPy makes of a Python int, unless the caller gives another type.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define DEVICE __device__ __forceinline__

enum : u32 { WARP = 32, ALL_LANES = 0xffffffffu };

extern __shared__ __align__(16) unsigned char shared_memory[];

DEVICE i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE u32 log2_of(u32 power_of_two) { return __popc(power_of_two - 1); }
DEVICE double n_log_n(double count) { return count > 0 ? count * log(count) : 0; }

// Keeps a pointer in registers. The compiler would rather have each load add up its address from the parts again.
template <class T>
DEVICE T* worked_out(T* pointer) {
#ifdef __CUDACC__
  asm("" : "+l"(pointer));
#endif
  return pointer;
}
