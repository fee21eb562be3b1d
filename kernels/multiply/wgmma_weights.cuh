// Multiplies one stage of 4-bit weights, decoded in registers, by 16-bit activations with wgmma.
#pragma once
#include "load/weights.cuh"
#include "multiply/wgmma_operands.cuh"

struct Multiplier : PlainMultiplier {
  static constexpr bool OVERWRITES = true;

  WeightDecoder decoder;

  INLINE Multiplier(const Params& params, const Work& work, int warp)
      : PlainMultiplier(params, work, warp), decoder(params, work, warp) {}

  template <int WIDTH, class Meanwhile> INLINE void multiply(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile) {
    const PackedLines packed(stage, warp);
    meanwhile();
    decoder.begin_stage();
    auto decode = [&](u32 (&operand)[4], int block, int slice) { decoder.decode(operand, packed, block, slice); };
    multiply_from_registers<WIDTH>(fragment, stage, add, decode);
  }
};
