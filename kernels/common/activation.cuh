// The activations, and the gates that are made of them. All but ReLU multiply their argument by a factor
// between 0 and 1.
#pragma once
#include "common/element.cuh"

enum class Activation : u32 { Relu, Gelu, GeluTanh, Silu };

// Of a value below `x`, to within 2^-23, by formula 26.2.17 of Abramowitz and Stegun.
INLINE float normal_probability(float x) {
  const float t = __fdividef(1.0f, fmaf(0.2316419f, fabsf(x), 1.0f));
  const float series =
      t * (0.1274148f + t * (-0.14224837f + t * (0.7107069f + t * (-0.726576f + t * 0.5307027f))));
  const float tail = series * __expf(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

// `for_each(visit)` calls `visit(x)` on each value. So the function is chosen once for all of them.
template <class ForEach> INLINE void activate(Activation activation, float slope, ForEach for_each) {
  if (activation == Activation::Relu) {
    for_each([](float& x) { x = x < 0.0f ? 0.0f : x; });
  } else if (activation == Activation::Gelu) {
    for_each([](float& x) { x *= normal_probability(x); });
  } else {
    // Half of one plus tanh is the logistic function of twice the argument.
    const bool is_silu = activation == Activation::Silu;
    const float linear = is_silu ? slope : 1.5957692f, cubic = is_silu ? 0.0f : 0.071354814f;
    for_each([&](float& x) {
      // Far from 0 the factor is settled, and 0 times an infinite square would be NaN.
      const float near = fminf(fabsf(x), 1e4f);
      x = __fdividef(x, 1.0f + __expf(-x * fmaf(cubic * near, near, linear)));
    });
  }
}

struct Gate {
  static constexpr float CLAMPED_SLOPE = 1.702f;
  Activation activation;
  // 0 unless it is clamped.
  float limit;

  // `for_each(visit)` calls `visit(gate, up)` on each pair. The results replace the gates.
  template <class ForEach> INLINE void apply(ForEach for_each) const {
    if (limit != 0.0f) {
      // Comparisons keep a NaN, as `fminf` would not.
      for_each([&](float& gate, float& up) {
        gate = gate > limit ? limit : gate;
        up = (fabsf(up) > limit ? copysignf(limit, up) : up) + 1.0f;
      });
    }
    activate(activation, limit != 0.0f ? CLAMPED_SLOPE : 1.0f,
             [&](auto visit) { for_each([&](float& gate, float&) { visit(gate); }); });
    for_each([](float& gate, float& up) { gate *= up; });
  }
};
