// Multiplies one stage of packed weights, decoded in registers, by 16-bit activations with mma.sync.
// Hopper uses it too for 16 rows or fewer, where wgmma takes as long as it would for 64.
#pragma once
#include "common/ptx/mma.cuh"
#include "gemm/load/weights.cuh"
#include "gemm/multiply/multiplier.cuh"

struct Multiplier : PlainMultiplier {
  WeightDecoder decoder;

  INLINE Multiplier(const Params& params, const Work& work, int warp)
      : PlainMultiplier(params, work, warp), decoder(params, work, warp) {}

  INLINE void fetch(u32 stage) { decoder.fetch(stage); }

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
    const u32 first_rows = stage + TileA::offset(lane_index() % 8, lane_index() / 8);
#pragma unroll
    for (int slice = 0; slice < WEIGHT_SLICES; slice += 2) {
      u32 weights[2][X_BLOCKS][4];
      decoder.decode(weights[0], slice), decoder.decode(weights[1], slice + 1);
#pragma unroll
      for (int y = 0; y < WIDTH; y += 8) {
        // Eight rows of A by both slices.
        u32 rows[4];
        load_matrices<false>(rows, TileA::past(first_rows, y, 2 * slice));
#pragma unroll
        for (int at = 0; at < 2 * X_BLOCKS; at++) {
          const int half = at / X_BLOCKS, block = at % X_BLOCKS;
          mma<INPUT>(&fragment.sums[block][y / 2], weights[half][block], rows[2 * half], rows[2 * half + 1]);
        }
      }
    }
    meanwhile();
  }
};
