// Multiplies one stage of 16-bit operands with wgmma, which reads both from shared memory.
#pragma once
#include "gemm/multiply/wgmma_operands.cuh"

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;
  static constexpr int STAGES_IN_FLIGHT = 1;
  static constexpr bool OVERWRITES = true;

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < WGMMA_SLICES; slice++) {
      const u64 y = describe_slice<TileY>(stage + Y_OFFSET, 0, slice);
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) {
        const u64 x =
            describe_slice<TileX>(stage + X_OFFSET, block * X_BLOCK_STRIDE + warp / 4 * WGMMA_ROWS, slice);
        Wgmma<WIDTH>::template from_shared<TileX::TYPE, TileY::TYPE, !TileX::K_MAJOR, !TileY::K_MAJOR>(
            fragment.sums[block], x, y, add || slice > 0);
      }
    }
    wgmma_commit();
    meanwhile();
    wgmma_wait<STAGES_IN_FLIGHT>();
  }
};
