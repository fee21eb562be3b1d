// Multiplies one stage of int4 with 8-bit wgmma, since Hopper's tensor cores have no 4-bit mode.
//
// B is X: it stays packed in shared memory and is widened in registers. A nibble masked into a
// byte's high half is 16 times its value with no sign to extend, and `finish` divides that out.
// The masks yield a slice's even k, then its odd k; `passes/widen.cuh` orders A the same way.
#pragma once
#include "load/packed.cuh"
#include "multiply/wgmma_operands.cuh"

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;
  static constexpr bool OVERWRITES = true;

  template <int WIDTH, class Meanwhile> INLINE void multiply(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile) {
    const PackedLines packed(stage, warp);
    meanwhile();
    multiply_from_registers<WIDTH>(fragment, stage, add, [&](u32 (&operand)[4], int block, int slice) {
#pragma unroll
      for (int at = 0; at < 4; at++) operand[at] = packed.word(2 * block + at % 2, slice) << (at < 2 ? 4 : 0) & 0xF0F0F0F0;
    });
  }

  static INLINE void finish(Fragment& fragment) {
    fragment.for_each([](int& sum, int, int) { sum >>= 4; });
  }
};
