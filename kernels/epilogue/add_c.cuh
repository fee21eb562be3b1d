// Adds beta times C.
#pragma once
#include "fragment.cuh"

INLINE void add_c(Values& values, const Params& params, const Group& group, const Patch& patch) {
  const float beta = group.beta;
  if (beta == 0.0f) return;
  const PatchIndex index(patch, group.c);
  values.for_each([&](float& sum, int x, int y) {
    sum = fmaf(beta, load_float_if(patch.holds(x, y), params.c_type, params.c, index(x, y)), sum);
  });
}
