// Multiplies one stage with mma.sync.
//
// int4 uses the s4 instruction if NATIVE_S4, and otherwise two s8 ones: on the even k of both
// operands, then on the odd k.
#pragma once
#include "gemm/multiply/mma_operands.cuh"

// The low nibble of each byte as a signed byte. A set sign bit, 8, times 0x1E is 0xF0.
INLINE u32 widen_low_nibbles(u32 packed) { return (packed & 0x0F0F0F0F) | (packed & 0x08080808) * 0x1E; }

INLINE void multiply_block(Sum* sums, const u32 (&a)[4], u32 b_first, u32 b_second) {
  if constexpr (INPUT != Type::S4 || NATIVE_S4) {
    mma<TileA::TYPE>(sums, a, b_first, b_second);
  } else {
#pragma unroll
    for (int shift = 0; shift < 8; shift += 4) {
      auto widen = [shift](u32 packed) { return widen_low_nibbles(packed >> shift); };
      const u32 wide[4] = {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])};
      mma<Type::S8>(sums, wide, widen(b_first), widen(b_second));
    }
  }
}

// A stage's first slice is fetched while the last one of the stage before is multiplied.
struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;
  static_assert(Slice::COUNT % 2 == 0);

  Slice slices[2];

  INLINE void fetch(u32 stage) { slices[0].load(stage, warp, 0); }

  template <int, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
#pragma unroll
    for (int at = 0; at < Slice::COUNT; at++) {
      at + 1 < Slice::COUNT ? slices[(at + 1) % 2].load(stage, warp, at + 1) : meanwhile();
      slices[at % 2].multiply(fragment, multiply_block);
    }
  }
};
