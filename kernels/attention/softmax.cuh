// From a warp's products with some keys to their weights, by a softmax that runs along each row.
#pragma once
#include "attention/part.cuh"
#include "common/lanes.cuh"
#include "common/ptx/exponential.cuh"

// The peak of no logits. Unlike minus infinity, it can be subtracted from itself.
constexpr float NO_PEAK = -3.4028234e38f;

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
  static_assert(Logits::COLUMNS <= 32, "a word has a bit for each");
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    // Unless the task is causal, all rows see the same keys. What a row that is not live sees is never
    // stored.
    Range seen = sight.shared_by_all;
    const char* mask = nullptr;
    if (HAS_MASK || params.tiling.window > 0) {
      const Seat seat = tile.seat(first_row + row_in_warp(row));
      seen = tile.seen_by(seat), mask = params.mask.at(seat.place, seat.head);
    }
    const u32 own = first + offset;
    auto before = [&](u32 key) { return columns_before(min(max(key, own) - own, WARP_KEYS)); };
    const u32 columns = before(seen.end) & ~before(seen.begin);
    logits.along(row, [&](float& logit, int column) {
      const bool is_seen = columns >> column & 1;
      const u32 key = tile.sequence.keys.begin + own + column_in_warp(column);
      if (HAS_MASK) logit += load_float_if(is_seen, params.mask.type, mask, key);
      if (!is_seen) logit = negative_infinity();
    });
  }
}

// What the logits have yet to be multiplied by.
INLINE float deferred_scale(const Params& params) { return DEFERS_SCALE ? params.tiling.scale : 1.0f; }

// Up to this exponent, rounding a scaled peak costs far less than rounding the weights to 16 bits does.
constexpr float MODEST_PEAK = INPUT == Type::F32 ? 0.0f : 256.0f;

// What a lane's rows have seen so far. Its totals are of its own columns' weights.
struct Tally {
  float peaks[LANE_ROWS], totals[LANE_ROWS] = {};

  INLINE Tally() {
#pragma unroll
    for (float& peak : peaks) peak = NO_PEAK;
  }

  // Turns more logits into their weights.
  INLINE void weigh(Logits& logits, const Params& params) {
    const float unit = deferred_scale(params) * LOG2_E;
    float offsets[LANE_ROWS];
    bool are_modest = true;
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      float peak = peaks[row];
      logits.along(row, [&](float logit, int) { peak = fmaxf(peak, logit); });
      peak = maximum_across(4, peak);
      factors[row] = power_of_two((peaks[row] - peak) * unit);
      peaks[row] = peak, totals[row] *= factors[row], offsets[row] = peak * unit;
      are_modest &= fabsf(offsets[row]) < MODEST_PEAK;
    }
    // Subtracting first takes one more operation, and keeps weights right however large their logits are. A
    // row's bits must not depend on its neighbours', which may be padding.
    if (!__all_sync(WHOLE_WARP, are_modest)) {
#pragma unroll
      for (int row = 0; row < LANE_ROWS; row++) {
        const bool is_modest = fabsf(offsets[row]) < MODEST_PEAK;
        const float subtracted = is_modest ? 0.0f : peaks[row];
        offsets[row] = is_modest ? offsets[row] : 0.0f;
        logits.along(row, [&](float& logit, int) { logit -= subtracted; });
      }
    }
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      logits.along(row, [&](float& logit, int) {
        totals[row] += logit = power_of_two(fmaf(logit, unit, -offsets[row]));
      });
    }
  }

  // Brings the sums to the peaks that `weigh` last found.
  INLINE void rescale(Sums& sums) const {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) sums.along(row, [&](float& sum, int) { sum *= factors[row]; });
  }

 private:
  float factors[LANE_ROWS];
};
