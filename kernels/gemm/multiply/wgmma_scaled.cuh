// Multiplies one stage of 8-bit floats with wgmma, then scales the products and adds them in f32.
//
// The tensor cores keep few bits while they add fp8 products, so this also keeps long sums accurate.
// While one warpgroup scales, the other has the tensor cores.
#pragma once
#include "gemm/load/block_scales.cuh"
#include "gemm/multiply/wgmma_operands.cuh"

static_assert(ScaleTile::SPANS == 1 && X_BLOCKS == 1, "a stage is one span, and a warpgroup one block");

// The products take registers beside the sums, so wide tiles go in two pieces.
constexpr int WIDEST_PIECE = 384 - TILE_Y;

// A warpgroup leaves the tensor cores idle from its wait until its next wgmma, so whatever can be
// done before the wait is: reading scales, and finding the next stage.
struct Multiplier : PlainMultiplier {
  static constexpr bool FETCHES_AHEAD = !TRANSPOSED;

  const bool is_wide;
  u64 x_matrix, y_matrix;

  INLINE Multiplier(const Params& params, const Work& work, int warp)
      : PlainMultiplier(params, work, warp), is_wide(has_wide_blocks(params)) {}

  INLINE void fetch(u32 stage) {
    x_matrix = describe_slice<TileX>(stage + X_OFFSET, warp / 4 * WGMMA_ROWS, 0);
    y_matrix = describe_slice<TileY>(stage + Y_OFFSET, 0, 0);
  }

  template <int FIRST, int WIDTH, class Meanwhile>
  INLINE void multiply_piece(Fragment& fragment, u32 stage, Meanwhile meanwhile) {
    float products[WIDTH / 2];
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < WGMMA_SLICES; slice++) {
      const u64 x = advance_matrix(x_matrix, slice * WGMMA_DEPTH_BYTES);
      const u64 y = advance_matrix(y_matrix, slice * WGMMA_DEPTH_BYTES + FIRST * TileY::PANEL_WIDTH);
      Wgmma<WIDTH>::template from_shared<TileX::TYPE, TileY::TYPE>(products, x, y, slice > 0);
    }
    wgmma_commit();
    const FragmentScales scales(stage, 0, warp);
    float factors[divide_up(WIDTH, WIDE_BLOCK)][2];
    if constexpr (!TRANSPOSED) {
#pragma unroll
      for (int at = 0; at < 2 * WIDTH / WIDE_BLOCK; at++) {
        pin(factors[at / 2][at % 2] = scales.of_x(at % 2) * scales.of_y(FIRST + at / 2 * WIDE_BLOCK));
      }
    }
    meanwhile();
    wgmma_wait<0>();
#pragma unroll
    for (float& product : products) pin(product);

    if (!is_wide) {
#pragma unroll
      for (int y = 0; y < WIDTH; y += 16) scales.add<true>(fragment, 0, FIRST + y, products + y / 2);
    } else if constexpr (TRANSPOSED) {
#pragma unroll
      for (int y = 0; y < WIDTH; y += 16) scales.add<false>(fragment, 0, FIRST + y, products + y / 2);
    } else {
#pragma unroll
      for (int at = 0; at < WIDTH / 2; at++) {
        float& sum = fragment.sums[0][FIRST / 2 + at];
        sum = fmaf(products[at], factors[2 * at / WIDE_BLOCK][at / 2 % 2], sum);
      }
    }
  }

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
    constexpr int LAST_PIECE = WIDTH <= WIDEST_PIECE ? WIDTH : WIDTH / 32 * 16;
    if constexpr (LAST_PIECE < WIDTH) multiply_piece<0, WIDTH - LAST_PIECE>(fragment, stage, [] {});
    multiply_piece<WIDTH - LAST_PIECE, LAST_PIECE>(fragment, stage, meanwhile);
  }
};
