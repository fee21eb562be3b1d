// Quantises rows of floats to s4, one block a row: one sweep for the largest magnitude, and another,
// from the cache, for the codes.
#pragma once
#include "common/chunk.cuh"
#include "common/lanes.cuh"
#include "gemm/passes/tile_rows.cuh"

constexpr int CHUNK_VALUES = CHUNK * 8 / bits(INPUT);
constexpr float LARGEST_CODE = 7.0f;

// Calls `visit(index, values)` on this thread's chunks of a row. Zeros follow the row's end.
template <class Visit> INLINE void for_each_chunk(const char* row, u32 length, Visit visit) {
  for (u32 index = threadIdx.x; index < divide_up(length, CHUNK_VALUES); index += PASS_THREADS) {
    const char* source = row + u64(index) * CHUNK;
    const int wanted_bits = bits_in_chunk<INPUT>(length - index * CHUNK_VALUES);
    const uint4 chunk = LooseChunk::fetch(source, wanted_bits).realigned();
    const u32 words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
    float values[CHUNK_VALUES];
#pragma unroll
    for (int at = 0; at < CHUNK_VALUES; at++) {
      values[at] = INPUT == Type::F32 ? __uint_as_float(words[at % 4])
                                      : widen_half(INPUT, words[at / 2] >> at % 2 * 16);
    }
    visit(index, values);
  }
}

// Magnitudes are compared by their bits, which puts NaN above infinity and so keeps it.
INLINE float scale_of_row(const char* row, u32 length) {
  __shared__ u32 warp_largest[PASS_THREADS / WARP];
  u32 largest = 0;
  for_each_chunk(row, length, [&](u32, const float (&values)[CHUNK_VALUES]) {
    for (float value : values) largest = max(largest, bits_of(value) & 0x7FFFFFFF);
  });
  warp_largest[threadIdx.x / WARP] = maximum_across(WARP, largest);
  __syncthreads();
  for (u32 other : warp_largest) largest = max(largest, other);
  __syncthreads();
  return largest < bits_of(-negative_infinity()) ? __uint_as_float(largest) / LARGEST_CODE : not_a_number();
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) quantize(const __grid_constant__ Params params) {
  for_each_tile(params, [&](const Work& work) {
    const Group& group = work.group;
    const u32 batch = work.tile.batch, row = work.tile.row;
    const char* source = params.a + group.a.index(batch, row, 0) * (bits(INPUT) / 8);
    const float scale = scale_of_row(source, group.k);
    if (threadIdx.x == 0)
      store_element<Type::F32>(params.extras[Role::RowScales],
                               group.extras[Role::RowScales].index(batch, row, 0), scale);
    char* target = params.d + group.d.index(batch, row, 0) / 2;
    auto code = [scale](float value) {
      return scale > 0.0f ? __float2int_rn(fminf(fmaxf(value / scale, -LARGEST_CODE), LARGEST_CODE)) & 0xF
                          : 0;
    };
    for_each_chunk(source, group.k, [&](u32 index, const float (&values)[CHUNK_VALUES]) {
#pragma unroll
      for (int at = 0; at < CHUNK_VALUES; at += 2) {
        const u32 column = index * CHUNK_VALUES + at;
        if (column < group.k) target[column / 2] = code(values[at]) | code(values[at + 1]) << 4;
      }
    });
  });
}
