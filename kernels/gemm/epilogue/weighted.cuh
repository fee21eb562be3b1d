// Times the row factors of packed weights, then as any GEMM.
#pragma once
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/load/weight_scales.cuh"

struct Epilogue : PlainEpilogue {
  float factors[Values::XS];

  INLINE void prefetch(const Params& params, const Work& work, int warp) {
#pragma unroll
    for (int i = 0; i < Values::XS; i++) {
      const int x = Patch::first_x(warp) + lane_index() / 4 + Values::x_offset(i);
      // The rows after the last ragged end have no K, and no weights.
      const bool exists = work.group.k > 0 && x < work.columns();
      factors[i] = exists ? load_float(Type::F32, band_of(params, work, x), work.column_at(x) % BAND) : 1.0f;
    }
  }

  INLINE bool apply(Values& values, const Params& params, const Work& work, const Patch& patch) {
#pragma unroll
    for (int at = 0; at < Values::XS * Values::YS; at++)
      values.at(at / Values::YS, at % Values::YS) *= factors[at / Values::YS];
    add_c(values, params, work.group, patch);
    map_values(values, params, work, patch);
    return true;
  }
};
