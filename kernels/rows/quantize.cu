// Quantises floats to s4 or fp8, a team to each span that shares a scale: one sweep for the largest
// magnitude, and another for the codes.
#include "common/narrow.cuh"
#include "rows/sweeps.cuh"

struct Quantize {
  Spans spans;
  Rows input, codes, scales;
};

constexpr float LARGEST_S4 = 7.0f;

INLINE float maximum_or_nan(float left, float right) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(left), "f"(right));
  return larger;
}

// Divides many values by one scale, rounding as `/` does: a product with the reciprocal, which its
// exact remainder then corrects.
struct Divider {
  static constexpr float BOOST = 0x1p64f;
  // Its reciprocal might overflow and its remainders underflow, so it is boosted with its values. It may
  // also be so coarsely rounded that they pass the largest code.
  const bool is_tiny;
  const float scale, reciprocal;

  INLINE Divider(float by)
      : is_tiny(by < 1.0f / BOOST), scale(is_tiny ? by * BOOST : by), reciprocal(__frcp_rn(scale)) {}

  INLINE void divide(Piece& piece, float largest_code) const {
    if (is_tiny) {
      const float limit = largest_code * scale;
#pragma unroll
      for (int at = 0; at < PIECE; at++) piece.set(at, fminf(fmaxf(piece[at] * BOOST, -limit), limit));
    }
#pragma unroll
    for (int at = 0; at < PIECE; at++) {
      const float estimate = __fmul_rn(piece[at], reciprocal);
      piece.set(at, fmaf(-fmaf(estimate, scale, -piece[at]), reciprocal, estimate));
    }
  }
};

INLINE u64 encode_s4(const Piece& multiples) {
  // Adding it rounds to an integer, and leaves that in the low bits.
  constexpr float ROUNDER = 0x1.8p23f;
  u32 codes = 0;
#pragma unroll
  for (int at = 0; at < PIECE; at++) codes = __funnelshift_r(codes, bits_of(multiples[at] + ROUNDER), 4);
  return codes;
}

template <Type TYPE> INLINE u64 encode_fp8(const Piece& multiples) {
  u64 codes = 0;
#pragma unroll
  for (int at = 0; at < PIECE; at += 2)
    codes |= u64(Narrow<TYPE>::encode_two(multiples[at], multiples[at + 1])) << 8 * at;
  return codes;
}

// `count` of a piece's codes are wanted. The last byte of an odd number of s4 has a zero above them.
template <bool ALIGNED, int BITS> INLINE void store_codes(char* row, u32 column, int count, u64 codes) {
  char* target = row + column / (8 / BITS);
  if constexpr (ALIGNED) {
    if (count > 0) *reinterpret_cast<Choose<BITS == 4, u32, u64>*>(target) = codes;
  } else {
#pragma unroll
    for (int byte = 0; byte < BITS; byte++) {
      if (byte * (8 / BITS) < count) target[byte] = codes >> 8 * byte;
    }
  }
}

template <bool ALIGNED, int BITS> INLINE void quantize(const Quantize& task) {
  const bool is_e4m3 = task.codes.type == Type::E4M3;
  const float largest_code = BITS == 4 ? LARGEST_S4
                             : is_e4m3 ? Narrow<Type::E4M3>::LARGEST
                                       : Narrow<Type::E5M2>::LARGEST;
  for_each_span(task.spans, [&](const Span& span) {
    Sweeps<ALIGNED, 4> sweeps = {task.spans, span};
    float largest = 0.0f;
    sweeps.forward([&] {
      sweeps.read(task.input);
#pragma unroll
      for (const Piece& piece : sweeps.held) {
#pragma unroll
        for (int at = 0; at < PIECE; at++) largest = maximum_or_nan(largest, fabsf(piece[at]));
      }
    });
    largest = across_team(largest, [](float left, float right) { return maximum_or_nan(left, right); });
    const float scale = largest < -negative_infinity() ? largest / largest_code : not_a_number();
    if (span.is_live && threadIdx.x == 0) *reinterpret_cast<float*>(task.scales.at(span)) = scale;
    const Divider divider(scale);
    char* row = task.codes.at(span);
    sweeps.backward(task.input, [&](Piece& piece, u32 column) {
      divider.divide(piece, largest_code);
      const u64 codes = BITS == 4 ? encode_s4(piece)
                        : is_e4m3 ? encode_fp8<Type::E4M3>(piece)
                                  : encode_fp8<Type::E5M2>(piece);
      store_codes<ALIGNED, BITS>(row, column, elements_in_piece(column, span.length),
                                 scale > 0.0f ? codes : 0);
    });
  });
}

ENTRY_POINTS(quantize_s4, LARGEST_TEAM, Quantize, quantize, 4)
ENTRY_POINTS(quantize_fp8, LARGEST_TEAM, Quantize, quantize, 8)
