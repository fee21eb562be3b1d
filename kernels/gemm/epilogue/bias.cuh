// The first of the steps that follow C, and where the settings of all lie.
#pragma once
#include "gemm/epilogue/add_c.cuh"

// Indices of `Params::steps`.
enum Step { BIAS_TYPE, ACTIVATION, GATE_LIMIT };
constexpr u32 ABSENT = ~0u;

INLINE void add_bias(Values& values, const Params& params, const Work& work, const Patch& patch) {
  if (params.steps[BIAS_TYPE] == ABSENT || params.is_tail(work.tile.group)) return;
  add_matrix(values, patch, 1.0f, Type(params.steps[BIAS_TYPE]), params.extras[Role::Bias],
             work.group.extras[Role::Bias]);
}
