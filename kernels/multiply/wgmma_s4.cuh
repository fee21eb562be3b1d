// Multiplies one stage of int4 with 8-bit wgmma, since Hopper's tensor cores have no 4-bit mode.
//
// B is X: it stays packed in shared memory and is widened in registers. A nibble masked into a
// byte's high half is 16 times its value with no sign to extend, and `finish` divides that out.
// The masks yield a slice's even k, then its odd k; `passes/widen.cuh` orders A the same way.
#pragma once
#include "multiply/wgmma_operands.cuh"
#include "ptx/shared.cuh"

static_assert(TRANSPOSED && WIDENS_A, "only X can come from registers");

struct Multiplier {
  // The registers are refilled for each stage. The other warpgroup keeps the tensor cores busy.
  static constexpr int STAGES_IN_FLIGHT = 0;

  template <int WIDTH> static INLINE void issue(Fragment& fragment, u32 stage, int warp, bool add) {
    constexpr u32 HIGH_NIBBLES = 0xF0F0F0F0;
    // Each load brings two slices: rows 0 to 7, then 8 to 15, of each.
    u32 packed[WGMMA_SLICES / 2][X_BLOCKS][4];
#pragma unroll
    for (int at = 0; at < WGMMA_SLICES / 2 * X_BLOCKS; at++) {
      const int pair = at / X_BLOCKS, block = at % X_BLOCKS;
      const int line = block * X_BLOCK_STRIDE + Patch::first_x(warp) + lane_index() % 16;
      load_matrices<false>(packed[pair][block], stage + X_OFFSET + TileX::offset(line, 2 * pair + lane_index() / 16));
    }
#pragma unroll
    for (int slice = 0; slice < WGMMA_SLICES; slice++) {
      u32 x[X_BLOCKS][4];
#pragma unroll
      for (int at = 0; at < 4 * X_BLOCKS; at++) {
        const u32 nibbles = packed[slice / 2][at / 4][slice % 2 * 2 + at % 2];
        pin(x[at / 4][at % 4] = (at % 4 < 2 ? nibbles << 4 : nibbles) & HIGH_NIBBLES);
      }
      wgmma_fence();
      const u64 y = describe_slice<TileY>(stage + Y_OFFSET, 0, slice);
#pragma unroll
      for (int block = 0; block < X_BLOCKS; block++) {
        Wgmma<WIDTH>::from_registers(fragment.sums[block], x[block], y, add || slice > 0);
      }
    }
  }

  static INLINE void finish(Fragment& fragment) {
    fragment.for_each([](int& sum, int, int) { sum >>= 4; });
  }
};
