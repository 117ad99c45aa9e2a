// Rows listed class by class, so that no histogram has a class axis and the number of classes costs nothing.
//
// `order` lists the rows. Each class starts at a multiple of STRIDE, and the places between classes hold row 0.
#include "base.cuh"

constexpr u32 STRIDE = 16;
constexpr u32 SEGMENT_ROWS = 1024;  // at most
constexpr u32 NO_TABLE = ~0u;

// Places in `order`, all of one class. A class of several segments has a table of its own, which `table` numbers.
struct __align__(16) Segment {
  u32 start, stop, label, table;
};

// What is known only on the device.
struct Summary {
  u32 n_segments, n_tables;
  u32 heaviest;  // the high word of the largest weight
  u32 unused;
  double units[2];  // of an Amount: for weights, and for their squares
  double n_log_n[SEGMENT_ROWS + 1];
};

// A weight in fixed point, so that no float64 is added for each row: whole units, and 2^-53 parts of one.
// The largest weight has under 2^53 units, so a segment's sums fit, and those of normalized weights are exact.
struct __align__(16) Amount {
  u64 whole, parts;

  static DEVICE Amount of(double units) { return {u64(units), u64(ceil((units - floor(units)) * 0x1p53))}; }
  DEVICE double in_units() const { return double(whole) + double(parts) * 0x1p-53; }
};

// A sum of doubles that is the same in any order, as two integers `pitch` apart. It takes up to 2^18 terms.
DEVICE void add_exactly(u64* sum, i64 pitch, double term) {
  atomicAdd(sum, u64(i64(floor(term))));
  atomicAdd(sum + pitch, u64((term - floor(term)) * 0x1p45 + 0.5));
}
DEVICE double exact_sum(const u64* sum, i64 pitch) { return double(i64(sum[0])) + double(sum[pitch]) * 0x1p-45; }
