// Softmax of rows that fit a block or a cluster, finished in registers and written once.
#pragma once
#include "gemm/softmax/exchange.cuh"
#include "gemm/softmax/logits.cuh"

struct Epilogue : Choose<(CLUSTER_N > 1), RowExchange, SoftmaxEpilogue> {
  INLINE bool apply(Values& logits, const Params& params, const Work& work, const Patch& patch) {
    complete_logits(logits, params, work, patch);
    const float alpha = deferred_alpha(work.group);
    RowPartial spans[Values::XS], rows[Values::XS];
#pragma unroll
    for (int i = 0; i < Values::XS; i++) rows[i] = spans[i] = reduce_row(logits, i, alpha);
    combine_across_cluster(*this, rows, alpha, patch.warp);
#pragma unroll
    for (int i = 0; i < Values::XS; i++) adjust_row(logits, i, adjustment(spans[i].maximum, rows[i], alpha));
    return true;
  }
};
