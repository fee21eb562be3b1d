// Stores a fragment straight from registers, to a D of any layout and alignment.
#pragma once
#include "common/chunk.cuh"
#include "common/lanes.cuh"
#include "gemm/fragment.cuh"

// For a row-major D on 16 bytes, where a thread's two neighbouring y make one store.
INLINE void store_pairs(Values& values, const Params& params, const Patch& patch, const PatchIndex& index) {
#pragma unroll
  for (int i = 0; i < Values::XS; i++) {
    char* row = params.d + index(Values::x_offset(i), 0) * (bits(OUTPUT) / 8);
#pragma unroll
    for (int j = 0; j < Values::YS; j += 2) {
      if (is_up(Values::y_offset(j)) || !patch.holds(Values::x_offset(i), Values::y_offset(j))) continue;
      const Value first = values.at(i, j), second = values.at(i, j + 1);
      const int pair = columns_to(Values::y_offset(j), 0) / 2;
      if constexpr (bits(OUTPUT) == 16) {
        reinterpret_cast<u32*>(row)[pair] = pack_pair<OUTPUT>(first, second);
      } else {
        reinterpret_cast<uint2*>(row)[pair] = {bits_of(first), bits_of(second)};
      }
    }
  }
}

// For such a D of 16 bits, whose rows end with a chunk. Four lanes trade their pairs, and store a chunk each.
INLINE void store_chunks(Values& values, const Params& params, const Patch& patch, const PatchIndex& index) {
  const int to_own_chunk = lane_index() % 4 * (8 - 2);
#pragma unroll
  for (int i = 0; i < Values::XS; i++) {
    u16* row = reinterpret_cast<u16*>(params.d) + index(Values::x_offset(i), 0) + to_own_chunk;
#pragma unroll
    for (int j = 0; j + 8 <= Values::YS; j += 8) {
      u32 pairs[4];
#pragma unroll
      for (int at = 0; at < 4; at++)
        pairs[at] = pack_pair<OUTPUT>(values.at(i, j + 2 * at), values.at(i, j + 2 * at + 1));
      transpose_among_four(pairs);
      if (patch.holds(Values::x_offset(i), Values::y_offset(j) + to_own_chunk))
        *reinterpret_cast<uint4*>(row + Values::y_offset(j)) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
  }
}

INLINE void store_directly(Values& values, const Params& params, const Work& work, const Patch& patch) {
  const PatchIndex index(patch, work.group.d);
  constexpr bool HAS_CHUNKS = bits(OUTPUT) == 16 && !GATED && WARP_Y % 32 == 0;
  if (!TRANSPOSED && params.d_layout == StoreLayout::AlignedRows &&
      work.columns() % (HAS_CHUNKS ? 8 : 2) == 0)
    return HAS_CHUNKS ? store_chunks(values, params, patch, index)
                      : store_pairs(values, params, patch, index);
  values.for_each([&](Value sum, int x, int y) {
    if (!is_up(TRANSPOSED ? x : y) && patch.holds(x, y)) store_element<OUTPUT>(params.d, index(x, y), sum);
  });
}
