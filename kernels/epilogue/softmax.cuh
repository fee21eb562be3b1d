// The softmax epilogue. It leaves exp(logit - the span's maximum) in D, so logits never pass
// through 16 bits, and each span's maximum and sum in the workspace for `passes/finalize.cuh`.
#pragma once
#include "epilogue/row_partials.cuh"
#include "epilogue/add_c.cuh"

INLINE void apply_epilogue(Fragment& fragment, const Params& params, const Work& work, const Patch& patch) {
  add_c(fragment, params, work.group, patch);
  if (work.columns() < TILE_N) {
    fragment.for_each([&](float& logit, int, int y) { logit = y < patch.ys_left ? logit : negative_infinity(); });
  }
#pragma unroll
  for (int i = 0; i < Fragment::XS; i++) {
    float maximum = negative_infinity(), sum = 0.0f;
#pragma unroll
    for (int j = 0; j < Fragment::YS; j++) maximum = fmaxf(maximum, fragment.at(i, j));
    maximum = maximum_across<4>(maximum);
#pragma unroll
    for (int j = 0; j < Fragment::YS; j++) sum += fragment.at(i, j) = exp_below(fragment.at(i, j), maximum);
    sum = sum_across<4>(sum);
    const int x = Fragment::x_offset(i);
    if (lane_index() % 4 == 0 && patch.holds(x, 0)) {
      partials_of(params, work.group, patch.batch, patch.row + x)[patch.column / WARP_Y] = {maximum, sum};
    }
  }
}
