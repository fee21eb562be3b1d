// A warp's two products of f32, on the ordinary cores. The operands are addresses of staged rows.
#pragma once
#include "attention/multiply/padded.cuh"
#include "common/ptx/shared.cuh"

INLINE float staged(u32 rows, int row, int column) {
  return __uint_as_float(load_shared_word(rows + row * PITCH + column * ELEMENT));
}

INLINE void multiply_keys(Logits& logits, u32 queries, u32 keys) {
#pragma unroll 4
  for (int along = 0; along < SIZE; along++) {
    float left[LANE_ROWS];
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) left[row] = staged(queries, row_in_warp(row), along);
#pragma unroll
    for (int column = 0; column < Logits::COLUMNS; column++) {
      const float right = staged(keys, column_in_warp(column), along);
#pragma unroll
      for (int row = 0; row < LANE_ROWS; row++)
        logits.at(row, column) = fmaf(left[row], right, logits.at(row, column));
    }
  }
}

INLINE void add_values(Sums& sums, Logits& weights, u32 values) {
#pragma unroll 1
  for (int holder = 0; holder < 4; holder++) {
#pragma unroll
    for (int held = 0; held < Logits::COLUMNS; held++) {
      const int key = held / 2 * 8 + holder * 2 + held % 2;
      float left[LANE_ROWS];
#pragma unroll
      for (int row = 0; row < LANE_ROWS; row++)
        left[row] = __shfl_sync(WHOLE_WARP, weights.at(row, held), lane_index() / 4 * 4 + holder);
#pragma unroll
      for (int column = 0; column < Sums::COLUMNS; column++) {
        const float right = staged(values, key, column_in_warp(column));
#pragma unroll
        for (int row = 0; row < LANE_ROWS; row++)
          sums.at(row, column) = fmaf(left[row], right, sums.at(row, column));
      }
    }
  }
}
