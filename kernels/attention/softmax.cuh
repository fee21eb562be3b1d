// From a warp's products with some keys to their weights, by a softmax that runs along each row.
#pragma once
#include "attention/fragment.cuh"
#include "attention/tile.cuh"
#include "common/lanes.cuh"
#include "common/ptx/exponential.cuh"

// The peak of no logits. Unlike minus infinity, it can be subtracted from itself.
constexpr float NO_PEAK = -3.4028234e38f;

// What a block sees of its tile's keys.
struct Sight {
  // Its own part of them, and those that every live row sees.
  Range keys, shared_by_all;

  // The parts start on a multiple of `alignment`.
  INLINE Sight(const Params& params, const Tile& tile, u32 alignment) {
    const Range by_first = tile.seen_by_first(), by_last = tile.seen_by_last();
    const u32 parts = params.tiling.parts, start = by_first.begin / alignment * alignment;
    const u32 share = divide_up(divide_up(by_last.end - start, parts), STEP) * STEP;
    keys.begin = min(start + blockIdx.x % parts * share, by_last.end);
    keys.end = min(keys.begin + share, by_last.end);
    shared_by_all = {by_last.begin, by_first.end};
  }
};

INLINE float capped(float logit, float cap) {
  const float decay = fast_exp(-2.0f * fabsf(logit / cap));
  return copysignf(cap * __fdividef(1.0f - decay, 1.0f + decay), logit);
}

// Of the warp's keys, which lie `offset` past the `first` of a step.
INLINE void make_logits(Logits& logits, const Params& params, const Tile& tile, const Sight& sight,
                        u32 first_row, u32 first, u32 offset) {
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    logits.along(row, [&](float& logit, int) {
      if (!DEFERS_SCALE) logit *= params.tiling.scale;
      if (HAS_SOFTCAP) logit = capped(logit, params.tiling.softcap);
    });
  }
  if (!HAS_MASK && first >= sight.shared_by_all.begin && first + STEP <= sight.shared_by_all.end) return;
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    const Seat seat = tile.seat(first_row + row_in_warp(row));
    const Range seen = tile.seen_by(seat);
    const char* mask = params.mask.at(seat.place, seat.head);
    logits.along(row, [&](float& logit, int column) {
      const u32 key = first + offset + column_in_warp(column);
      if (HAS_MASK)
        logit += load_float_if(seen.holds(key), params.mask.type, mask, tile.sequence.keys.begin + key);
      if (!seen.holds(key)) logit = negative_infinity();
    });
  }
}

// What the logits have yet to be multiplied by.
INLINE float deferred_scale(const Params& params) { return DEFERS_SCALE ? params.tiling.scale : 1.0f; }

// What a lane's rows have seen so far. Its totals are of its own columns' weights.
struct Running {
  float peaks[LANE_ROWS], totals[LANE_ROWS] = {};
  Sums sums = {};

  INLINE Running() {
#pragma unroll
    for (float& peak : peaks) peak = NO_PEAK;
  }

  // Turns more logits into their weights. Subtracting comes first, which keeps them right however large they
  // are.
  INLINE void weigh(Logits& logits, const Params& params) {
    const float unit = deferred_scale(params) * LOG2_E;
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      float peak = peaks[row];
      logits.along(row, [&](float logit, int) { peak = fmaxf(peak, logit); });
      peak = maximum_across(4, peak);
      factors[row] = power_of_two((peaks[row] - peak) * unit);
      peaks[row] = peak, totals[row] *= factors[row];
      logits.along(row,
                   [&](float& logit, int) { totals[row] += logit = power_of_two((logit - peak) * unit); });
    }
  }

  // Brings the sums to the peaks that `weigh` last found.
  INLINE void rescale() {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) sums.along(row, [&](float& sum, int) { sum *= factors[row]; });
  }

 private:
  float factors[LANE_ROWS];
};
