// Lets g++ compile a .cu file as it is. Add intrinsics here as kernels need them.
//
// Kernels must use whole warps and full masks, let no thread return before a barrier, and take their dynamic shared
// memory from `shared_memory`. No standard header is included, as under NVRTC. `__CUDA_ARCH__` follows the emulated
// machine's architecture, and `__CUDACC__` is not defined.
#include "scheduler.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __shared__ thread_local  // unlike `static`, this is also valid after `extern`

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };
alignas(16) thread_local unsigned char shared_memory[emu::SHARED_BYTES];

#define threadIdx (emu::place().thread)
#define blockIdx (emu::place().block)
#define blockDim (emu::place().block_size)
#define gridDim (emu::place().grid_size)

template <class To, class From> To emu_bits(From from) {
  To to = 0;
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
template <class T> T emu_shuffle(unsigned mask, int line, T value, unsigned lane) {
  const unsigned long long* all = emu::meet_warp(mask, line, false, emu_bits<unsigned long long>(value));
  return lane < 32 ? emu_bits<T>(all[lane]) : value;
}
inline unsigned emu_ballot(unsigned mask, int line, bool vote) {
  const unsigned long long* all = emu::meet_warp(mask, line, false, vote);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= unsigned(all[lane]) << lane;
  return votes;
}
template <class T> unsigned emu_match(unsigned mask, int line, T value) {
  const unsigned long long own = emu_bits<unsigned long long>(value), *all = emu::meet_warp(mask, line, false, own);
  unsigned same = 0;
  for (int lane = 0; lane < 32; lane++) same |= unsigned(all[lane] == own) << lane;
  return same;
}
template <class T, class Join> T emu_reduce(unsigned mask, int line, T value, Join join) {
  static_assert(sizeof(T) == 4, "a warp reduces only 32-bit integers");
  const unsigned long long* all = emu::meet_warp(mask, line, false, emu_bits<unsigned long long>(value));
  T total = emu_bits<T>(all[0]);
  for (int lane = 1; lane < 32; lane++) total = join(total, emu_bits<T>(all[lane]));
  return total;
}
#define __syncthreads() emu::meet_block(__LINE__)
#define __syncwarp() (void)emu::meet_warp(~0u, __LINE__, true, 0)
#define __ballot_sync(mask, vote) emu_ballot(mask, __LINE__, vote)
#define __any_sync(mask, vote) (emu_ballot(mask, __LINE__, vote) != 0)
#define __shfl_sync(mask, value, from) emu_shuffle(mask, __LINE__, value, (from) % 32)
#define __shfl_down_sync(mask, value, by) emu_shuffle(mask, __LINE__, value, emu::place().lane + (by))
#define __shfl_up_sync(mask, value, by) emu_shuffle(mask, __LINE__, value, emu::place().lane - (by))
#define __shfl_xor_sync(mask, value, flip) emu_shuffle(mask, __LINE__, value, emu::place().lane ^ (flip))
#define __match_any_sync(mask, value) emu_match(mask, __LINE__, value)
#if __CUDA_ARCH__ >= 800
#define __reduce_add_sync(mask, value) emu_reduce(mask, __LINE__, value, [](auto a, auto b) { return a + b; })
#define __reduce_min_sync(mask, value) emu_reduce(mask, __LINE__, value, [](auto a, auto b) { return min(a, b); })
#define __reduce_max_sync(mask, value) emu_reduce(mask, __LINE__, value, [](auto a, auto b) { return max(a, b); })
#endif

// mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc
#if __CUDA_ARCH__ >= 800
inline void mma(int (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  const unsigned long long pairs[3] = {a.x | 1ull * a.z << 32, a.y | 1ull * a.w << 32, b0 | 1ull * b1 << 32};
  const unsigned lane = emu::place().lane;
  unsigned long long words[4][4];  // of two rows of A, and then of two columns of B
  for (int i = 0; i < 3; i++) {
    const unsigned long long* all = emu::meet_warp(~0u, __LINE__, false, pairs[i]);
    __builtin_memcpy(words + i, all + (i < 2 ? lane / 4 * 4 : lane % 4 * 8), i < 2 ? 32 : 64);
  }
  for (int cell = 0; cell < 4; cell++)
    for (int t = 0; t < 4; t++) c[cell] += __builtin_popcountll(words[cell / 2][t] & words[2 + cell % 2][t]);
}
#endif

template <class T> struct EmuSame { typedef T Type; };
template <class T, class Change> T emu_atomic(T* at, Change change) {
  T before, after;  // only one fiber runs at a time; the atomics are for ThreadSanitizer to see
  __atomic_load(at, &before, __ATOMIC_RELAXED);
  after = change(before);
  __atomic_store(at, &after, __ATOMIC_RELAXED);
  return before;
}
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T atomicAdd(T* at, typename EmuSame<T>::Type v) {
  return emu_atomic(at, [=](T x) { return x + v; });
}
template <class T> T atomicOr(T* at, typename EmuSame<T>::Type v) {
  return emu_atomic(at, [=](T x) { return x | v; });
}
template <class T> T atomicMin(T* at, typename EmuSame<T>::Type v) {
  return emu_atomic(at, [=](T x) { return min(x, v); });
}
template <class T> T atomicMax(T* at, typename EmuSame<T>::Type v) {
  return emu_atomic(at, [=](T x) { return max(x, v); });
}

// A GPU faults on a misaligned load, where a CPU would carry on.
template <class T> T __ldg(const T* at) {
  if (reinterpret_cast<unsigned long>(at) % sizeof(T)) emu::fault("misaligned load");
  return *at;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return unsigned(((unsigned long long)high << 32 | low) >> by % 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  const auto pick = [=](int b) { return unsigned(bytes >> 8 * (selector >> 4 * b & 7) & 0xff) << 8 * b; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}
inline float __uint_as_float(unsigned bits) { return emu_bits<float>(bits); }
inline unsigned __float_as_uint(float real) { return emu_bits<unsigned>(real); }
inline float __int_as_float(int bits) { return emu_bits<float>(bits); }
inline int __float_as_int(float real) { return emu_bits<int>(real); }
inline double __longlong_as_double(long long bits) { return emu_bits<double>(bits); }
inline long long __double_as_longlong(double real) { return emu_bits<long long>(real); }
inline unsigned __double2uint_rz(double real) { return real >= 0x1p32 ? ~0u : real > 0 ? unsigned(real) : 0; }
inline unsigned __float2uint_rz(float real) { return __double2uint_rz(real); }
#define __log2f __builtin_log2f
extern "C" {
float floorf(float), fmaf(float, float, float);
double floor(double), ceil(double), rint(double), fabs(double), sqrt(double), cbrt(double), scalbn(double, int);
double exp(double), expm1(double), log(double), log1p(double), pow(double, double), erfc(double);
double lgamma_r(double, int*);
}
inline double emu_lgamma(double x) { int sign; return lgamma_r(x, &sign); }  // the host's lgamma writes a global
#define lgamma emu_lgamma

// A kernel's parameters as text, three characters each: '*' or ' ', the kind (f, i or ? for others), and the size.
template <class T> constexpr char emu_kind = __is_class(T) ? '?' : 'i';
template <> constexpr char emu_kind<float> = 'f';
template <> constexpr char emu_kind<double> = 'f';
template <class T> struct EmuParameter { char text[3] = {' ', emu_kind<T>, char('0' + sizeof(T))}; };
template <class T> struct EmuParameter<T*> { char text[3] = {'*', emu_kind<T>, char('0' + sizeof(T))}; };
template <class T> struct EmuParameter<const T*> : EmuParameter<T*> {};

template <class... Parameters> void emu_describe(void (*)(Parameters...), char* text) {
  ((__builtin_memcpy(text, EmuParameter<Parameters>().text, 3), text += 3), ...);
}
template <class... Parameters> void emu_call(void (*kernel)(Parameters...), void** arguments) {
  struct InOrder { InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); } };
  InOrder{kernel, *static_cast<Parameters*>(*arguments++)...};
}

#define EMU_EXPORT(...)                                                                                   \
  extern "C" void emu_signature(char* text) { emu_describe(&__VA_ARGS__, text); }                         \
  extern "C" const char* emu_launch(void** arguments, const emu::Launch* launch) {                        \
    return emu::run([](void** each) { emu_call(&__VA_ARGS__, each); }, arguments, *launch, shared_memory); \
  }
