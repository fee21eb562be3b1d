// The steps of a gated kernel: the bias, and then the gate, whose results take the gates' places.
#pragma once
#include "common/activation.cuh"
#include "gemm/epilogue/bias.cuh"

static_assert(GATE_RUN % 8 == 0 && (GATE_RUN == 8 || !TRANSPOSED), "a thread must hold the ups of its gates");

INLINE void map_values(Values& values, const Params& params, const Work& work, const Patch& patch) {
  add_bias(values, params, work, patch);
  const Gate gate = {Activation(params.steps[ACTIVATION]), __uint_as_float(params.steps[GATE_LIMIT])};
  const int ys = TRANSPOSED ? work.rows() : TILE_Y;
  gate.apply([&](auto visit) {
#pragma unroll
    for (int at = 0; at < Values::XS * Values::YS; at++) {
      const int i = at % Values::XS, j = at / Values::XS;
      // A flexible tile often has few of its rows.
      if (at > 0 && at % (16 * Values::XS) == 0 && Values::y_offset(j) >= ys) break;
      if (is_up(TRANSPOSED ? Values::x_offset(i) : Values::y_offset(j))) continue;
      visit(values.at(i, j), TRANSPOSED ? values.at(i + 1, j) : values.at(i, j + GATE_RUN / 4));
    }
  });
}
