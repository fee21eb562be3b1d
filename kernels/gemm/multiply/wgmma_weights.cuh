// Multiplies one stage of packed weights, decoded in registers, by 16-bit activations with wgmma.
#pragma once
#include "gemm/load/weights.cuh"
#include "gemm/multiply/wgmma_operands.cuh"

struct Multiplier : RegisterMultiplier {
  WeightDecoder decoder;

  INLINE Multiplier(const Params& params, const Work& work, int warp)
      : RegisterMultiplier(params, work, warp), decoder(params, work, warp) {}

  INLINE void fetch(u32 stage) { decoder.fetch(stage); }

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile) {
    auto decode = [&](u32(&operands)[X_BLOCKS][4], int slice) { decoder.decode(operands, slice); };
    multiply_unpacked<WIDTH>(fragment, stage, add, meanwhile, decode);
  }
};
