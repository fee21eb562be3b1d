// Words that order as floats do, with the two zeros equal.
#pragma once
#include "common/element.cuh"

constexpr u32 SIGN = 0x80000000;

INLINE u32 key_of(float value, u32 key_of_nan) {
  const u32 bits = bits_of(value);
  return value != value ? key_of_nan : bits > SIGN ? ~bits : bits | SIGN;
}
