// Multiplies one stage of narrow floats with mma.sync: 8-bit ones as they are, from sm_89 on, or any that the
// loader has decoded to 16 bits. The products of each span of K are scaled on their own.
#pragma once
#include "gemm/load/block_scales.cuh"
#include "gemm/multiply/mma_operands.cuh"

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;
  static constexpr int SLICES_PER_SPAN = Slice::COUNT / ScaleTile::SPANS;

  template <int, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
#pragma unroll
    for (int span = 0; span < ScaleTile::SPANS; span++) {
      Fragment products = {};
#pragma unroll
      for (int at = 0; at < SLICES_PER_SPAN; at++) {
        Slice slice;
        slice.load(stage, warp, span * SLICES_PER_SPAN + at);
        slice.multiply(products, mma<TileA::TYPE, TileB::TYPE, float>);
      }
      const FragmentScales scales(stage, span, warp);
#pragma unroll
      for (int at = 0; at < X_BLOCKS * Slice::Y_BLOCKS; at++) {
        const int x = at % X_BLOCKS, y = at / X_BLOCKS;
        scales.add<true>(fragment, x, 16 * y, &products.sums[x][8 * y]);
      }
    }
    meanwhile();
  }
};
