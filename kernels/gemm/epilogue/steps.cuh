// The element-wise steps that follow C. A launch says which to take, so one kernel serves them all.
#pragma once
#include "gemm/epilogue/activate.cuh"

// Where each step's setting lies in `Params::steps`.
enum Step { ACTIVATION };
constexpr u32 ABSENT = ~0u;

INLINE void map_values(Values& values, const Params& params, const Work& work, const Patch& patch) {
  if (params.steps[ACTIVATION] != ABSENT) activate(values, Activation(params.steps[ACTIVATION]));
}
