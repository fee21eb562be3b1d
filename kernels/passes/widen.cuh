// Widens packed s4 A to s8 in the workspace, padded with zeros to whole steps of K. Each 32 values
// become their 16 even k, then their 16 odd k, which is the order that masking gives B.
#pragma once
#include "load/chunk.cuh"
#include "passes/tile_rows.cuh"

INLINE uint4 widen_chunk(uint4 packed, int shift) {
  return {widen_low_nibbles(packed.x >> shift), widen_low_nibbles(packed.y >> shift),
          widen_low_nibbles(packed.z >> shift), widen_low_nibbles(packed.w >> shift)};
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) widen(const __grid_constant__ Params params) {
  for_each_tile(params, [&](const Work& work) {
    const Lines packed = given_lines_of_a(params, work.group), wide = lines_of_a(params, work.group);
    const RowShare share(params, work);
    const u32 chunks_per_row = wide.length / (2 * CHUNK), chunks = share.count(work) * chunks_per_row;
#pragma unroll 2
    for (u32 at = threadIdx.x; at < chunks; at += PASS_THREADS) {
      const u32 row = share.row(work, at / chunks_per_row), chunk = at % chunks_per_row;
      auto line = [&](const Lines& lines) { return lines.start + work.tile.batch * lines.batch_stride + row * lines.line_stride; };
      const char* source = line(packed) + chunk * CHUNK;
      const int wanted_bits = bits_in_chunk<Type::S4>(packed.length - chunk * 2 * CHUNK);
      const uint4 nibbles = LooseChunk::fetch(source, wanted_bits).realigned(source, wanted_bits);
      uint4* target = reinterpret_cast<uint4*>(const_cast<char*>(line(wide))) + 2 * chunk;
      target[0] = widen_chunk(nibbles, 0);
      target[1] = widen_chunk(nibbles, 4);
    }
  });
}
