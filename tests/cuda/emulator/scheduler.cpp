// Runs a grid on the CPU: one block at a time, with a fiber for each thread. A fiber runs until it meets a barrier or
// a warp intrinsic, and each warp runs as far ahead as it can, in a shuffled order. Shared memory starts as garbage.
//
// This file is never instrumented. It tells the sanitizers what they must know, and nothing of its own state.
#include "scheduler.h"

#include <fenv.h>
#include <link.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>

#ifdef EMU_THREAD
#define TSAN(...) __VA_ARGS__
#else
#define TSAN(...)
#endif
#ifdef EMU_ADDRESS
#define ASAN(...) __VA_ARGS__
#else
#define ASAN(...)
#endif

namespace emu {
namespace {
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 64 * 1024, GUARD_BYTES = 4096;
constexpr unsigned char GARBAGE = 0xa5;

enum State { RUNNING, AT_BLOCK, AT_WARP, DONE };
struct Fiber {
  void* resume[5];
  bool is_started;
  State state;
  int line;
  Place place;
  void* tsan;
};

Fiber fibers[MOST_THREADS], host;
alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
char started, finished, block_barriers[2], warp_barriers[32][2];  // addresses for ThreadSanitizer to order by
unsigned long long offered[MOST_THREADS], received[MOST_THREADS];  // at a warp intrinsic
unsigned now, threads, block_phase, warp_phases[32];
Launch launch;
void (*kernel)(void**);
void** arguments;
const char* error;

void serve();

// swapcontext makes a system call each time, so it only starts a fiber.
__attribute__((noinline)) void jump(Fiber& to) {
  TSAN(__tsan_switch_to_fiber(to.tsan, __tsan_switch_to_fiber_no_sync));
  if (&to == &host || to.is_started) __builtin_longjmp(to.resume, 1);
  to.is_started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[now], 0, STACK_BYTES};
  ASAN(__asan_unpoison_memory_region(stacks[now], STACK_BYTES));
  makecontext(&context, serve, 0);
  setcontext(&context);
}

__attribute__((noinline)) void swap(Fiber& from, Fiber& to) {
  if (!__builtin_setjmp(from.resume)) jump(to);
}

void wait(State state, int line, char* barrier) {
  Fiber& fiber = fibers[now];
  fiber.state = state, fiber.line = line;
  TSAN(if (barrier) __tsan_release(barrier));
  swap(fiber, host);
  TSAN(if (barrier) __tsan_acquire(barrier));
}

void serve() {
  for (;;) {  // the same thread of every block
    TSAN(__tsan_acquire(&started));
    kernel(arguments);
    TSAN(__tsan_release(&finished));
    wait(DONE, 0, nullptr);
  }
}

// Wakes the threads from `first` to `stop` if they all wait on the same line.
bool wake(unsigned first, unsigned stop, State state) {
  for (unsigned t = first; t < stop; t++)
    if (fibers[t].state != state || fibers[t].line != fibers[first].line) return false;
  for (unsigned t = first; t < stop; t++) fibers[t].state = RUNNING, received[t] = offered[t];
  state == AT_WARP ? warp_phases[first / 32]++ : block_phase++;
  return true;
}

void shuffle(unsigned* order, unsigned length) {
  for (unsigned i = 0; i < length; i++) {
    const unsigned j = rand_r(&launch.seed) % (i + 1);
    order[i] = i, order[i] = order[j], order[j] = i;
  }
}

// All of a kernel library's thread-local storage is shared memory, static or dynamic.
struct Storage {
  unsigned char *inside, *first;
  size_t size;
};
int find_storage(dl_phdr_info* library, size_t, void* wanted) {
  Storage& storage = *static_cast<Storage*>(wanted);
  auto* first = static_cast<unsigned char*>(library->dlpi_tls_data);
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const auto& segment = library->dlpi_phdr[i];
    if (segment.p_type == PT_TLS && size_t(storage.inside - first) < segment.p_memsz)
      storage.first = first, storage.size = segment.p_memsz;
  }
  return 0;
}

void run_block(const Storage& storage, uint3 block) {
  unsigned char *end = storage.inside + launch.shared_bytes, *statics = storage.inside + SHARED_BYTES;
  memset(storage.first, GARBAGE, end + GUARD_BYTES - storage.first);
  memset(statics, GARBAGE, storage.first + storage.size - statics);
  ASAN(__asan_poison_memory_region(end, statics - end));
  TSAN(__tsan_release(&started));
  for (unsigned t = 0; t < threads; t++) fibers[t].state = RUNNING, fibers[t].place.block = block;
  do {
    unsigned warps[32], lanes[32];
    shuffle(warps, threads / 32);
    for (unsigned w = 0; w < threads / 32; w++) {
      shuffle(lanes, 32);
      do
        for (unsigned lane : lanes) now = warps[w] * 32 + lane, swap(host, fibers[now]);
      while (wake(warps[w] * 32, warps[w] * 32 + 32, AT_WARP));
    }
  } while (wake(0, threads, AT_BLOCK));
  TSAN(__tsan_acquire(&finished));
  ASAN(__asan_unpoison_memory_region(end, statics - end));

  if (*end != GARBAGE || memcmp(end, end + 1, GUARD_BYTES - 1)) fault("write past the end of shared memory");
  for (unsigned t = 0; t < threads; t++)
    if (fibers[t].state != DONE) fault("divergent barrier or warp intrinsic"), fibers[t].is_started = false;
}

// As CuPy's -ftz=true does on a GPU, though there only for float32.
void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
}

uint3 unravel(size_t index, uint3 size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}
}  // namespace

const Place& place() { return fibers[now].place; }

void meet_block(int line) { wait(AT_BLOCK, line, &block_barriers[block_phase % 2]); }

const unsigned long long* meet_warp(unsigned mask, int line, bool orders_memory, unsigned long long value) {
  if (mask != ~0u) fault("the emulator needs full masks");
  offered[now] = value;
  wait(AT_WARP, line, orders_memory ? &warp_barriers[now / 32][warp_phases[now / 32] % 2] : nullptr);
  return received + now / 32 * 32;
}

void fault(const char* message) { error = error ? error : message; }

const char* run(void (*body)(void**), void** values, const Launch& settings, unsigned char* shared_memory) {
  kernel = body, arguments = values, launch = settings, error = nullptr;
  threads = launch.block_size.x * launch.block_size.y * launch.block_size.z;
  if (threads % 32) return "the emulator needs whole warps";
  for (unsigned t = 0; t < threads; t++)
    fibers[t].place = {unravel(t, launch.block_size), {}, launch.block_size, launch.grid_size, t % 32};
  Storage storage{shared_memory};
  dl_iterate_phdr(find_storage, &storage);
  TSAN(host.tsan = __tsan_get_current_fiber());
  TSAN(for (unsigned t = 0; t < threads; t++) if (!fibers[t].tsan) fibers[t].tsan = __tsan_create_fiber(0));

  fenv_t saved;
  fegetenv(&saved);
  flush_subnormals();
  const uint3 grid = launch.grid_size;
  for (size_t b = 0; !error && b < size_t(grid.x) * grid.y * grid.z; b++) run_block(storage, unravel(b, grid));
  fesetenv(&saved);
  return error;
}
}  // namespace emu
