// Turns a stage's 4-bit weights into 16-bit operands in registers. `WeightFormat` has the layout.
//
// A code placed in the low bits of a suitable float is that float plus the code, so decoding a pair
// takes one mask, one exact subtraction and one multiplication. Scales come straight from global
// memory, a stage ahead in registers and many groups ahead in the L2 cache.
#pragma once
#include "load/packed.cuh"
#include "ptx/pairs.cuh"

constexpr int WEIGHT_SLICES = TILE_K / 16;
// 1024 and 128, whose last place is 1.
constexpr u32 CODE_BASE = INPUT == Type::F16 ? 0x6400 : 0x4300;
constexpr u32 BOTH_HALVES = 0x10001, SIGN = 0x8000;

class WeightDecoder {
  static constexpr int SPANS = TILE_K / SCALE_SPAN, XS = Fragment::XS;
  static constexpr int PREFETCH_GROUPS = 8 * SPANS < WARP ? 8 * SPANS : WARP;

  // As stored. `zero` is a zero point or an offset.
  struct Stored { u32 scale, zero; };
  struct Factors { u32 minus_base, scale, offset; };

  const Zeros zeros;
  const u32 group_size, row_bytes, scales_bytes;
  const char* row;
  u32 columns[XS];
  u32 in_group, later_groups;
  Stored upcoming[SPANS][XS];
  Factors factors[SPANS][XS];

  INLINE const char* zero_of(const char* in_row, int i) const {
    return in_row + scales_bytes + (columns[i] << (zeros == Zeros::Offsets));
  }

  INLINE void prefetch(u32 groups_ahead) const {
    if (groups_ahead > later_groups) return;
    const char* later_row = row + u64(groups_ahead) * row_bytes;
#pragma unroll
    for (int i = 0; i < XS; i += 2) {
      prefetch_to_l2(later_row + 2 * columns[i]);
      if (zeros != Zeros::Symmetric) prefetch_to_l2(zero_of(later_row, i));
    }
  }

  // Past the last group it stays there: those weights only meet zeros.
  INLINE void fetch() {
#pragma unroll
    for (int span = 0; span < SPANS; span++) {
#pragma unroll
      for (int i = 0; i < XS; i++) {
        Stored& stored = upcoming[span][i] = {reinterpret_cast<const u16*>(row)[columns[i]], 8};
        if (zeros == Zeros::Points) stored.zero = *reinterpret_cast<const unsigned char*>(zero_of(row, i));
        if (zeros == Zeros::Offsets) stored.zero = *reinterpret_cast<const u16*>(zero_of(row, i));
      }
      prefetch(PREFETCH_GROUPS);
      in_group += SCALE_SPAN;
      if (in_group == group_size && later_groups > 0) row += row_bytes, in_group = 0, later_groups--;
    }
  }

 public:
  INLINE WeightDecoder(const Params& params, const Work& work, int warp)
      : zeros(params.zeros), group_size(params.group_size), row_bytes(2 * work.group.b_side.row_stride),
        scales_bytes(2 * 16 * divide_up(work.group.n, 16)) {
    const Group& group = work.group;
    const u32 first_k = work.tile.k_begin * TILE_K, last_group = (max(group.k, 1) - 1) / group_size;
    const u32 first_group = min(first_k / group_size, last_group);
    row = params.b_side + 2 * group.b_side.index(work.tile.batch, first_group, 0);
    in_group = first_k % group_size, later_groups = last_group - first_group;
    const u32 first_column = Patch(work, warp).column;
#pragma unroll
    for (int i = 0; i < XS; i++) columns[i] = min(first_column + Fragment::x_offset(i), group.n - 1);
    prefetch(lane_index() % PREFETCH_GROUPS);
    fetch();
  }

  INLINE void begin_stage() {
#pragma unroll
    for (int at = 0; at < SPANS * XS; at++) {
      const Stored stored = upcoming[at / XS][at % XS];
      const bool adds = zeros == Zeros::Offsets;
      factors[at / XS][at % XS] = {(SIGN + CODE_BASE + (adds ? 0 : stored.zero)) * BOTH_HALVES, stored.scale * BOTH_HALVES,
                                   (adds ? stored.zero : 0) * BOTH_HALVES};
    }
    fetch();
  }

  // The operand of one instruction: a block of 16 x by a slice of 16 k.
  INLINE void decode(u32 (&operand)[4], const PackedLines& packed, int block, int slice) const {
#pragma unroll
    for (int at = 0; at < 4; at++) {
      const int i = 2 * block + at % 2, nibble = slice % 2 * 2 + at / 2;
      const Factors by = factors[slice * 16 / SCALE_SPAN][i];
      const u32 biased = mask_then_or(packed.word(i, slice / 2) >> 4 * nibble, 0xF * BOTH_HALVES, CODE_BASE * BOTH_HALVES);
      operand[at] = fma_pairs<INPUT>(add_pairs<INPUT>(biased, by.minus_base), by.scale, by.offset);
    }
  }
};
