// The hardware's exponential, which flushes what would be subnormal to 0.
#pragma once
#include "common/element.cuh"

constexpr float LOG2_E = 1.4426950408889634f;

INLINE float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

INLINE float fast_exp(float exponent) { return power_of_two(exponent * LOG2_E); }
