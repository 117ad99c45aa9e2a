// A greedy step that never waits for the host: the twins of Greedy._first_best and of GroupTerms._by_kernel.
//
// `codes` is (candidates, pitch) bytes, and the pitch a multiple of SPAN. A row's key numbers its pick's level, stratum
// and label, the last changing fastest; the rows of the padding have the key after these. `sizes` has a row of
// `n_sizes` for each level and stratum, with the counts of its labels, and then one for each stratum, with those of
// the pick's levels: what the two chance tables are made from.
//
// `masks`, (keys, pitch / 32), has a bit for each row with each key. It is null unless some candidates have few levels.
// A span is the 8 packs of 16 rows that are pitch / 8 apart, and has 4 words of each mask; `planes_of` orders the bits.
#include "chance.cuh"
#include "warp.cuh"

enum : u8 { DETERMINED = 1, TAKEN = 3 };
enum : u32 { CONDITIONAL, TOGETHER, ENTROPY, REDUNDANCY, PARTNERSHIP };  // the rows of `terms`
enum : u32 { SPAN = 128 };
constexpr double TIE = 1e-12;

// The low and the high bits of 32 codes below 4. Bit 8 b + 2 w + p is byte b of word w of pack p.
DEVICE uint2 planes_of(uint4 p, uint4 q) {
  const u32 even = p.x + 4 * p.y + 16 * p.z + 64 * p.w, odd = q.x + 4 * q.y + 16 * q.z + 64 * q.w, LOW = 0x55555555u;
  return {(even & LOW) | (odd << 1 & ~LOW), (even >> 1 & LOW) | (odd & ~LOW)};
}

// Every block finds the best candidate, unless one is `kept`, and then gives keys to its share of the rows. `found`
// gets the candidate and its score. `sizes` starts at zero, and `next_sizes` is made so. Needs WARP doubles of shared
// memory, and a word for each key.
__global__ void __launch_bounds__(1024)
pick_best(const double* scores, const u8* tier, const i64* positions, i64 n_candidates, i64 kept,
          const u8* codes, i64 pitch, i64 n_rows, const int* classes, i64 n_levels, i64 n_strata, i64 n_labels,
          i64 n_sizes, double* found, u16* keys, u32* masks, u64* sizes, u64* next_sizes) {
  u64* scratch = reinterpret_cast<u64*>(shared_memory);
  u32* counts = reinterpret_cast<u32*>(scratch + WARP);
  u64 pick = kept;
  if (kept < 0) {
    u64 own = TAKEN, first = ~u64(0);
    double best = -1e300;
    for (i64 at = threadIdx.x; at < n_candidates; at += blockDim.x) {
      const u64 other = tier[at];
      const double score = scores[at];
      if (other < own || (other == own && score > best)) own = other, best = score;
    }
    const u64 lowest = block_joined(own, scratch, Least());
    best = block_joined(own == lowest ? best : -1e300, reinterpret_cast<double*>(scratch), Most());
    for (i64 at = threadIdx.x; at < n_candidates; at += blockDim.x)
      if (scores[at] >= best - TIE && tier[at] == lowest) first = min(first, u64(positions[at]) << 32 | at);
    pick = u32(block_joined(first, scratch, Least()));
  }

  const u32 n_classes = n_strata * n_labels, n_keys = n_levels * n_classes;
  for (u32 key = threadIdx.x; key <= n_keys; key += blockDim.x) counts[key] = 0;
  __syncthreads();  // cleared
  for (u32 at = blockIdx.x * blockDim.x + threadIdx.x; at < pitch; at += gridDim.x * blockDim.x) {
    const u32 bit = at % WARP, pack = at / SPAN + (at / WARP % 4 * 2 + bit % 2) * u32(pitch / SPAN);
    const u32 row = 16 * pack + bit / 2 % 4 * 4 + bit / 8;
    const u32 key = row < n_rows ? codes[pick * pitch + row] * n_classes + (classes ? classes[row] : 0) : n_keys;
    keys[row] = key;
    atomicAdd(counts + key, 1);
    for (u32 other = 0; masks && other < n_keys; other++) {
      const u32 mask = __ballot_sync(ALL_LANES, key == other);
      if (!bit) masks[(other * pitch + at) / WARP] = mask;
    }
  }
  __syncthreads();  // counted
  for (u32 key = threadIdx.x; key < n_keys; key += blockDim.x) {
    if (!counts[key]) continue;
    const u32 pair = key / u32(n_labels);
    atomicAdd(sizes + pair * n_sizes + key % u32(n_labels), u64(counts[key]));
    atomicAdd(sizes + (n_levels * n_strata + pair % u32(n_strata)) * n_sizes + pair / u32(n_strata), u64(counts[key]));
  }
  if (blockIdx.x) return;
  for (u32 at = threadIdx.x; at < (n_levels + 1) * n_strata * n_sizes; at += blockDim.x) next_sizes[at] = 0;
  if (!threadIdx.x) found[0] = pick, found[1] = snap(scores[pick]);
}

// A block takes one candidate, from `first` on. Its shared memory has WARP doubles, a word for each of its levels in
// each stratum, and `copies` words for each of its levels with each key; copies keep the lanes out of each other's
// banks. `n_log_n_of` is a table. Without a chance `table`, nothing is corrected.
__global__ void __launch_bounds__(512)
weigh_candidates(const u8* codes, i64 pitch, i64 n_rows, i64 first, i64 own_levels, i64 copies, const u16* keys,
                 const uint4* masks, i64 n_levels, i64 n_strata, i64 n_labels, i64 n_sizes, const u64* sizes,
                 const double* n_log_n_of, const double* table, i64 table_pitch, i64 side, const double* found,
                 const double* relevance, double deviations, i64 demotes, i64 n_candidates, double* terms, u8* tier) {
  const u32 width = own_levels, n_pairs = n_levels * n_strata, n_margins = n_strata * width;
  double* scratch = reinterpret_cast<double*>(shared_memory);
  u32 *margins = reinterpret_cast<u32*>(scratch + WARP), *cells = margins + n_margins;
  const u32 n_words = n_margins + (n_pairs * n_labels + 1) * width * copies;
  for (u32 at = threadIdx.x; at < n_words; at += blockDim.x) margins[at] = 0;
  __syncthreads();  // cleared

  const i64 candidate = first + blockIdx.x;
  const u32 shift = log2_of(copies);
  const uint4* packs = reinterpret_cast<const uint4*>(codes + candidate * pitch);
  u32* own_copy = cells + (threadIdx.x & u32(copies - 1));
  const u32 n_spans = pitch / SPAN, n_keys = n_pairs * n_labels;
  for (u32 span = threadIdx.x; masks && span < n_spans; span += blockDim.x) {
    const auto planes = [=](u32 word) {
      return planes_of(__ldg(packs + span + 2 * word * n_spans), __ldg(packs + span + (2 * word + 1) * n_spans));
    };
    const uint2 x = planes(0), y = planes(1), z = planes(2), w = planes(3);
#pragma unroll 1
    for (u32 key = 0; key < n_keys; key++) {
      const uint4 mask = __ldg(masks + key * n_spans + span);
#pragma unroll
      for (u32 code = 0; code < 4; code++) {
        const auto count = [=](uint2 bits, u32 rows) {
          return __popc(rows & (code & 1 ? bits.x : ~bits.x) & (code & 2 ? bits.y : ~bits.y));
        };
        if (code >= width) break;
        const u32 total = count(x, mask.x) + count(y, mask.y) + count(z, mask.z) + count(w, mask.w);
        atomicAdd(own_copy + ((key * width + code) << shift), total);
      }
    }
  }
#pragma unroll 2
  for (u32 pack = threadIdx.x; !masks && pack < u32(pitch / 16); pack += blockDim.x) {
    const uint4 own = __ldg(packs + pack), *both = reinterpret_cast<const uint4*>(keys) + 2 * pack;
    const uint4 low = __ldg(both), high = __ldg(both + 1);
    const u32 bytes[4] = {own.x, own.y, own.z, own.w};
    const u32 halves[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int k = 0; k < 16; k++) {
      const u32 key = halves[k / 2] >> 16 * (k % 2) & 0xffff, code = bytes[k / 4] >> 8 * (k % 4) & 0xff;
      atomicAdd(own_copy + ((key * width + code) << shift), 1);
    }
  }
  __syncthreads();  // counted

  // Each is n times a part of a term. What does not depend on the candidate is added along with its level 0.
  double conditional = 0, expected = 0, shared = 0, left = 0, entropy = 0;
  for (u32 task = threadIdx.x; task < n_pairs * width; task += blockDim.x) {
    const u32 pair = task / width, level = task % width;
    u32 size = 0, pick_size = 0;
    for (u32 label = 0; label < n_labels; label++) {
      const u32* cell = cells + (((pair * u32(n_labels) + label) * width + level) << shift);
      u32 count = 0;
      for (u32 copy = 0; copy < copies; copy++) count += cell[(copy + threadIdx.x) & u32(copies - 1)];
      const u32 class_size = level ? 0 : sizes[pair * n_sizes + label];
      const double term = __ldg(n_log_n_of + count);
      conditional += term - __ldg(n_log_n_of + class_size), entropy -= term;
      size += count, pick_size += class_size;
    }
    const double apart = __ldg(n_log_n_of + pick_size) - __ldg(n_log_n_of + size);
    conditional += apart, shared -= apart, left += apart;
    if (!size) continue;
    atomicAdd(margins + pair % u32(n_strata) * width + level, size);
    if (table) expected += Chance(table, table_pitch, side, pair).at(size);
  }
  __syncthreads();  // summed
  for (u32 task = threadIdx.x; task < n_margins; task += blockDim.x) {
    const u32 stratum = task / width;
    u32 total = 0;
    for (u32 level = 0; level < width && task % width == 0; level++) total += margins[task + level];
    shared += __ldg(n_log_n_of + total) - __ldg(n_log_n_of + margins[task]), entropy += __ldg(n_log_n_of + total);
    if (table) shared -= Chance(table, table_pitch, side, n_pairs + stratum).at(margins[task]);
  }

  const auto mean = [=](double part) { return block_joined(part, scratch, Sum()) / n_rows; };
  expected = mean(expected), conditional = mean(conditional) - expected, shared = max(snap(mean(shared)), 0.0);
  left = mean(left), entropy = mean(entropy);
  if (threadIdx.x) return;
  const i64 pick = found[0];
  terms += candidate;
  terms[CONDITIONAL * n_candidates] = snap(conditional);
  terms[TOGETHER * n_candidates] = conditional + relevance[pick];
  terms[ENTROPY * n_candidates] = entropy;
  terms[REDUNDANCY * n_candidates] = shared;
  terms[PARTNERSHIP * n_candidates] = snap(conditional) - deviations * sqrt(fabs(expected) / n_rows) + shared;
  if (candidate == pick) tier[candidate] = TAKEN;
  else if (demotes && left < TIE) tier[candidate] = max(tier[candidate], u8(DETERMINED));
}
