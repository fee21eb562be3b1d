// Multiplies one stage of narrow floats, which the loader has decoded to 16 bits, with mma.sync.
// Each instruction's products are scaled on their own, so blocks of any length and type serve.
#pragma once
#include "gemm/load/block_scales.cuh"
#include "gemm/multiply/mma_operands.cuh"

static_assert(Slice::COUNT == ScaleTile::SPANS, "a span is one instruction deep");

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;

  template <int, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
    meanwhile();
#pragma unroll
    for (int span = 0; span < Slice::COUNT; span++) {
      Slice slice;
      slice.load(stage, warp, span);
      const FragmentScales scales(stage, span, warp);
#pragma unroll
      for (int at = 0; at < X_BLOCKS * Slice::Y_BLOCKS; at++) {
        const int x = at % X_BLOCKS, y = at / X_BLOCKS;
        float products[8] = {};
        mma<DECODED>(products, slice.a[x], slice.b[y][0], slice.b[y][1]);
        mma<DECODED>(products + 4, slice.a[x], slice.b[y][2], slice.b[y][3]);
        scales.add<true>(fragment, x, 16 * y, products);
      }
    }
  }
};
