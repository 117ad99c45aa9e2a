// How stored values are read. Kernels see every array as unsigned integers, and a format gives those a meaning.
//
//   Stored  one element in memory
//   Word    one in a register: an integer, or the bits of a float (a float32's, for the 16-bit floats)
//   Plain   a Word in memory
//   Wide    what CuPy may compute with: float64 for every float
//   key     a Word whose unsigned order is the values' order; `sign` is the sign bit of a signed integer, else 0
//
// CuPy compiles with -ftz=true, under which float32 subnormals compare equal to 0 and convert to 0.
// So floats are compared only as keys, and subnormals are converted by hand.
#include "base.cuh"

template <class S, class W>
struct Integer {
  typedef S Stored;
  typedef W Word;
  typedef S Plain;
  typedef S Wide;
  static constexpr bool IS_FLOAT = false;
  static constexpr Word LOWEST_KEY = 0, HIGHEST_KEY = Stored(~Word(0));

  static DEVICE Word unpack(Word stored) { return stored; }
  static DEVICE bool is_nan(Word) { return false; }
  static DEVICE bool is_nan_key(Word) { return false; }
  static DEVICE bool is_whole(Word) { return true; }
  static DEVICE Word key(Word value, Word sign) { return value ^ sign; }
  static DEVICE Word from_key(Word key, Word sign) { return key ^ sign; }
  static DEVICE Wide widen(Word value) { return Wide(value); }
  static DEVICE Word narrow(Wide value) { return value; }

  // value - low if that is a whole number below `width`, else `width`.
  static DEVICE u32 offset(Word value, Word low, u32 width) { return u32(min(Word(Stored(value - low)), Word(width))); }
};

typedef Integer<u8, u32> Int8;
typedef Integer<u16, u32> Int16;
typedef Integer<u32, u32> Int32;
typedef Integer<u64, u64> Int64;

DEVICE float as_real(u32 bits) { return __uint_as_float(bits); }
DEVICE double as_real(u64 bits) { return __longlong_as_double(i64(bits)); }
DEVICE u32 as_bits(float real) { return __float_as_uint(real); }
DEVICE u64 as_bits(double real) { return u64(__double_as_longlong(real)); }
DEVICE float round_down(float real) { return floorf(real); }
DEVICE double round_down(double real) { return floor(real); }
DEVICE u32 saturate(float real) { return __float2uint_rz(real); }
DEVICE u32 saturate(double real) { return __double2uint_rz(real); }

template <class W, class Real, W INFINITE>
struct Float {
  typedef W Stored;
  typedef W Word;
  typedef W Plain;
  typedef double Wide;
  static constexpr bool IS_FLOAT = true;
  static constexpr Word SIGN = Word(1) << (8 * sizeof(Word) - 1);
  static constexpr Word LOWEST_KEY = SIGN - INFINITE, HIGHEST_KEY = SIGN + INFINITE;

  static DEVICE Word unpack(Word stored) { return stored; }
  static DEVICE bool is_nan(Word value) { return (value & ~SIGN) > INFINITE; }
  static DEVICE bool is_nan_key(Word key) { return key - LOWEST_KEY > HIGHEST_KEY - LOWEST_KEY; }
  static DEVICE bool is_whole(Word value) { return key(as_bits(round_down(as_real(value)))) == key(value); }
  static DEVICE Word key(Word value, Word = 0) { return value & SIGN ? 0 - value : value | SIGN; }  // -0 is +0
  static DEVICE Word from_key(Word key, Word) { return key & SIGN ? key ^ SIGN : 0 - key; }

  static DEVICE u32 offset(Word value, Word low, u32 width) {
    const u32 guess = saturate(as_real(value) - as_real(low));
    return guess < width && key(as_bits(as_real(low) + Real(guess))) == key(value) ? guess : width;
  }
};

struct Float64 : Float<u64, double, 0x7ff0000000000000ull> {
  static DEVICE double widen(u64 value) { return as_real(value); }
  static DEVICE u64 narrow(double value) { return as_bits(value); }
};

struct Float32 : Float<u32, float, 0x7f800000u> {
  static DEVICE double widen(u32 value) {
    if (value & 0x7f800000u) return as_real(value);
    const double size = (value & ~SIGN) * 0x1p-149;
    return value & SIGN ? -size : size;
  }
  // Of a double that a float32 holds exactly.
  static DEVICE u32 narrow(double value) {
    const double size = value < 0 ? -value : value;
    return size < 0x1p-126 ? (value < 0 ? SIGN : 0) | u32(size * 0x1p149) : as_bits(float(value));
  }
};

struct BFloat16 : Float32 {
  typedef u16 Stored;
  static DEVICE u32 unpack(u32 stored) { return stored << 16; }
};

struct Float16 : Float32 {
  typedef u16 Stored;
  static DEVICE u32 unpack(u32 stored) {
    const u32 size = stored & 0x7fffu;
    const u32 normal = (size << 13) + (size < 0x7c00u ? 112u << 23 : 224u << 23);  // the exponent, rebased
    return (stored & 0x8000u) << 16 | (size < 0x400u ? as_bits(size * 0x1p-24f) : normal);
  }
};
