// Multiplies one stage of 16-bit operands with wgmma, which reads both from shared memory.
#pragma once
#include "multiply/wgmma_operands.cuh"

struct Multiplier {
  static constexpr int STAGES_IN_FLIGHT = 1;

  template <int WIDTH> static INLINE void issue(Fragment& fragment, u32 stage, int warp, bool add) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < WGMMA_SLICES; slice++) {
      const u64 y = describe_slice<TileY>(stage + Y_OFFSET, 0, slice);
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) {
        const u64 x = describe_slice<TileX>(stage + X_OFFSET, block * X_BLOCK_STRIDE + warp / 4 * WGMMA_ROWS, slice);
        Wgmma<WIDTH>::template from_shared<INPUT, !TileX::K_MAJOR, !TileY::K_MAJOR>(fragment.sums[block], x, y,
                                                                                   add || slice > 0);
      }
    }
  }

  static INLINE void finish(Fragment&) {}
};
