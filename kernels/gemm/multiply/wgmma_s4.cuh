// Multiplies one stage of int4 with 8-bit wgmma, since Hopper's tensor cores have no 4-bit mode.
//
// B is X: it stays packed in shared memory and is widened in registers. A nibble masked into a
// byte's high half is 16 times its value with no sign to extend, and `finish` divides that out.
// The masks yield a slice's even k, then its odd k; `passes/widen.cuh` widens A the same way.
#pragma once
#include "gemm/load/packed.cuh"
#include "gemm/multiply/wgmma_operands.cuh"

struct Multiplier : RegisterMultiplier {
  using RegisterMultiplier::RegisterMultiplier;

  PackedLines packed;

  INLINE void fetch(u32 stage) { packed.fetch(stage, warp); }

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile) {
    multiply_unpacked<WIDTH>(fragment, stage, add, meanwhile, [&](u32(&operands)[X_BLOCKS][4], int slice) {
#pragma unroll
      for (int at = 0; at < 4 * X_BLOCKS; at++) {
        const int block = at / 4, part = at % 4;
        operands[block][part] = packed.word(2 * block + part % 2, slice) << (part < 2 ? 4 : 0) & 0xF0F0F0F0;
      }
    });
  }

  static INLINE void finish(Fragment& fragment) {
    fragment.for_each([](int& sum, int, int) { sum >>= 8; });
  }
};
