// What every softmax epilogue does with a fragment: complete the logits, and reduce its rows.
#pragma once
#include "common/lanes.cuh"
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/softmax/partial.cuh"

static_assert(!TRANSPOSED && WARPS_Y == 1, "a tile's row must lie within four lanes");

struct SoftmaxEpilogue : PlainEpilogue {
  static INLINE bool takes_on_alpha(const Group& group) { return deferred_alpha(group) == group.alpha; }
};

// Adds C, and sets what lies past D's edge or the causal diagonal to -inf.
INLINE void complete_logits(Values& logits, const Params& params, const Work& work, const Patch& patch) {
  const Group& group = work.group;
  add_c(logits, params, group, patch);
  auto visible_from = [&](u32 row, u32 column) { return i64(row) + group.n - group.m + 1 - column; };
  const bool meets_diagonal =
      params.order.causal && visible_from(work.first_row(), work.first_column()) < TILE_N;
  if (work.columns() == TILE_N && !meets_diagonal) return;
  const int visible = meets_diagonal ? max(visible_from(patch.row, patch.column), i64(-TILE_M)) : TILE_N;
  logits.for_each([&](float& logit, int x, int y) {
    logit = y < min(patch.ys_left, visible + x) ? logit : negative_infinity();
  });
}

// Turns the thread's i-th row into its differences from `maximum` with LOGARITHM, and else into their powers.
INLINE void make_relative(Values& logits, int i, float maximum, float alpha) {
  // One multiply-add can scale and subtract, at the price of rounding the scaled maximum. Up to here, 16 bits
  // cannot show that.
  constexpr float LARGEST_FUSED = 128.0f;
  constexpr bool MAY_FUSE = !LOGARITHM && bits(OUTPUT) == 16;
  const float scale = alpha * LOG2_E;
  const bool fuses = MAY_FUSE && fabsf(maximum * scale) < LARGEST_FUSED;
  if (!MAY_FUSE || __any_sync(WHOLE_WARP, !fuses)) {
#pragma unroll
    for (int j = 0; j < Values::YS; j++) logits.at(i, j) = below(logits.at(i, j), fuses ? 0.0f : maximum);
  }
  if constexpr (!LOGARITHM) {
    const float offset = fuses ? -maximum * scale : 0.0f;
#pragma unroll
    for (int j = 0; j < Values::YS; j++) logits.at(i, j) = power_of_two(fmaf(logits.at(i, j), scale, offset));
  }
}

// Reduces the thread's i-th row over the tile, and leaves its logits relative to their maximum.
INLINE RowPartial reduce_row(Values& logits, int i, float alpha) {
  // Independent chains hide the latency of each step.
  constexpr int CHAINS = 4;
  float maxima[CHAINS], sums[CHAINS];
#pragma unroll
  for (int j = 0; j < Values::YS; j++)
    maxima[j % CHAINS] = j < CHAINS ? logits.at(i, j) : fmaxf(maxima[j % CHAINS], logits.at(i, j));
  const float maximum = maximum_across(4, fmaxf(fmaxf(maxima[0], maxima[1]), fmaxf(maxima[2], maxima[3])));
  make_relative(logits, i, maximum, alpha);
#pragma unroll
  for (int j = 0; j < Values::YS; j++) {
    const float power = LOGARITHM ? fast_exp(logits.at(i, j)) : logits.at(i, j);
    sums[j % CHAINS] = j < CHAINS ? power : sums[j % CHAINS] + power;
  }
  return {maximum, sum_across(4, (sums[0] + sums[1]) + (sums[2] + sums[3]))};
}

INLINE void adjust_row(Values& logits, int i, float by) {
#pragma unroll
  for (int j = 0; j < Values::YS; j++) logits.at(i, j) = adjusted(logits.at(i, j), by);
}

// The workspace's entry for this tile and the thread's i-th row, or null outside D.
INLINE RowPartial* own_partial(const Params& params, const Work& work, const Patch& patch, int i) {
  const int x = Values::x_offset(i);
  if (x >= patch.xs_left || work.columns() <= 0) return nullptr;
  return partials_of(params, work.group, patch.batch, patch.row + x) + work.tile.column;
}

INLINE void reduce_rows_to_workspace(Values& logits, const Params& params, const Work& work,
                                     const Patch& patch) {
#pragma unroll
  for (int i = 0; i < Values::XS; i++) {
    const RowPartial span = reduce_row(logits, i, deferred_alpha(work.group));
    RowPartial* partial = own_partial(params, work, patch, i);
    if (partial && lane_index() % 4 == 0) *partial = span;
  }
}
