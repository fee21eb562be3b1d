// Softmax that multiplies twice and writes once, which pays when K is short. The first product
// leaves only partials, `combine_rows` turns them into adjustments, and the second writes D.
#pragma once
#include "gemm/softmax/combine.cuh"
#include "gemm/softmax/logits.cuh"

struct Epilogue : SoftmaxEpilogue {
  RowPartial spans[Values::XS];

  INLINE void prefetch(const Params& params, const Work& work, int warp) {
    const Patch patch(work, warp);
#pragma unroll
    for (int i = 0; i < Values::XS; i++) {
      const RowPartial* partial = own_partial(params, work, patch, i);
      spans[i] = partial && params.is_last_pass ? *partial : RowPartial{};
    }
  }

  INLINE bool apply(Values& logits, const Params& params, const Work& work, const Patch& patch) {
    complete_logits(logits, params, work, patch);
    if (!params.is_last_pass) {
      reduce_rows_to_workspace(logits, params, work, patch);
      return false;
    }
#pragma unroll
    for (int i = 0; i < Values::XS; i++) {
      make_relative(logits, i, spans[i].maximum, deferred_alpha(work.group));
      adjust_row(logits, i, spans[i].sum);
    }
    return true;
  }
};

extern "C" __global__ void __launch_bounds__(PASS_THREADS)
    combine_rows(const __grid_constant__ Params params) {
  combine_into_adjustments(params);
}
