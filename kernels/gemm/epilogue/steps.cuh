// The element-wise steps that follow C. A launch says which to take, so one kernel serves them all.
#pragma once
#include "common/activation.cuh"
#include "gemm/epilogue/bias.cuh"

INLINE void map_values(Values& values, const Params& params, const Work& work, const Patch& patch) {
  add_bias(values, params, work, patch);
  if (params.steps[ACTIVATION] != ABSENT) {
    activate(Activation(params.steps[ACTIVATION]), 1.0f,
             [&](auto visit) { values.for_each([&](float& x, int, int) { visit(x); }); });
  }
}
