// Stores a fragment straight from registers, to a D of any layout and alignment.
#pragma once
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

INLINE void store_directly(Values& values, const Params& params, const Work& work, const Patch& patch) {
  const PatchIndex index(patch, work.group.d);
  const bool whole_pairs =
      !TRANSPOSED && params.d_layout == StoreLayout::AlignedRows && work.columns() % 2 == 0;
  if (whole_pairs) return store_pairs(values, params, patch, index);
  values.for_each([&](Value sum, int x, int y) {
    if (!is_up(TRANSPOSED ? x : y) && patch.holds(x, y)) store_element<OUTPUT>(params.d, index(x, y), sum);
  });
}
