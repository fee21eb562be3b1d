// Multiplies one stage of packed weights by f32 activations on the ordinary cores.
//
// A lane decodes the same two of every eight k as it would for the tensor cores, and multiplies them by all
// the tile's rows. The four lanes that share an x then add up their sums.
#pragma once
#include "gemm/load/weights.cuh"
#include "gemm/multiply/multiplier.cuh"

struct Multiplier : PlainMultiplier {
  static constexpr int XS = Fragment::XS, RUNS_PER_SPAN = SCALE_SPAN / 8;

  struct Factors {
    float scale, offset;
    u32 subtrahend, high_bits;
  };

  const Params& params;
  const int rows;
  StagedWeights staged;

  INLINE Multiplier(const Params& params, const Work& work, int warp)
      : PlainMultiplier(params, work, warp), params(params), rows(work.rows()), staged(params, work, warp) {}

  INLINE void fetch(u32 stage) { staged.begin(stage), staged.fetch_codes(); }

  // A scale or an offset, times the block factor with this number.
  INLINE float read_float(int section, int factor, int span, int i) const {
    if (!has_block_factors(params)) return __uint_as_float(staged.entry<4>(section, span, i));
    const float of_block = __uint_as_float(staged.entry<4>(BandTile::FACTORS + factor * 4 * BAND, 0, i));
    return of_block * widen_half(Type::F16, staged.entry<2>(section, span, i));
  }

  INLINE Factors read_factors(int span, int i) const {
    const float offset = zeros_of(params) == Zeros::Offsets ? read_float(BandTile::ZEROS, 1, span, i) : 0.0f;
    return {read_float(BandTile::SCALES, 0, span, i), offset, staged.subtrahend(staged.zero(span, i)),
            align_high_bits(staged.high_bits(span, i))};
  }

  template <int ROWS> INLINE void multiply_rows(Fragment& fragment, u32 stage) const {
    const int pair = lane_index() % 4;
    float sums[XS][ROWS] = {};
    Factors factors[XS];
#pragma unroll
    for (int run = 0; run < TILE_K / 8; run++) {
      float weights[XS][2];
#pragma unroll
      for (int i = 0; i < XS; i++) {
        if (run % RUNS_PER_SPAN == 0) factors[i] = read_factors(run / RUNS_PER_SPAN, i);
        const auto [scale, offset, subtrahend, high_bits] = factors[i];
        const u32 values = staged.values(i, run, high_bits, subtrahend);
        weights[i][0] = fmaf(widen_half(VALUE_TYPE, values), scale, offset);
        weights[i][1] = fmaf(widen_half(VALUE_TYPE, values >> 16), scale, offset);
      }
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        const u32 first = stage + TileA::offset(row % 8, pair / 2) + pair % 2 * sizeof(float2);
        const float2 a =
            *static_cast<float2*>(__cvta_shared_to_generic(TileA::past(first, row / 8 * 8, 2 * run)));
#pragma unroll
        for (int i = 0; i < XS; i++)
          sums[i][row] = fmaf(a.y, weights[i][1], fmaf(a.x, weights[i][0], sums[i][row]));
      }
    }
#pragma unroll
    for (int at = 0; at < XS * ROWS; at++) {
      const int i = at / ROWS, row = at % ROWS;
      const float half = sums[i][row] + __shfl_xor_sync(WHOLE_WARP, sums[i][row], 1);
      const float total = half + __shfl_xor_sync(WHOLE_WARP, half, 2);
      if (row % 8 / 2 == pair) fragment.at(i, row / 8 * 2 + row % 2) += total;
    }
  }

  template <int WIDTH, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
    if (rows <= 2)
      multiply_rows<2>(fragment, stage);
    else
      multiply_rows<WIDTH>(fragment, stage);
    meanwhile();
  }
};
