// Widens packed s4 A to s8 in the workspace, padded with zeros to whole steps of K. Each 32 values
// become their 16 even k, then their 16 odd k, which is the order that masking gives B. Like B's they
// go to the high half of their bytes, where fewer bits switch, since large products are limited by power.
#pragma once
#include "gemm/passes/copy.cuh"

INLINE uint4 widen_chunk(uint4 packed, int shift) {
  auto high = [shift](u32 word) { return (word << (4 - shift)) & 0xF0F0F0F0; };
  return {high(packed.x), high(packed.y), high(packed.z), high(packed.w)};
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) copy(const __grid_constant__ Params params) {
  auto fetch = [](const Work& work, const char* row, u32 piece) {
    const int wanted_bits = bits_in_chunk<Type::S4>(work.group.k - piece * 2 * CHUNK);
    return LooseChunk::fetch<ALIGNED>(row + u64(piece) * CHUNK, wanted_bits);
  };
  copy_a_in_pieces<2 * CHUNK, ALIGNED ? 8 : 4>(params, fetch, [](const LooseChunk& fetched, uint4* target) {
    const uint4 nibbles = fetched.realigned();
    __stcg(target, widen_chunk(nibbles, 0));
    __stcg(target + 1, widen_chunk(nibbles, 4));
  });
}
