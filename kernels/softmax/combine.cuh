// Combines the partials of each row, a few lanes to a row.
#pragma once
#include "lanes.cuh"
#include "passes/tile_rows.cuh"
#include "softmax/partial.cuh"

constexpr int LANES_PER_ROW = 8;

// Calls `use(work, row, its partials, the whole row's partial)` in each of a row's lanes.
template <class Use> INLINE void for_each_combined_row(const Params& params, Use use) {
  for_each_tile(params, [&](const Work& work) {
    const RowShare share(params, work);
    const int rows = share.count(work);
    for (int first = 0; first < rows; first += PASS_THREADS / LANES_PER_ROW) {
      // Lanes without a row stay, with no spans, for the shuffles.
      const int nth = first + threadIdx.x / LANES_PER_ROW;
      const u32 spans = nth < rows ? spans_per_row(work.group) : 0, own = threadIdx.x % LANES_PER_ROW;
      RowPartial* partials = partials_of(params, work.group, work.tile.batch, share.row(work, nth));
      float maximum = negative_infinity(), sum = 0.0f;
#pragma unroll 8
      for (u32 at = own; at < spans; at += LANES_PER_ROW) maximum = fmaxf(maximum, partials[at].maximum);
      maximum = maximum_across<LANES_PER_ROW>(maximum);
#pragma unroll 8
      for (u32 at = own; at < spans; at += LANES_PER_ROW) sum += share_of(partials[at], maximum);
      sum = sum_across<LANES_PER_ROW>(sum);
      if (nth < rows) use(work, share.row(work, nth), partials, RowPartial{maximum, sum});
    }
  });
}

INLINE void combine_into_adjustments(const Params& params) {
  for_each_combined_row(params, [](const Work& work, u32, RowPartial* partials, RowPartial whole) {
#pragma unroll 4
    for (u32 at = threadIdx.x % LANES_PER_ROW; at < spans_per_row(work.group); at += LANES_PER_ROW) {
      partials[at].sum = adjustment(partials[at].maximum, whole);
    }
  });
}
