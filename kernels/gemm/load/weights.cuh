// Reads a stage's packed weights, and turns them into 16-bit operands in registers.
#pragma once
#include "gemm/load/packed.cuh"
#include "gemm/load/weight_scales.cuh"
#include "gemm/load/zeros.cuh"

constexpr int WEIGHT_SLICES = TILE_K / 16;

// A lane's view of a stage. `i` counts its x, as in the fragment.
class StagedWeights : public ZeroReader {
  const int warp;
  const u32 shift, zero_size;
  // Where the lane's first entry of 2 bytes, of 4 bytes or of zeros lies in a stage, if its section came
  // first.
  u32 halves, words, zeros;
  u32 stage;
  PackedLines packed;

  INLINE u32 address(u32 first, int section, u32 bytes, int span, int i) const {
    const int x = place_in_bands(Fragment::x_offset(i));
    return (span >> shift) * (BAND * bytes) + (stage + first + x % BAND * bytes) + section +
           x / BAND * BandTile::BYTES;
  }

 public:
  INLINE StagedWeights(const Params& params, const Work& work, int warp)
      : ZeroReader(params),
        warp(warp),
        shift(SpanRows(params, work.group).shift),
        zero_size(zero_bytes(params)) {
    const u32 x = place_in_bands(Patch::first_x(warp) + lane_index() / 4),
              band = BandTile::OFFSET + x / BAND * BandTile::BYTES;
    halves = kept(band + x % BAND * 2), words = band + x % BAND * 4;
    if constexpr (HIGH_BITS > 0) words = kept(words);
    if constexpr (TAKES_ZEROS) zeros = kept(band + x % BAND * zero_size / 2 * 2);
  }

  INLINE void begin(u32 address) { stage = address; }
  INLINE void fetch_codes() { packed.fetch(stage, warp); }

  template <int BYTES> INLINE u32 entry(int section, int span, int i) const {
    if constexpr (BYTES == 0) return 0;
    return BYTES == 2 ? load_shared_half(address(halves, section, 2, span, i))
                      : load_shared_word(address(words, section, 4, span, i));
  }

  INLINE u32 high_bits(int span, int i) const {
    return entry<BandTile::HIGH_BYTES>(BandTile::HIGHS, span, i);
  }

  INLINE u32 zero(int span, int i) const {
    return TAKES_ZEROS ? load_shared_half(address(zeros, BandTile::ZEROS, zero_size, span, i)) : 0;
  }

  // As `decode_pair`, for a run of the step.
  INLINE u32 values(int i, int run, u32 high_bits, u32 subtrahend) const {
    return decode_pair(packed.word(i, run * LINE_BITS / 16), run, high_bits, subtrahend);
  }
};

class WeightDecoder {
  static constexpr int XS = Fragment::XS;

  struct Stored {
    u32 scale, high_bits, zero;
  };
  struct Factors {
    u32 subtrahend, scale, offset, high_bits;
  };

  StagedWeights staged;
  // Each span's scales are read during the span before.
  Stored upcoming[XS];
  Factors factors[XS];

  INLINE void read_scales(int span) {
#pragma unroll
    for (int i = 0; i < XS; i++) {
      upcoming[i] = {staged.entry<2>(BandTile::SCALES, span, i), staged.high_bits(span, i),
                     staged.zero(span, i)};
    }
  }

  INLINE void begin_span(int span) {
#pragma unroll
    for (int i = 0; i < XS; i++) {
      const auto [scale, high_bits, zero] = upcoming[i];
      factors[i] = {staged.subtrahend(zero), repeat_half(scale), staged.offset_pair(zero),
                    align_high_bits(high_bits)};
    }
    if (span + 1 < BandTile::SPANS) read_scales(span + 1);
  }

 public:
  INLINE WeightDecoder(const Params& params, const Work& work, int warp) : staged(params, work, warp) {}

  INLINE void fetch(u32 stage) {
    staged.begin(stage);
    read_scales(0);
    staged.fetch_codes();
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
