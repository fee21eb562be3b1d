// The activations. All but ReLU multiply their argument by a gate between 0 and 1.
#pragma once
#include "gemm/fragment.cuh"

enum class Activation : u32 { Relu, Gelu, GeluTanh, Silu };

// Of a value below `x`, to within 2^-23, by formula 26.2.17 of Abramowitz and Stegun.
INLINE float normal_probability(float x) {
  const float t = __fdividef(1.0f, fmaf(0.2316419f, fabsf(x), 1.0f));
  const float series =
      t * (0.1274148f + t * (-0.14224837f + t * (0.7107069f + t * (-0.726576f + t * 0.5307027f))));
  const float tail = series * __expf(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

INLINE void activate(Values& values, Activation activation) {
  if (activation == Activation::Relu) {
    values.for_each([](float& x, int, int) { x = x < 0.0f ? 0.0f : x; });
  } else if (activation == Activation::Gelu) {
    values.for_each([](float& x, int, int) { x *= normal_probability(x); });
  } else {
    // Half of one plus tanh is the logistic function of twice the argument.
    const bool is_silu = activation == Activation::Silu;
    const float linear = is_silu ? 1.0f : 1.5957692f, cubic = is_silu ? 0.0f : 0.071354814f;
    values.for_each([&](float& x, int, int) {
      // Far from 0 the gate is settled, and 0 times an infinite square would be NaN.
      const float near = fminf(fabsf(x), 1e4f);
      x = __fdividef(x, 1.0f + __expf(-x * fmaf(cubic * near, near, linear)));
    });
  }
}
