// A stage as wgmma sees it: an X tile and a Y tile, in slices of one instruction's depth.
#pragma once
#include "common/ptx/wgmma.cuh"
#include "gemm/multiply/multiplier.cuh"

using TileX = Choose<TRANSPOSED, TileB, TileA>;
using TileY = Choose<TRANSPOSED, TileA, TileB>;
constexpr int X_OFFSET = TRANSPOSED ? TileA::BYTES : 0;
constexpr int Y_OFFSET = TRANSPOSED ? 0 : TileA::BYTES;

constexpr int SLICE_DEPTH = WGMMA_DEPTH_BYTES * 8 / bits(TileY::TYPE);
constexpr int WGMMA_SLICES = TILE_K / SLICE_DEPTH;

// The slice of a tile that starts at x or y = `first`: a multiple of 8, or of 64 if lines run across K.
template <class Staged> INLINE u64 describe_slice(u32 tile, int first, int slice) {
  static_assert(Staged::PANEL_WIDTH == 128, "wgmma reads 128-byte swizzled lines");
  constexpr int PANEL_ELEMENTS = 128 * 8 / bits(Staged::TYPE);
  const int k = slice * SLICE_DEPTH;
  const int first_offset = Staged::K_MAJOR ? first * 128 : first / PANEL_ELEMENTS * Staged::PANEL_BYTES;
  const int slice_offset =
      Staged::K_MAJOR ? k / PANEL_ELEMENTS * Staged::PANEL_BYTES + k % PANEL_ELEMENTS * bits(Staged::TYPE) / 8
                      : k * 128;
  return advance_matrix(describe_matrix(tile + first_offset, Staged::PANEL_BYTES), slice_offset);
}

// Multiplies stages whose X passes through registers.
struct RegisterMultiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;
  static constexpr bool OVERWRITES = true, FETCHES_AHEAD = true;

  // `unpack(operands, slice)` makes a slice's X.
  //
  // It waits for the whole stage, and the other warpgroup keeps the tensor cores busy meanwhile.
  // With several widths in one kernel, ptxas serialises wgmma whose registers outlive an iteration.
  template <int WIDTH, class Meanwhile, class Unpack>
  static INLINE void multiply_unpacked(Fragment& fragment, u32 stage, bool add, Meanwhile meanwhile,
                                       Unpack unpack) {
#pragma unroll
    for (int slice = 0; slice < WGMMA_SLICES; slice++) {
      u32 x[X_BLOCKS][4];
      unpack(x, slice);
#pragma unroll
      for (int at = 0; at < 4 * X_BLOCKS; at++) pin(x[at / 4][at % 4]);
      wgmma_fence();
      const u64 y = describe_slice<TileY>(stage + Y_OFFSET, 0, slice);
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) {
        Wgmma<WIDTH>::template from_registers<TileY::TYPE>(fragment.sums[block], x[block], y,
                                                           add || slice > 0);
      }
    }
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
  }
};
