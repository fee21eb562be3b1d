// Multiplies one stage with mma.sync. Each warp loads its own slices with ldmatrix.
//
// int4 uses the s4 instruction if NATIVE_S4, and otherwise two s8 ones: on the even k of both
// operands, then on the odd k.
#pragma once
#include "multiply/multiplier.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"

// Loads 16 rows of A or columns of B, `later` past the warp's `first`, by one slice of K. The four
// matrices halve both axes. mma.sync wants the halves of K adjacent in B, and the others in A.
template <class Operand, bool K_FIRST>
INLINE void load_slice(u32 (&matrices)[4], u32 tile, int first, int later, int slice) {
  const int line = lane_index() % 8, matrix = lane_index() / 8;
  const int k_half = K_FIRST ? matrix % 2 : matrix / 2, half = K_FIRST ? matrix / 2 : matrix % 2;
  const u32 address = Operand::K_MAJOR
                          ? Operand::past(tile + Operand::offset(first + 8 * half + line, k_half), later, 2 * slice)
                          : Operand::past(tile + Operand::offset(8 * k_half + line, first / 8 + half), 16 * slice, later / 8);
  load_matrices<!Operand::K_MAJOR>(matrices, address);
}

INLINE void multiply_block(Sum* sums, const u32 (&a)[4], u32 b_first, u32 b_second) {
  if constexpr (INPUT != Type::S4 || NATIVE_S4) {
    mma<INPUT>(sums, a, b_first, b_second);
  } else {
#pragma unroll
    for (int shift = 0; shift < 8; shift += 4) {
      auto widen = [shift](u32 packed) { return widen_low_nibbles(packed >> shift); };
      const u32 wide[4] = {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])};
      mma<Type::S8>(sums, wide, widen(b_first), widen(b_second));
    }
  }
}

struct Multiplier : PlainMultiplier {
  using PlainMultiplier::PlainMultiplier;

  template <int, class Meanwhile> INLINE void multiply(Fragment& fragment, u32 stage, bool, Meanwhile meanwhile) {
    constexpr int SLICES = TILE_K * bits(INPUT) / 8 / MMA_DEPTH_BYTES, Y_BLOCKS = WARP_Y / 16;
    u32 a[2][X_BLOCKS][4], b[2][Y_BLOCKS][4];
    auto load = [&](int slice) {
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) {
        load_slice<TileA, false>(a[slice % 2][block], stage, Patch::first_x(warp), block * X_BLOCK_STRIDE, slice);
      }
#pragma unroll
      for (int block = 0; block < Y_BLOCKS; block++) {
        load_slice<TileB, true>(b[slice % 2][block], stage + TileA::BYTES, Patch::first_y(warp), block * 16, slice);
      }
    };
    load(0);
    meanwhile();
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      if (slice + 1 < SLICES) load(slice + 1);
#pragma unroll
      for (int x = 0; x < X_BLOCKS; x++) {
#pragma unroll
        for (int y = 0; y < 2 * Y_BLOCKS; y++) {
          const u32(&columns)[4] = b[slice % 2][y / 2];
          multiply_block(&fragment.sums[x][4 * y], a[slice % 2][x], columns[y % 2 * 2], columns[y % 2 * 2 + 1]);
        }
      }
    }
  }
};
