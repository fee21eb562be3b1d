// Adds a multiple of a matrix of D's shape, such as beta times C.
#pragma once
#include "gemm/fragment.cuh"

INLINE void add_matrix(Values& values, const Patch& patch, float factor, Type type, const char* start,
                       const Placement& placement) {
  const PatchIndex index(patch, placement);
  // Without a branch around each run, the compiler starts every load at once and runs out of registers.
  constexpr int LOADS = Values::YS < 16 ? Values::YS : Values::YS % 16 == 0 ? 16 : 8;
  static_assert(Values::YS % LOADS == 0);
#pragma unroll
  for (int first = 0; first < Values::XS * Values::YS; first += LOADS) {
    const int i = first / Values::YS, x = Values::x_offset(i);
    if (!patch.holds(x, Values::y_offset(first % Values::YS))) continue;
#pragma unroll
    for (int j = first % Values::YS; j < first % Values::YS + LOADS; j++) {
      const int y = Values::y_offset(j);
      const float term = load_float_if(y < patch.ys_left, type, start, index(x, y));
      values.at(i, j) = fmaf(factor, term, values.at(i, j));
    }
  }
}

INLINE void add_c(Values& values, const Params& params, const Group& group, const Patch& patch) {
  if (group.beta != 0.0f) add_matrix(values, patch, group.beta, params.c_type, params.c, group.c);
}
