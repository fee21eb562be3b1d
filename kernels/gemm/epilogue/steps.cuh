// The element-wise steps that follow C. A launch says which to take, so one kernel serves them all.
#pragma once
#include "common/activation.cuh"
#include "gemm/epilogue/add_c.cuh"

// Where each step's setting lies in `Params::steps`.
enum Step { BIAS_TYPE, ACTIVATION };
constexpr u32 ABSENT = ~0u;

INLINE void map_values(Values& values, const Params& params, const Work& work, const Patch& patch) {
  if (params.steps[BIAS_TYPE] != ABSENT && !params.is_tail(work.tile.group)) {
    add_matrix(values, patch, 1.0f, Type(params.steps[BIAS_TYPE]), params.extras[Role::Bias],
               work.group.extras[Role::Bias]);
  }
  if (params.steps[ACTIVATION] != ABSENT) {
    activate(Activation(params.steps[ACTIVATION]), 1.0f,
             [&](auto visit) { values.for_each([&](float& x, int, int) { visit(x); }); });
  }
}
