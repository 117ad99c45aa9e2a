// Joint tables of pairs of columns from bit planes, summed without being stored.
//
// `planes` is (words, levels, columns): a bit for each row, with rows grouped by class, so that a cell is
// popcount(a & b). `margins` is (classes + 1, levels, columns), the last being over all classes. The number of levels
// is even, and that of columns a multiple of WARP; the padding is zero.
#include "base.cuh"

enum : int { PARTNERS = 4 };  // for each thread: one 16-byte load, which the whole warp shares

// A thread packs one word of one column. `rows` lists 32 rows for each word, -1 being none.
__global__ void __launch_bounds__(256)
pack_planes(const u8* codes, i64 row_stride, i64 column_stride, i64 n_columns, const int* rows, const int* word_classes,
            i64 n_words, i64 n_classes, i64 n_levels, i64 width, u32* planes, u32* margins) {
  const i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x, word = item / width, column = item - word * width;
  if (word >= n_words || column >= n_columns) return;
  u32 present = 0, digits[5] = {};  // bit r of digits[d] is binary digit d of row r's code
#pragma unroll 8
  for (int bit = 0; bit < 32; bit++) {
    const i64 row = __ldg(rows + word * 32 + bit);
    if (row < 0) continue;
    const u32 code = __ldg(codes + row * row_stride + column * column_stride);
    present |= 1u << bit;
#pragma unroll
    for (int digit = 0; digit < 5; digit++) digits[digit] |= (code >> digit & 1) << bit;
  }
  for (int level = 0; level < n_levels; level++) {
    u32 bits = present;
#pragma unroll
    for (int digit = 0; digit < 5; digit++) bits &= level >> digit & 1 ? digits[digit] : ~digits[digit];
    planes[(word * n_levels + level) * width + column] = bits;
    if (!bits) continue;
    atomicAdd(margins + (word_classes[word] * n_levels + level) * width + column, u32(__popc(bits)));
    atomicAdd(margins + (n_classes * n_levels + level) * width + column, u32(__popc(bits)));
  }
}

// The cells of two levels of a column with two levels of a partner.
struct Quad {
  u32 aa, ab, ba, bb;

  DEVICE void count(u32 a, u32 b, u32 partner_a, u32 partner_b) {
    aa += __popc(a & partner_a), ab += __popc(a & partner_b), ba += __popc(b & partner_a), bb += __popc(b & partner_b);
  }
  DEVICE void add(const Quad& other) { aa += other.aa, ab += other.ab, ba += other.ba, bb += other.bb; }

  // With `HAS_THIRD`, also over the five cells of a third level of each, which follow from the margins.
  template <bool HAS_THIRD>
  DEVICE double sum(const double* terms, const u32* own, i64 width, const u32* partner, i64 partner_width, u32 n) const {
    const auto term = [=](u32 count) { return __ldg(terms + count); };
    double total = term(aa) + term(ab) + term(ba) + term(bb);
    if (HAS_THIRD) {
      const u32 ac = __ldg(own) - aa - ab, bc = __ldg(own + width) - ba - bb;
      const u32 ca = __ldg(partner) - aa - ba, cb = __ldg(partner + partner_width) - ab - bb;
      total += term(ac) + term(bc) + term(ca) + term(cb) + term(n - aa - ab - ba - bb - ac - bc - ca - cb);
    }
    return total;
  }
};

// A block takes a tile of WARP columns by PARTNERS partners for each warp, and its warps share the columns' words
// through L1. `class_rows` has the rows of each class, then of all. `sums` is (3, n_partners, n_columns): `terms`
// over the pair's table, `terms` over its table with the classes, and `extra_terms` (or null) over the pair's.
template <bool FEW_LEVELS>  // at most three on each side: two planes each are enough
__global__ void __launch_bounds__(256)
sum_tile(const u32* planes, const u32* margins, i64 n_levels, i64 width, i64 first_column, i64 n_columns,
         const u32* partner_planes, const u32* partner_margins, i64 partner_levels, i64 n_partners,
         const int* class_ends, const u32* class_rows, i64 n_classes,
         const double* terms, const double* extra_terms, double* sums) {
  const i64 place = i64(blockIdx.x) * WARP + threadIdx.x % WARP, column = first_column + place;
  const i64 first = (i64(blockIdx.y) * (blockDim.x / WARP) + threadIdx.x / WARP) * PARTNERS;
  if (first >= n_partners) return;

  double pair[PARTNERS] = {}, triple[PARTNERS] = {}, extra[PARTNERS] = {};
  const auto sum = [&](const Quad& quad, const double* table, i64 label, int partner) {
    return quad.sum<FEW_LEVELS>(table, margins + label * n_levels * width + column, width,
                                partner_margins + label * partner_levels * n_partners + first + partner, n_partners,
                                __ldg(class_rows + label));
  };
  for (int a = 0; a < (FEW_LEVELS ? 2 : n_levels); a += 2) {
    for (int b = 0; b < (FEW_LEVELS ? 2 : partner_levels); b += 2) {
      const u32* own = planes + a * width + column;
      const u32* others = partner_planes + b * n_partners + first;
      Quad totals[PARTNERS] = {};
      int word = 0;
      for (int label = 0; label < n_classes; label++) {
        Quad quads[PARTNERS] = {};
#pragma unroll 2
        for (const int end = __ldg(class_ends + label); word < end; word++) {
          const u32 x = __ldg(own), x2 = __ldg(own + width);
          const uint4 w = __ldg(reinterpret_cast<const uint4*>(others));
          const uint4 w2 = __ldg(reinterpret_cast<const uint4*>(others + n_partners));
          quads[0].count(x, x2, w.x, w2.x), quads[1].count(x, x2, w.y, w2.y);
          quads[2].count(x, x2, w.z, w2.z), quads[3].count(x, x2, w.w, w2.w);
          own += n_levels * width, others += partner_levels * n_partners;
        }
#pragma unroll
        for (int partner = 0; partner < PARTNERS; partner++) {
          triple[partner] += sum(quads[partner], terms, label, partner);
          totals[partner].add(quads[partner]);
        }
      }
#pragma unroll
      for (int partner = 0; partner < PARTNERS; partner++) {
        pair[partner] += sum(totals[partner], terms, n_classes, partner);
        if (extra_terms) extra[partner] += sum(totals[partner], extra_terms, n_classes, partner);
      }
    }
  }
#pragma unroll
  for (int partner = 0; partner < PARTNERS; partner++) {
    double* out = sums + (first + partner) * n_columns + place;
    out[0] = pair[partner], out[n_partners * n_columns] = triple[partner], out[2 * n_partners * n_columns] = extra[partner];
  }
}
