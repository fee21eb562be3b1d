// The 16 bytes that move together: where they lie in shared memory, and reading them at any address.
#pragma once
#include "common/element.cuh"

constexpr int CHUNK = 16;

// The offset of a chunk within a panel whose lines are `WIDTH` bytes, as TMA swizzles it.
template <int WIDTH> INLINE u32 swizzled(u32 line, u32 chunk) {
  return line * WIDTH + (chunk ^ (line * WIDTH / 128 % (WIDTH / CHUNK))) * CHUNK;
}

// Fetching and realigning are apart, so that many fetches can be in flight before the first use.
struct LooseChunk {
  uint4 low, high;
  u32 skew;
  int wanted_bits;

  // Touches only blocks that hold one of the first `wanted_bits`.
  template <bool IS_ALIGNED = false> static INLINE LooseChunk fetch(const char* source, int wanted_bits) {
    const u32 skew = IS_ALIGNED ? 0 : u64(source) % CHUNK;
    const uint4* block = reinterpret_cast<const uint4*>(source - skew);
    LooseChunk chunk = {{}, {}, skew, wanted_bits};
    if (wanted_bits > 0) chunk.low = block[0];
    if (!IS_ALIGNED && wanted_bits > int(CHUNK - skew) * 8) chunk.high = block[1];
    return chunk;
  }

  // The bytes that were at the source, with zeros after `wanted_bits`.
  INLINE uint4 realigned() const {
    u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int at = 0; at < 6; at++) words[at] = skew & 8 ? words[at + 2] : words[at];
#pragma unroll
    for (int at = 0; at < 5; at++) words[at] = skew & 4 ? words[at + 1] : words[at];
#pragma unroll
    for (int at = 0; at < 4; at++) {
      const u32 wanted = __funnelshift_lc(~0u, 0, max(wanted_bits - 32 * at, 0));
      words[at] = __funnelshift_r(words[at], words[at + 1], skew % 4 * 8) & wanted;
    }
    return {words[0], words[1], words[2], words[3]};
  }
};

// How many of a chunk's bits are elements, when `elements_left` remain in its line.
template <Type TYPE> INLINE int bits_in_chunk(int elements_left) {
  return min(max(elements_left, 0), CHUNK * 8 / bits(TYPE)) * bits(TYPE);
}
