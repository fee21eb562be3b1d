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
constexpr u32 BOTH_HALVES = 0x10001, SIGN = 0x8000, SYMMETRIC_ZERO = 8;

class WeightDecoder {
  static constexpr int SPANS = TILE_K / SCALE_SPAN, XS = Fragment::XS;
  static constexpr int PREFETCH_GROUPS = 8 * SPANS < WARP ? 8 * SPANS : WARP;

  // As stored. `zero` is a zero point or an offset.
  struct Stored { u32 scale, zero; };
  struct Factors { u32 minus_base, scale, offset; };

  const Zeros zeros;
  const u32 group_size, row_bytes;
  // The current group's, for the first x of each block. The block's second is 8 columns on.
  const char *scales[X_BLOCKS], *zero_values[X_BLOCKS];
  u32 in_group, later_groups;
  Stored upcoming[SPANS][XS];
  Factors factors[SPANS][XS];

  INLINE void prefetch(u32 groups_ahead) const {
    const u64 ahead = u64(min(groups_ahead, later_groups)) * row_bytes;
#pragma unroll
    for (int block = 0; block < X_BLOCKS; block++) {
      prefetch_to_l2(scales[block] + ahead);
      if (zeros != Zeros::Symmetric) prefetch_to_l2(zero_values[block] + ahead);
    }
  }

  // Past the last group it stays there: those weights only meet zeros.
  INLINE void fetch() {
    prefetch(PREFETCH_GROUPS + lane_index() % SPANS);
#pragma unroll
    for (int span = 0; span < SPANS; span++) {
#pragma unroll
      for (int i = 0; i < XS; i++) {
        Stored& stored = upcoming[span][i];
        stored.scale = reinterpret_cast<const u16*>(scales[i / 2])[i % 2 * 8];
        if (zeros == Zeros::Points) stored.zero = reinterpret_cast<const unsigned char*>(zero_values[i / 2])[i % 2 * 8];
        if (zeros == Zeros::Offsets) stored.zero = reinterpret_cast<const u16*>(zero_values[i / 2])[i % 2 * 8];
      }
      in_group += SCALE_SPAN;
      const bool moves_on = in_group == group_size && later_groups > 0;
      const u32 step = moves_on ? row_bytes : 0;
      if (moves_on) in_group = 0, later_groups--;
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) scales[block] += step, zero_values[block] += step;
    }
  }

 public:
  INLINE WeightDecoder(const Params& params, const Work& work, int warp)
      : zeros(params.zeros), group_size(params.group_size), row_bytes(2 * work.group.b_side.row_stride) {
    const Group& group = work.group;
    const u32 first_k = work.tile.k_begin * TILE_K, last_group = (max(group.k, 1) - 1) / group_size;
    const u32 first_group = min(first_k / group_size, last_group), padded_n = divide_up(group.n, 16) * 16;
    const char* row = params.b_side + 2 * group.b_side.index(work.tile.batch, first_group, 0);
    in_group = first_k % group_size, later_groups = last_group - first_group;
#pragma unroll
    for (int block = 0; block < X_BLOCKS; block++) {
      // A block past the edge reads the last one's scales.
      const u32 column = min(work.first_column() + Patch::first_x(warp) + block * X_BLOCK_STRIDE, padded_n - 16) + lane_index() / 4;
      scales[block] = row + 2 * column;
      zero_values[block] = row + 2 * padded_n + (column << (zeros == Zeros::Offsets));
    }
#pragma unroll
    for (int at = 0; at < SPANS * XS; at++) upcoming[at / XS][at % XS].zero = SYMMETRIC_ZERO;
    prefetch(lane_index() % PREFETCH_GROUPS);
    fetch();
  }

  INLINE void begin_stage() {
#pragma unroll
    for (int at = 0; at < SPANS * XS; at++) {
      const Stored stored = upcoming[at / XS][at % XS];
      const u32 point_to_pair = zeros == Zeros::Offsets ? 0 : BOTH_HALVES, offset_to_pair = BOTH_HALVES - point_to_pair;
      factors[at / XS][at % XS] = {stored.zero * point_to_pair + (SIGN + CODE_BASE) * BOTH_HALVES, stored.scale * BOTH_HALVES,
                                   stored.zero * offset_to_pair};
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
