// What softmax keeps of each span of a row between passes. A span is the columns of one warp.
#pragma once
#include "fragment.cuh"

static_assert(!TRANSPOSED, "a row must lie within four lanes");

struct alignas(8) RowPartial {
  float maximum;
  // The sum of exp(logit - maximum), until `combine_rows` replaces it with the span's final factor.
  float sum;
};

INLINE u32 spans_per_row(const Group& group) { return divide_up(group.n, WARP_Y); }

INLINE RowPartial* partials_of(const Params& params, const Group& group, u32 batch, u32 row) {
  return reinterpret_cast<RowPartial*>(params.workspace + group.scratch) + (u64(batch) * group.m + row) * spans_per_row(group);
}

// exp(logit - maximum). Subtracting first keeps it accurate however large the logits are, and a
// span that is wholly masked gives zeros and not the NaN of -inf minus -inf.
INLINE float exp_below(float logit, float maximum) {
  constexpr float LOG2_E = 1.4426950408889634f;
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"((logit - (maximum == negative_infinity() ? 0.0f : maximum)) * LOG2_E));
  return power;
}

// Combines a value over each `LANES` neighbouring lanes.
template <int LANES, class Combine> INLINE float across_lanes(float value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}

template <int LANES> INLINE float maximum_across(float value) {
  return across_lanes<LANES>(value, [](float left, float right) { return fmaxf(left, right); });
}

template <int LANES> INLINE float sum_across(float value) {
  return across_lanes<LANES>(value, [](float left, float right) { return left + right; });
}
