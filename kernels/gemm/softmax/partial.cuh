// The arithmetic of softmax in pieces. A span is the part of a row that one tile holds. Its logits
// are first taken relative to the span's maximum, and later adjusted to the whole row.
//
// With LOGARITHM the same steps give log-softmax: a difference, then an addition.
#pragma once
#include "common/lanes.cuh"
#include "common/ptx/exponential.cuh"
#include "gemm/params.cuh"

struct alignas(8) RowPartial {
  float maximum;
  // The sum of exp(logit - maximum), until `combine_rows` replaces it with the span's adjustment.
  float sum;
};

// The exponential multiplies anyway, so it takes on an alpha that keeps the logits' order, if no C is added.
// The logits and their maxima then lack that factor.
INLINE float deferred_alpha(const Group& group) {
  const bool is_ordinary = group.alpha > 1e-20f && group.alpha < 1e20f;
  return !LOGARITHM && group.beta == 0.0f && is_ordinary ? group.alpha : 1.0f;
}

// Subtracting before anything else keeps the result accurate however large the logits are. A span
// that is wholly masked stays -inf, and does not become the NaN of -inf minus -inf.
INLINE float below(float logit, float maximum) {
  return logit - (maximum == negative_infinity() ? 0.0f : maximum);
}

INLINE float exp_below(float logit, float maximum, float alpha) {
  return power_of_two(below(logit, maximum) * (alpha * LOG2_E));
}

// The partial of a whole row, from `span(0)` to `span(count - 1)`. `lanes` neighbours share the work.
template <class Span> INLINE RowPartial combine_spans(u32 count, int lanes, float alpha, Span span) {
  const u32 own = lane_index() & (lanes - 1);
  float maximum = negative_infinity(), sum = 0.0f;
#pragma unroll 4
  for (u32 first = 0; first < count; first += lanes)
    maximum = fmaxf(maximum, span(min(first + own, count - 1)).maximum);
  maximum = maximum_across(lanes, maximum);
#pragma unroll 4
  for (u32 first = 0; first < count; first += lanes) {
    const RowPartial part = span(min(first + own, count - 1));
    const float share = part.sum * exp_below(part.maximum, maximum, alpha);
    sum += first + own < count ? share : 0.0f;
  }
  return {maximum, sum_across(lanes, sum)};
}

INLINE float adjustment(float span_maximum, RowPartial row, float alpha) {
  // A sum is between 1 and the row's length, so the division needs no care for range.
  const float by = LOGARITHM ? below(span_maximum, row.maximum) - logf(row.sum)
                             : __fdividef(exp_below(span_maximum, row.maximum, alpha), row.sum);
  return row.sum == 0.0f ? 0.0f : by;
}

INLINE float adjusted(float value, float adjustment) {
  return LOGARITHM ? value + adjustment : value * adjustment;
}

INLINE u32 spans_per_row(const Group& group) { return divide_up(group.n, TILE_N); }

INLINE RowPartial* partials_of(const Params& params, const Group& group, u32 batch, u32 row) {
  return reinterpret_cast<RowPartial*>(params.workspace + group.scratch) +
         (u64(batch) * group.m + row) * spans_per_row(group);
}
