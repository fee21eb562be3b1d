// From a warp's products with some keys to their weights, by a softmax that runs along each row.
#pragma once
#include "attention/fragment.cuh"
#include "attention/tile.cuh"
#include "common/lanes.cuh"

// The peak of no logits. Unlike minus infinity, it can be subtracted from itself.
constexpr float NO_PEAK = -3.4028234e38f;

INLINE float weight_of(float logit, float peak) { return __expf(logit - peak); }

INLINE float capped(float logit, float cap) {
  const float decay = __expf(-2.0f * fabsf(logit / cap));
  return copysignf(cap * __fdividef(1.0f - decay, 1.0f + decay), logit);
}

// `are_all_seen` promises that every live row sees every one of the keys.
INLINE void make_logits(Logits& logits, const Params& params, const Tile& tile, u32 first_row, Range keys,
                        bool are_all_seen) {
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    logits.along(row, [&](float& logit, int) {
      logit *= params.tiling.scale;
      if (HAS_SOFTCAP) logit = capped(logit, params.tiling.softcap);
    });
  }
  if (are_all_seen && !HAS_MASK) return;
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    const Seat seat = tile.seat(first_row + row_in_warp(row));
    const Range seen = tile.seen_by(seat);
    const char* mask = params.mask.at(seat.place, seat.head);
    logits.along(row, [&](float& logit, int column) {
      const u32 key = keys.begin + column_in_warp(column);
      const bool is_seen = seen.holds(key) && key < keys.end;
      if (HAS_MASK) logit += load_float_if(is_seen, params.mask.type, mask, tile.sequence.keys.begin + key);
      if (!is_seen) logit = negative_infinity();
    });
  }
}

// What a lane's rows have seen so far. Its totals are of its own columns' weights.
struct Running {
  float peaks[LANE_ROWS], totals[LANE_ROWS] = {};
  Sums sums = {};

  INLINE Running() {
#pragma unroll
    for (float& peak : peaks) peak = NO_PEAK;
  }

  // Turns more logits into their weights.
  INLINE void take(Logits& logits) {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      float peak = peaks[row];
      logits.along(row, [&](float logit, int) { peak = fmaxf(peak, logit); });
      peak = maximum_across(4, peak);
      const float factor = weight_of(peaks[row], peak);
      peaks[row] = peak, totals[row] *= factor;
      sums.along(row, [&](float& sum, int) { sum *= factor; });
      logits.along(row, [&](float& logit, int) { totals[row] += logit = weight_of(logit, peak); });
    }
  }
};
