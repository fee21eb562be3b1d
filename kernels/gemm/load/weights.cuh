// Turns a stage's 4-bit weights into 16-bit operands in registers. `WeightFormat` has the layout.
//
// A code placed in the low bits of a suitable float is that float plus the code, so decoding a pair
// of integers takes one mask, one exact subtraction and one multiplication.
#pragma once
#include "common/narrow.cuh"
#include "gemm/load/packed.cuh"

constexpr int WEIGHT_SLICES = TILE_K / 16;
// 1024 and 128, whose last place is 1.
constexpr u32 CODE_BASE = INPUT == Type::F16 ? 0x6400 : 0x4300;
constexpr u32 SIGN = 0x8000, SYMMETRIC_ZERO = 8;

class WeightDecoder {
  static constexpr int XS = Fragment::XS;

  // As stored. `zero` is a zero point or an offset.
  struct Stored {
    u32 scale, zero = SYMMETRIC_ZERO;
  };
  struct Factors {
    u32 minus_base, scale, offset;
  };

  const Zeros zeros;
  const int warp;
  u32 scales;
  PackedLines packed;
  // Each span's scales are read during the span before.
  Stored upcoming[XS];
  Factors factors[XS];

  INLINE void read_scales(int span) {
    const u32 row = scales + span * ScaleTile::SPAN_BYTES, zero_row = row + ScaleTile::ROW_BYTES;
#pragma unroll
    for (int i = 0; i < XS; i++) {
      const u32 x = Patch::first_x(warp) + lane_index() / 4 + Fragment::x_offset(i);
      upcoming[i].scale = load_shared_half(row + 2 * x);
      if (zeros == Zeros::Points) upcoming[i].zero = load_shared_byte(zero_row + x);
      if (zeros == Zeros::Offsets) upcoming[i].zero = load_shared_half(zero_row + 2 * x);
    }
  }

  INLINE void begin_span(int span) {
    const u32 point_to_pair = zeros == Zeros::Offsets ? 0 : BOTH_HALVES,
              offset_to_pair = BOTH_HALVES - point_to_pair;
#pragma unroll
    for (int i = 0; i < XS; i++) {
      const auto [scale, zero] = upcoming[i];
      factors[i] = {zero * point_to_pair + (SIGN + CODE_BASE) * BOTH_HALVES, scale * BOTH_HALVES,
                    zero * offset_to_pair};
    }
    if (span + 1 < ScaleTile::SPANS) read_scales(span + 1);
  }

 public:
  INLINE WeightDecoder(const Params& params, int warp)
      : zeros(E2M1_CODES ? Zeros::Symmetric : params.zeros), warp(warp) {}

  INLINE void fetch(u32 stage) {
    scales = stage + ScaleTile::OFFSET;
    read_scales(0);
    packed.fetch(stage, warp);
  }

  // The operands for a slice of 16 k, one for each block of 16 x. Slices must come in order.
  INLINE void decode(u32 (&operands)[X_BLOCKS][4], int slice) {
    if (slice * 16 % SCALE_SPAN == 0) begin_span(slice * 16 / SCALE_SPAN);
#pragma unroll
    for (int at = 0; at < 4 * X_BLOCKS; at++) {
      const int block = at / 4, i = 2 * block + at % 2, nibble = slice % 2 * 2 + at / 2 % 2;
      const Factors by = factors[i];
      const u32 codes = packed.word(i, slice / 2) >> 4 * nibble;
      const u32 values =
          E2M1_CODES ? Narrow<Type::E2M1>::decode_pair<INPUT>(codes)
                     : add_pairs<INPUT>(mask_then_or(codes, 0xF * BOTH_HALVES, CODE_BASE * BOTH_HALVES),
                                        by.minus_base);
      operands[block][at % 4] = fma_pairs<INPUT>(values, by.scale, by.offset);
    }
  }
};
