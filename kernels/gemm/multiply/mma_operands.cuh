// A stage as mma.sync sees it: each warp loads its own slices with ldmatrix.
#pragma once
#include "common/ptx/mma.cuh"
#include "common/ptx/shared.cuh"
#include "gemm/multiply/multiplier.cuh"

// Loads 16 rows of A or columns of B, `later` past the warp's `first`, by one slice of K. The four
// matrices halve both axes. mma.sync wants the halves of K adjacent in B, and the others in A.
template <class Staged, bool K_FIRST>
INLINE void load_slice(u32 (&matrices)[4], u32 tile, int first, int later, int slice) {
  const int line = lane_index() % 8, matrix = lane_index() / 8;
  const int k_half = K_FIRST ? matrix % 2 : matrix / 2, half = K_FIRST ? matrix / 2 : matrix % 2;
  const u32 address =
      Staged::K_MAJOR
          ? Staged::past(tile + Staged::offset(first + 8 * half + line, k_half), later, 2 * slice)
          : Staged::past(tile + Staged::offset(8 * k_half + line, first / 8 + half), 16 * slice, later / 8);
  load_matrices<!Staged::K_MAJOR>(matrices, address);
}

// A warp's operands for one instruction's depth.
struct Slice {
  static constexpr int COUNT = TILE_K * bits(TileA::TYPE) / 8 / MMA_DEPTH_BYTES, Y_BLOCKS = WARP_Y / 16;

  u32 a[X_BLOCKS][4], b[Y_BLOCKS][4];

  INLINE void load(u32 stage, int warp, int slice) {
#pragma unroll
    for (int x = 0; x < X_BLOCKS; x++)
      load_slice<TileA, false>(a[x], stage, Patch::first_x(warp), x * X_BLOCK_STRIDE, slice);
#pragma unroll
    for (int y = 0; y < Y_BLOCKS; y++)
      load_slice<TileB, true>(b[y], stage + TileA::BYTES, Patch::first_y(warp), y * 16, slice);
  }

  // Calls `instruction(four sums, A's operand, B's two)` for each of the warp's 16 x by 8 y.
  template <class Instruction> INLINE void multiply(Fragment& fragment, Instruction instruction) const {
#pragma unroll
    for (int x = 0; x < X_BLOCKS; x++) {
#pragma unroll
      for (int y = 0; y < 2 * Y_BLOCKS; y++)
        instruction(&fragment.sums[x][4 * y], a[x], b[y / 2][y % 2 * 2], b[y / 2][y % 2 * 2 + 1]);
    }
  }
};
