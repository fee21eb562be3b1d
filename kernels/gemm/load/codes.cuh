// The decoders: each turns two codes of packed weights into two 16-bit floats, exactly.
//
// An integer placed in the low bits of a suitable float is that float plus the integer, so a pair takes one
// mask and one exact subtraction, which also removes the zero point.
#pragma once
#include "common/narrow.cuh"

// Beside f32 activations, values pass through a type that holds them all.
constexpr Type VALUE_TYPE = INPUT != Type::F32 ? INPUT : CODE_TYPE == Type::BF16 ? Type::BF16 : Type::F16;
constexpr bool HAS_LEVELS = LOW_LEVELS != 0;
constexpr u32 CODE_BITS = HAS_LEVELS ? 8 : LINE_BITS + HIGH_BITS, MIDDLE = 1 << (CODE_BITS - 1);
constexpr u32 SIGNS = 0x8000 * BOTH_HALVES;
// 1024 and 128, whose last place is 1.
constexpr u32 CODE_BASES = (VALUE_TYPE == Type::F16 ? 0x6400 : 0x4300) * BOTH_HALVES;
constexpr bool FITS_MANTISSA = CODE_BITS < 8 || VALUE_TYPE == Type::F16;

// Each half's low byte, less 128, as bf16. The byte's top bit chooses between -256 and -128.
INLINE u32 centre_bytes(u32 codes) {
  const u32 minus = mask_then_xor(codes, 0x80 * BOTH_HALVES, 0xC380 * BOTH_HALVES);
  return add_pairs<Type::BF16>(mask_then_or(codes, 0x7F * BOTH_HALVES, CODE_BASES), minus);
}

// What `decode_pair` takes for a zero point, given minus the base with the point in each half's low byte.
INLINE u32 subtrahend_of(u32 based_points) {
  return FITS_MANTISSA ? based_points : centre_bytes(based_points) ^ SIGNS;
}

// The levels, plus 128, of the four codes in a word's low half.
INLINE u32 look_up_levels(u32 codes) {
  auto among = [codes](u64 eight) {
    return __byte_perm(u32(eight) ^ 0x80808080, eight >> 32 ^ 0x80808080, codes);
  };
  return __byte_perm(among(LOW_LEVELS), among(HIGH_LEVELS), mask_then_or(codes >> 1, 0x4444, 0x3210));
}

// Turns a group's entry of high bits so that, in each half, those of the first code in a chunk's `word`
// follow the low ones.
INLINE u32 align_high_bits(u32 entry, int word = lane_index() % 4) {
  const u32 halves = SCALE_SPAN * HIGH_BITS == 16 ? __byte_perm(entry, 0, 0x4140) : entry;
  return __funnelshift_r(halves, halves, word * HIGH_BITS - LINE_BITS);
}

// The values, less their zero point, of the lane's pair in one `run` of eight inputs. `word` holds it.
template <Type TYPE = CODE_TYPE> INLINE u32 decode_pair(u32 word, int run, u32 high_bits, u32 subtrahend) {
  const int field = run % (16 / LINE_BITS);
  u32 codes = word >> field * LINE_BITS, bases = CODE_BASES;
  if constexpr (LINE_BITS == 16) {
    return word;
  } else if constexpr (TYPE != Type::S4) {
    return Narrow<TYPE>::template decode_finite_pair<VALUE_TYPE>(word, field * LINE_BITS);
  } else {
    if constexpr (HAS_LEVELS)
      codes = __byte_perm(look_up_levels(word), look_up_levels(word >> 16), 0x400 + field * 0x101);
    if constexpr (HIGH_BITS > 0) {
      const u32 turned = __funnelshift_r(high_bits, high_bits, run % (SCALE_SPAN / 8) * 4 * HIGH_BITS);
      bases = mask_then_or(turned, (((1 << HIGH_BITS) - 1) << LINE_BITS) * BOTH_HALVES, bases);
    }
    if constexpr (!FITS_MANTISSA)
      return TAKES_ZEROS ? add_pairs<VALUE_TYPE>(centre_bytes(codes), subtrahend) : centre_bytes(codes);
    constexpr u32 MASK = (1 << (CODE_BITS - HIGH_BITS)) - 1;
    return add_pairs<VALUE_TYPE>(mask_then_or(codes, MASK * BOTH_HALVES, bases), subtrahend);
  }
}
