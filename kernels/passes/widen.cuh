// Widens packed s4 A to s8 in the workspace, padded with zeros to whole steps of K. Each 32 values
// become their 16 even k, then their 16 odd k, which is the order that masking gives B.
#pragma once
#include "load/chunk.cuh"
#include "passes/copy_a.cuh"

INLINE uint4 widen_chunk(uint4 packed, int shift) {
  return {widen_low_nibbles(packed.x >> shift), widen_low_nibbles(packed.y >> shift),
          widen_low_nibbles(packed.z >> shift), widen_low_nibbles(packed.w >> shift)};
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) copy_a(const __grid_constant__ Params params) {
  for_each_piece_of_a<2 * CHUNK>(params, [](const Work& work, const char* row, u32 piece, uint4* target) {
    const char* source = row + u64(piece) * CHUNK;
    const int wanted_bits = bits_in_chunk<Type::S4>(work.group.k - piece * 2 * CHUNK);
    const uint4 nibbles = LooseChunk::fetch(source, wanted_bits).realigned(source, wanted_bits);
    target[0] = widen_chunk(nibbles, 0);
    target[1] = widen_chunk(nibbles, 4);
  });
}
