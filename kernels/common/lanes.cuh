// Reductions over each `lanes` neighbouring lanes of a warp, a power of two. Every one gets the result.
#pragma once
#include "common/element.cuh"

template <class Value, class Combine> INLINE Value across_lanes(int lanes, Value value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  return value;
}

template <class Value> INLINE Value maximum_across(int lanes, Value value) {
  return across_lanes(lanes, value, [](Value left, Value right) { return max(left, right); });
}

INLINE float sum_across(int lanes, float value) {
  return across_lanes(lanes, value, [](float left, float right) { return left + right; });
}

// Of four neighbouring lanes with four words each, lane i gets each one's word i.
INLINE void transpose_among_four(u32 (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool is_later = lane_index() & distance;
#pragma unroll
    for (int at = 0; at < 4; at++) {
      if (at & distance) continue;
      u32 &early = words[at], &late = words[at + distance];
      const u32 given = __shfl_xor_sync(WHOLE_WARP, is_later ? early : late, distance);
      early = is_later ? given : early, late = is_later ? late : given;
    }
  }
}

// The sum of a value over this lane and those before it.
INLINE u32 sum_up_to_lane(u32 value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = __shfl_up_sync(WHOLE_WARP, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

// All of a block must call this, once.
INLINE u32 sum_of_earlier_threads(u32 value) {
  __shared__ u32 of_warps[WARP];
  const u32 running = sum_up_to_lane(value), warp = threadIdx.x / WARP;
  if (lane_index() == WARP - 1) of_warps[warp] = running;
  __syncthreads();
  return __reduce_add_sync(WHOLE_WARP, lane_index() < warp ? of_warps[lane_index()] : 0) + running - value;
}
