// Reads a warp's packed lines of B from a stage, for kernels that put B on the x axis.
#pragma once
#include "common/ptx/shared.cuh"
#include "gemm/fragment.cuh"
#include "gemm/load/operand.cuh"

static_assert(TRANSPOSED, "only x can be unpacked in registers");

struct PackedLines {
  static constexpr int CHUNKS = TileB::LINE_BYTES / CHUNK;

  u32 words[CHUNKS / 2][X_BLOCKS][4];

  INLINE void fetch(u32 stage, int warp) {
    const u32 first =
        stage + TileA::BYTES + TileB::offset(Patch::first_x(warp) + lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int at = 0; at < CHUNKS / 2 * X_BLOCKS; at++) {
      const int pair = at / X_BLOCKS, block = at % X_BLOCKS;
      load_matrices<false>(words[pair][block], TileB::past(first, block * X_BLOCK_STRIDE, 2 * pair));
    }
  }

  // Lane l holds word l % 4 of a chunk, for each of its x.
  INLINE u32 word(int i, int chunk) const { return words[chunk / 2][i / 2][chunk % 2 * 2 + i % 2]; }
};
