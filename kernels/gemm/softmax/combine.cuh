// Combines the partials of each row. A warp takes a tile's share of the rows, a few lanes to a row.
#pragma once
#include "gemm/passes/tile_rows.cuh"
#include "gemm/softmax/partial.cuh"

// A power of two that leaves each lane a few spans.
INLINE int lanes_per_row(const Group& group) {
  return min(1 << (31 - __clz(spans_per_row(group) / 2 | 1)), WARP);
}

// Calls `use(work, row, its partials, the whole row's partial)` in each of a row's lanes.
template <class Use> INLINE void for_each_combined_row(const Params& params, Use use) {
  for_each_tile<WARP>(params, [&](const Work& work) {
    const LineShare share = LineShare::of_rows(work);
    const int rows = share.count, lanes = lanes_per_row(work.group);
    for (int first = 0; first < rows; first += WARP / lanes) {
      // Lanes without a row stay, with no spans, for the shuffles.
      const int nth = first + lane_index() / lanes;
      RowPartial* partials = partials_of(params, work.group, work.tile.batch, share.line(nth));
      const u32 spans = nth < rows ? spans_per_row(work.group) : 0;
      const RowPartial whole =
          combine_spans(spans, lanes, deferred_alpha(work.group), [&](u32 at) { return partials[at]; });
      if (nth < rows) use(work, share.line(nth), partials, whole);
    }
  });
}

INLINE void combine_into_adjustments(const Params& params) {
  for_each_combined_row(params, [](const Work& work, u32, RowPartial* partials, RowPartial whole) {
    const int lanes = lanes_per_row(work.group);
#pragma unroll 4
    for (u32 at = lane_index() % lanes; at < spans_per_row(work.group); at += lanes) {
      partials[at].sum = adjustment(partials[at].maximum, whole, deferred_alpha(work.group));
    }
  });
}
