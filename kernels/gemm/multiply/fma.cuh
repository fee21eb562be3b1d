// Multiplies one stage of f32 on the ordinary cores, since the tensor cores would round it to tf32.
// Threads keep the tensor cores' arrangement of sums, so every epilogue serves unchanged.
#pragma once
#include "gemm/multiply/multiplier.cuh"

// Four consecutive k of one row of A or column of B.
template <class Staged> INLINE float4 load_four(const char* tile, int at, int quad) {
  if constexpr (Staged::K_MAJOR) return *reinterpret_cast<const float4*>(tile + Staged::offset(at, quad));
  auto one = [&](int k) {
    return reinterpret_cast<const float*>(tile + Staged::offset(4 * quad + k, at / 4))[at % 4];
  };
  return {one(0), one(1), one(2), one(3)};
}

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;

  template <int, class Meanwhile>
  INLINE void multiply(Fragment& fragment, u32 address, bool, Meanwhile meanwhile) {
    const char* stage = static_cast<const char*>(__cvta_shared_to_generic(address));
    const u32 x = Patch::first_x(warp) + lane_index() / 4, y = Patch::first_y(warp) + lane_index() % 4 * 2;
#pragma unroll 2
    for (int quad = 0; quad < TILE_K / 4; quad++) {
      float4 rows[Fragment::XS];
#pragma unroll
      for (int i = 0; i < Fragment::XS; i++)
        rows[i] = load_four<TileA>(stage, x + Fragment::x_offset(i), quad);
#pragma unroll
      for (int j = 0; j < Fragment::YS; j++) {
        const float4 column = load_four<TileB>(stage + TileA::BYTES, y + Fragment::y_offset(j), quad);
#pragma unroll
        for (int i = 0; i < Fragment::XS; i++) {
          float& sum = fragment.at(i, j);
          sum = fmaf(rows[i].w, column.w,
                     fmaf(rows[i].z, column.z, fmaf(rows[i].y, column.y, fmaf(rows[i].x, column.x, sum))));
        }
      }
    }
    meanwhile();
  }
};
