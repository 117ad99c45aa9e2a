// The two ways of turning a value into a code; gpumi/_columns/coders.py defines them.
//
// Both read `limits`, an array (n_limits, columns) of Words, whose first row holds each column's anchor.
// `encode` takes N values at once so that their searches overlap. The limits of value k start at `places[k]`
// and are `pitch` apart.
#include "formats.cuh"

template <class F>
struct Coding {
  u32 n_limits;
  u32 depth;  // the window's width, or the number of edges
  typename F::Word sign;

  DEVICE Coding(i64 n_limits, i64 depth, i64 sign) : n_limits(n_limits), depth(depth), sign(sign) {}
  DEVICE u32 n_codes() const { return depth + 1 + F::IS_FLOAT; }
};

// The anchor is the window's lowest value.
struct Window {
  template <class F, class Word, class Index>
  static DEVICE u32 limits_used(const Coding<F>&, const Word*, Index) { return 1; }

  template <class F, int N, class Word, class Index>
  static DEVICE void encode(const Coding<F>& coding, const Word (&values)[N], const Word (&anchors)[N], const Word*,
                            const Index (&)[N], Index, u32 (&codes)[N]) {
#pragma unroll
    for (int k = 0; k < N; k++)
      codes[k] = F::is_nan(values[k]) ? coding.depth + 1 : F::offset(values[k], anchors[k], coding.depth);
  }
};

// A value passes edge i if its key exceeds limits[i + 1]. The rows are padded to a power of two with the highest
// Word. No limit lies below the lowest integer, so the anchor counts the edges that even it passes.
struct Edges {
  template <class Word>
  static DEVICE Word limit(Word key, bool opens, Word& anchor) {
    if (opens && !key) anchor++;
    return key - (opens && key);
  }

  // The power of two that a search of one column can start from. Edges are often padded to twice their number.
  template <class F, class Word, class Index>
  static DEVICE u32 limits_used(const Coding<F>& coding, const Word* limits, Index pitch) {
    u32 used = coding.n_limits;
    while (used > 1 && limits[used / 2 * pitch] >= F::HIGHEST_KEY) used /= 2;
    return used;
  }

  template <class F, int N, class Word, class Index>
  static DEVICE void encode(const Coding<F>& coding, const Word (&values)[N], const Word (&anchors)[N],
                            const Word* limits, const Index (&places)[N], Index pitch, u32 (&codes)[N]) {
#pragma unroll
    for (int k = 0; k < N; k++) codes[k] = 0;
#pragma unroll 1
    for (u32 step = coding.n_limits / 2; step; step /= 2) {
#pragma unroll
      for (int k = 0; k < N; k++) {
        const u32 next = codes[k] + step;
        if (F::key(values[k], coding.sign) > limits[next * pitch + places[k]]) codes[k] = next;
      }
    }
#pragma unroll
    for (int k = 0; k < N; k++) {
      if constexpr (F::IS_FLOAT) codes[k] = F::is_nan(values[k]) ? coding.depth + 1 : codes[k];
      else codes[k] = max(codes[k], u32(anchors[k]));
    }
  }
};

// The code of a single value. `limits` points into its column.
template <class Coder, class F, class Word>
DEVICE u32 code_of(const Coding<F>& coding, Word value, Word anchor, const Word* limits, i64 pitch) {
  u32 code[1];
  Coder::encode(coding, {value}, {anchor}, limits, {i64(0)}, pitch, code);
  return code[0];
}
