// A warp's two products on tensor cores. The operands are addresses of staged rows, and the weights are
// rounded to the values' type without leaving their registers.
#pragma once
#include "attention/multiply/padded.cuh"
#include "common/ptx/mma.cuh"
#include "common/ptx/shared.cuh"

constexpr int DEPTH = MMA_DEPTH_BYTES / ELEMENT;

// The lane's row for a load of 16 rows by two chunks, which gives the rows' halves first.
INLINE u32 by_rows_first() { return lane_index() % 16 * PITCH + lane_index() / 16 * CHUNK; }

INLINE void multiply_keys(Logits& logits, u32 queries, u32 keys) {
  const int lane = lane_index();
  queries += by_rows_first();
  keys += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * CHUNK;
#pragma unroll
  for (int along = 0; along < SIZE * ELEMENT; along += MMA_DEPTH_BYTES) {
    u32 left[BANDS][4], right[4];
#pragma unroll
    for (int band = 0; band < BANDS; band++)
      load_matrices<false>(left[band], queries + band * BAND * PITCH + along);
#pragma unroll
    for (int key = 0; key < WARP_KEYS; key += 16) {
      load_matrices<false>(right, keys + key * PITCH + along);
#pragma unroll
      for (int band = 0; band < BANDS; band++) {
        mma<INPUT>(logits.band(band, key), left[band], right[0], right[1]);
        mma<INPUT>(logits.band(band, key + 8), left[band], right[2], right[3]);
      }
    }
  }
}

INLINE void add_values(Sums& sums, Logits& weights, u32 values) {
  values += by_rows_first();
#pragma unroll
  for (int key = 0; key < WARP_KEYS; key += DEPTH) {
    u32 left[BANDS][4], right[4];
#pragma unroll
    for (int band = 0; band < BANDS; band++) weights.round_to_operand(left[band], band, key);
#pragma unroll
    for (int column = 0; column < SIZE; column += 16) {
      load_matrices<true>(right, values + key * PITCH + column * ELEMENT);
#pragma unroll
      for (int band = 0; band < BANDS; band++) {
        mma<INPUT>(sums.band(band, column), left[band], right[0], right[1]);
        mma<INPUT>(sums.band(band, column + 8), left[band], right[2], right[3]);
      }
    }
  }
}
