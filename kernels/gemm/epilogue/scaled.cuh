// From integer sums to floats: times a scale for the row and one for the column, then as any GEMM.
#pragma once
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"

struct Epilogue : PlainEpilogue {
  INLINE bool apply(Values& values, const Params& params, const Work& work, const Patch& patch) {
    const Group& group = work.group;
    constexpr int X_SCALES = TRANSPOSED ? Role::ColumnScales : Role::RowScales;
    constexpr int Y_SCALES = TRANSPOSED ? Role::RowScales : Role::ColumnScales;
    // An empty sum is 0 whatever the scales hold, as in the rows after the last ragged end.
    const char* x_scales = group.k == 0 ? nullptr : params.extras[X_SCALES];
    const char* y_scales = group.k == 0 ? nullptr : params.extras[Y_SCALES];
    const PatchIndex x_index(patch, group.extras[X_SCALES]), y_index(patch, group.extras[Y_SCALES]);
    float x_scale[Values::XS];
#pragma unroll
    for (int i = 0; i < Values::XS; i++) {
      const int x = Values::x_offset(i);
      x_scale[i] = x_scales && patch.holds(x, 0) ? load_float(Type::F32, x_scales, x_index(x, 0)) : 1.0f;
    }
#pragma unroll
    for (int j = 0; j < Values::YS; j++) {
      const int y = Values::y_offset(j);
      const float y_scale =
          y_scales && patch.holds(0, y) ? load_float(Type::F32, y_scales, y_index(0, y)) : 1.0f;
#pragma unroll
      for (int i = 0; i < Values::XS; i++) values.at(i, j) *= x_scale[i] * y_scale;
    }
    add_c(values, params, group, patch);
    map_values(values, params, work, patch);
    return true;
  }
};
