// Sixteen bytes of neighbouring elements, loaded at once.
#include "base.cuh"

constexpr u32 PACK_BYTES = 16;
constexpr int IN_FLIGHT = 4;  // packs that a thread asks for before it uses the first

struct Pack {
  u32 words[4];

  template <class Stored, class Word>
  DEVICE Word element(int k) const {
    if constexpr (sizeof(Stored) == 8) return u64(words[2 * k + 1]) << 32 | words[2 * k];
    else if constexpr (sizeof(Stored) == 4) return words[k];
    else if constexpr (sizeof(Stored) == 2) return __byte_perm(words[k / 2], 0, k % 2 ? 0x4432 : 0x4410);
    else return __byte_perm(words[k / 4], 0, 0x4440 + k % 4);
  }

  // Byte b of the result is byte b ^ flip of this pack. Selects, since indexing would spill to local memory.
  template <class Stored>
  DEVICE Pack swizzled(u32 flip) const {
    Pack halves, result;
#pragma unroll
    for (int w = 0; w < 4; w++) halves.words[w] = flip & 8 ? words[w ^ 2] : words[w];
#pragma unroll
    for (int w = 0; w < 4; w++) {
      result.words[w] = sizeof(Stored) < 8 && flip & 4 ? halves.words[w ^ 1] : halves.words[w];
      if constexpr (sizeof(Stored) < 4) result.words[w] = __byte_perm(result.words[w], 0, 0x3210 ^ (flip & 3) * 0x1111);
    }
    return result;
  }
};

DEVICE Pack load_aligned(const u8* at) {
  const uint4 whole = __ldg(reinterpret_cast<const uint4*>(at));
  return {{whole.x, whole.y, whole.z, whole.w}};
}

// From any address, by the five words around it.
DEVICE Pack load_skewed(const u8* at) {
  const u32 skew = u64(at) % 4;
  u32 words[5];
#pragma unroll
  for (int w = 0; w < 5; w++) words[w] = __ldg(reinterpret_cast<const u32*>(at - skew) + w);
  Pack pack;
#pragma unroll
  for (int w = 0; w < 4; w++) pack.words[w] = __funnelshift_r(words[w], words[w + 1], 8 * skew);
  return pack;
}

// The bytes from a matrix's first element to its last. No load leaves them.
struct Span {
  const u8* first;
  i64 size;

  // Whether any load is safe at every offset from `low` to `high`.
  DEVICE bool is_inside(i64 low, i64 high) const { return low >= 3 && high + PACK_BYTES + 4 <= size; }

  DEVICE bool is_aligned(i64 offset, i64 stride) const { return (u64(first + offset) | stride) % PACK_BYTES == 0; }

  DEVICE Pack load(i64 offset) const {
    if (is_inside(offset, offset))
      return is_aligned(offset, 0) ? load_aligned(first + offset) : load_skewed(first + offset);
    u64 low = 0, high = 0;
#pragma unroll 1
    for (int b = int(min(size - offset, i64(PACK_BYTES))) - 1; b >= 0; b--) {
      high = high << 8 | low >> 56;
      low = low << 8 | first[offset + b];
    }
    return {{u32(low), u32(low >> 32), u32(high), u32(high >> 32)}};
  }

  // Calls use(pack, beside(i)) for the packs i below `count`, which start at `offset` and are `stride` bytes apart.
  template <int AHEAD = IN_FLIGHT, class Beside, class Use>
  DEVICE void for_each(i64 offset, i64 stride, u32 count, Beside beside, Use use) const {
    const bool all_aligned = is_aligned(offset, stride);
    for (u32 done = 0; done < count;) {
      if (count - done < AHEAD || !is_inside(offset, offset + (AHEAD - 1) * stride)) {
        use(load(offset), beside(done));
        done++, offset += stride;
        continue;
      }
      Pack packs[AHEAD];
      decltype(beside(0)) others[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) others[i] = beside(done + i);
      if (all_aligned) {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) packs[i] = load_aligned(first + offset + i * stride);
      } else {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) packs[i] = load_skewed(first + offset + i * stride);
      }
#pragma unroll
      for (int i = 0; i < AHEAD; i++) use(packs[i], others[i]);
      done += AHEAD, offset += AHEAD * stride;
    }
  }
};
