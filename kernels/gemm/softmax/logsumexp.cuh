// The logarithm of each row's sum of exponentials. Tiles leave only partials, and the picked logit
// if they hold it; `combine_rows` writes the result.
#pragma once
#include "gemm/softmax/combine.cuh"
#include "gemm/softmax/logits.cuh"

INLINE u32 picked_column(const Params& params, const Group& group, u32 batch, u32 row) {
  return reinterpret_cast<const u32*>(
      params.extras[Role::PickedColumns])[group.extras[Role::PickedColumns].index(batch, row, 0)];
}

INLINE void store_picked_logits(Values& logits, const Params& params, const Group& group,
                                const Patch& patch) {
#pragma unroll
  for (int i = 0; i < Values::XS; i++) {
    if (!patch.holds(Values::x_offset(i), 0)) continue;
    const u32 row = patch.row + Values::x_offset(i),
              y = picked_column(params, group, patch.batch, row) - patch.column;
    // A thread holds the first two of every eight columns from its own.
    if (y >= u32(patch.ys_left) || y % 8 >= 2) continue;
    float picked = 0.0f;
#pragma unroll
    for (int j = 0; j < Values::YS; j++) picked = y == Values::y_offset(j) ? logits.at(i, j) : picked;
    store_element<OUTPUT>(params.d, group.d.index(patch.batch, row, 1), picked * deferred_alpha(group));
  }
}

struct Epilogue : SoftmaxEpilogue {
  INLINE bool apply(Values& logits, const Params& params, const Work& work, const Patch& patch) {
    complete_logits(logits, params, work, patch);
    if (params.extras[Role::PickedColumns]) store_picked_logits(logits, params, work.group, patch);
    reduce_rows_to_workspace(logits, params, work, patch);
    return false;
  }
};

extern "C" __global__ void __launch_bounds__(PASS_THREADS)
    combine_rows(const __grid_constant__ Params params) {
  for_each_combined_row(params, [&](const Work& work, u32 row, RowPartial*, RowPartial whole) {
    if (lane_index() % lanes_per_row(work.group) != 0) return;
    const Group& group = work.group;
    const float maximum = __fmul_rn(whole.maximum, deferred_alpha(group));
    store_element<OUTPUT>(params.d, group.d.index(work.tile.batch, row, 0), maximum + logf(whole.sum));
    if (params.extras[Role::PickedColumns] && picked_column(params, group, work.tile.batch, row) >= group.n) {
      store_element<OUTPUT>(params.d, group.d.index(work.tile.batch, row, 1), not_a_number());
    }
  });
}
