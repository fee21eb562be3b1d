// The zero points and offsets of packed weights.
#pragma once
#include "gemm/load/codes.cuh"
#include "gemm/params.cuh"

// The compiler would work such values out again in every step, to save registers that are not short.
INLINE u32 kept(u32 value) { return __shfl_sync(WHOLE_WARP, value, lane_index()); }

// Reads the 16 bits that hold a zero point or a 16-bit offset, with permutations in the place of branches.
class ZeroReader {
  // Bytes 4 to 7 of a permutation: minus the base's high byte, the symmetric zero point, and zeros.
  static constexpr u32 CONSTANTS = (SIGNS + CODE_BASES) >> 24 | (MIDDLE & 0xFF) << 8;

  u32 point_selector, offset_selector;

 public:
  // A lane's columns are all even, or all odd.
  INLINE ZeroReader(const Params& params) {
    if constexpr (TAKES_ZEROS) {
      const bool has_points = params.zeros == Zeros::Points, has_offsets = params.zeros == Zeros::Offsets;
      point_selector = kept(has_points    ? 0x4040 + lane_index() / 4 % 2 * 0x101
                            : has_offsets ? 0x4646
                                          : 0x4545);
      offset_selector = kept(has_offsets ? 0x1010 : 0x6666);
    }
  }

  INLINE u32 subtrahend(u32 zero) const {
    return subtrahend_of(TAKES_ZEROS ? permute_bytes(zero, CONSTANTS, point_selector)
                                     : __byte_perm(0, CONSTANTS, 0x4545));
  }

  INLINE u32 offset_pair(u32 zero) const {
    return TAKES_ZEROS ? permute_bytes(zero, CONSTANTS, offset_selector) : 0;
  }
};
