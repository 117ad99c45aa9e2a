// What a compiled kernel asks of the scheduler, which is a library of its own so that all kernels share its fibers.
struct uint3 { unsigned x, y, z; };

namespace emu {
constexpr unsigned SHARED_BYTES = 232 * 1024;

struct Launch {
  uint3 grid_size, block_size;
  unsigned shared_bytes;
  unsigned seed;  // of the order in which warps and lanes run
};
struct Place {
  uint3 thread, block, block_size, grid_size;
  unsigned lane;
};

const Place& place() __attribute__((const));  // each thread's stays where it is
void meet_block(int line);
// Returns every lane's `value`. Only with `orders_memory` does ThreadSanitizer take it for a barrier.
const unsigned long long* meet_warp(unsigned mask, int line, bool orders_memory, unsigned long long value);
void fault(const char* message);
// Returns what went wrong, or null.
const char* run(void (*kernel)(void**), void** arguments, const Launch& launch, unsigned char* shared_memory);
}  // namespace emu
