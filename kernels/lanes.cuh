// Reductions over each `LANES` neighbouring lanes of a warp. Every one of them gets the result.
#pragma once
#include "element.cuh"

template <int LANES, class Value, class Combine> INLINE Value across_lanes(Value value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  return value;
}

template <int LANES, class Value> INLINE Value maximum_across(Value value) {
  return across_lanes<LANES>(value, [](Value left, Value right) { return max(left, right); });
}

template <int LANES> INLINE float sum_across(float value) {
  return across_lanes<LANES>(value, [](float left, float right) { return left + right; });
}
