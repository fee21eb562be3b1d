// Reads a stage's packed weights, and turns them into 16-bit operands in registers.
#pragma once
#include "gemm/load/codes.cuh"
#include "gemm/load/packed.cuh"
#include "gemm/load/weight_scales.cuh"

constexpr int WEIGHT_SLICES = TILE_K / 16;

// A lane's view of a stage. `i` counts its x, as in the fragment.
class StagedWeights {
  const int warp;
  const u32 first_x, shift;
  u32 band;
  PackedLines packed;

 public:
  INLINE StagedWeights(const Params& params, const Work& work, int warp)
      : warp(warp),
        first_x(Patch::first_x(warp) + lane_index() / 4),
        shift(SpanRows(params, work.group).shift) {}

  INLINE void begin(u32 stage) { band = stage + BandTile::OFFSET + first_x / BAND * BandTile::BYTES; }
  INLINE void fetch_codes(u32 stage) { packed.fetch(stage, warp); }

  INLINE u32 entry(int section, u32 bytes, int span, int i) const {
    const int x = Fragment::x_offset(i);
    const u32 rank = (span >> shift) * BAND + first_x % BAND + x % BAND;
    const u32 address = band + x / BAND * BandTile::BYTES + section + rank * bytes;
    return bytes == 1 ? load_shared_byte(address) : bytes == 2 ? load_shared_half(address) : load_shared_word(address);
  }

  INLINE u32 high_bits(int span, int i) const {
    return HIGH_BITS > 0 ? entry(BandTile::HIGHS, BandTile::HIGH_BYTES, span, i) : 0;
  }

  // As `decode_pair`, for a run of the step.
  INLINE u32 values(int i, int run, u32 high_bits, u32 subtrahend) const {
    return decode_pair(packed.word(i, run * LINE_BITS / 16), run, high_bits, subtrahend);
  }
};

class WeightDecoder {
  static constexpr int XS = Fragment::XS;

  // As stored. `zero` is a zero point or an offset.
  struct Stored {
    u32 scale, high_bits, zero = MIDDLE;
  };
  struct Factors {
    u32 subtrahend, scale, offset, high_bits;
  };

  const Zeros zeros;
  StagedWeights staged;
  // Each span's scales are read during the span before.
  Stored upcoming[XS];
  Factors factors[XS];

  INLINE void read_scales(int span) {
#pragma unroll
    for (int i = 0; i < XS; i++) {
      upcoming[i].scale = staged.entry(BandTile::SCALES, 2, span, i);
      upcoming[i].high_bits = staged.high_bits(span, i);
      if (zeros == Zeros::Points) upcoming[i].zero = staged.entry(BandTile::ZEROS, 1, span, i);
      if (zeros == Zeros::Offsets) upcoming[i].zero = staged.entry(BandTile::ZEROS, 2, span, i);
    }
  }

  INLINE void begin_span(int span) {
    const u32 has_offsets = zeros == Zeros::Offsets;
#pragma unroll
    for (int i = 0; i < XS; i++) {
      const auto [scale, high_bits, zero] = upcoming[i];
      factors[i] = {subtrahend_of(zero * (1 - has_offsets)), repeat_half(scale),
                    zero * (has_offsets * BOTH_HALVES), align_high_bits(high_bits)};
    }
    if (span + 1 < BandTile::SPANS) read_scales(span + 1);
  }

 public:
  INLINE WeightDecoder(const Params& params, const Work& work, int warp)
      : zeros(zeros_of(params)), staged(params, work, warp) {}

  INLINE void fetch(u32 stage) {
    staged.begin(stage);
    read_scales(0);
    staged.fetch_codes(stage);
  }

  // The operands for a slice of 16 k, one for each block of 16 x. Slices must come in order.
  INLINE void decode(u32 (&operands)[X_BLOCKS][4], int slice) {
    if (slice * 16 % SCALE_SPAN == 0) begin_span(slice * 16 / SCALE_SPAN);
#pragma unroll
    for (int at = 0; at < 4 * X_BLOCKS; at++) {
      const int block = at / 4, i = 2 * block + at % 2, run = 2 * slice + at / 2 % 2;
      const Factors by = factors[i];
      const u32 values = staged.values(i, run, by.high_bits, by.subtrahend);
      operands[block][at % 4] = fma_pairs<VALUE_TYPE>(values, by.scale, by.offset);
    }
  }
};
