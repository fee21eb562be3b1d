// The OCP's floats of 8 bits and fewer.
//
// A code's exponent and mantissa, moved to their places in a wider float, are its value times a
// fixed power of two, subnormals included. Both directions rest on that.
#pragma once
#include "common/ptx/pairs.cuh"

template <Type TYPE> struct Narrow {
  static constexpr int BITS = bits(TYPE);
  static constexpr int MANTISSA = TYPE == Type::E2M1 ? 1 : TYPE == Type::E4M3 || TYPE == Type::E2M3 ? 3 : 2;
  static constexpr int BIAS = (1 << (BITS - MANTISSA - 2)) - 1;
  static constexpr u32 SIGN = 1 << (BITS - 1);
  // Only the 8-bit types have codes above this, for infinity and NaN.
  static constexpr u32 LARGEST_CODE = TYPE == Type::E4M3 ? 0x7E : TYPE == Type::E5M2 ? 0x7B : SIGN - 1;
  static constexpr float LARGEST = (1.0f + float(LARGEST_CODE % (1 << MANTISSA)) / (1 << MANTISSA)) *
                                   (1 << ((LARGEST_CODE >> MANTISSA) - BIAS));

  // Two codes, each from bit `first` on in a half of `codes` whatever lies around, as two 16-bit floats.
  template <Type WIDE> static INLINE u32 decode_finite_pair(u32 codes, int first = 0) {
    constexpr int WIDE_MANTISSA = WIDE == Type::F16 ? 10 : 7, WIDE_BIAS = WIDE == Type::F16 ? 15 : 127;
    constexpr u32 BOTH = BOTH_HALVES, SIZES = (SIGN - 1) * BOTH, WIDE_SIGNS = 0x8000 * BOTH;
    constexpr int SHIFT = WIDE_MANTISSA - MANTISSA;
    const u32 sizes =
        (SHIFT >= first ? codes << (SHIFT - first) : codes >> (first - SHIFT)) & (SIZES << SHIFT);
    const u32 moved = mask_then_or(codes << (16 - BITS - first), WIDE_SIGNS, sizes);
    return fma_pairs<WIDE>(moved, ((2 * WIDE_BIAS - BIAS) << WIDE_MANTISSA) * BOTH, WIDE_SIGNS);
  }

  // The same for codes that may be infinite or NaN.
  template <Type WIDE> static INLINE u32 decode_pair(u32 codes) {
    constexpr u32 BOTH = BOTH_HALVES, SIZES = (SIGN - 1) * BOTH,
                  EXPONENT = WIDE == Type::F16 ? 0x7C00 : 0x7F80;
    const u32 pair = decode_finite_pair<WIDE>(codes);
    if constexpr (BITS < 8) return pair;
    const u32 are_special = (((codes & SIZES) + (SIGN - 1 - LARGEST_CODE) * BOTH) >> (BITS - 1)) & BOTH;
    return pair | are_special * EXPONENT;
  }

  static INLINE float decode(u32 code) { return widen_half(Type::BF16, decode_pair<Type::BF16>(code)); }

  // To nearest, ties to even, saturating. A type with no NaN takes that for its largest value.
  static INLINE u32 encode(float value) {
    constexpr u32 LEAST_NORMAL = (128 - BIAS) << 23;
    const float size = fminf(fabsf(value), LARGEST);
    // Adding a number whose last place is the code's does the rounding.
    const float rounder =
        __uint_as_float(max(bits_of(size) & 0x7F800000, LEAST_NORMAL) + ((23 - MANTISSA) << 23));
    const float moved = (size + rounder - rounder) * __uint_as_float(BIAS << 23);
    const u32 code = (bits_of(moved) >> (23 - MANTISSA)) | (bits_of(value) >> 31) * SIGN;
    return value == value ? code : SIGN - 1;
  }

  // Two codes of 8 bits, `low` in the low byte. From Ada on, that is one instruction.
  static INLINE u16 encode_two(float low, float high) {
    static_assert(BITS == 8, "a code must fill its byte");
#if __CUDA_ARCH__ >= 890
    u16 codes;
    if constexpr (TYPE == Type::E4M3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    }
    return codes;
#else
    return encode(low) | encode(high) << 8;
#endif
  }

  // Codes number `2 * pair` and the next, of packed words.
  template <Type WIDE> static INLINE u32 decode_packed(const u32 (&words)[4], int pair) {
    const int first = 2 * BITS * pair;
    const u32 both = __funnelshift_r(words[first / 32], words[min(first / 32 + 1, 3)], first % 32);
    return decode_pair<WIDE>(__byte_perm(both, both >> BITS, 0x4400));
  }
};

constexpr u32 UE8M0_NAN = 0xFF;

INLINE float decode_ue8m0(u32 code) {
  return code == UE8M0_NAN ? not_a_number() : code == 0 ? 0x1p-127f : __uint_as_float(code << 23);
}

// Rounds a size up.
INLINE u32 encode_ue8m0(float size) {
  if (size != size) return UE8M0_NAN;
  return size <= 0x1p-127f ? 0 : min((bits_of(size) + 0x7FFFFF) >> 23, UE8M0_NAN - 1);
}
