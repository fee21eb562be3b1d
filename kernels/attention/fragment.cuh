// How a block shares a tile among its warps, and a warp among its lanes.
//
// A warp has BANDS bands of 16 rows. KEY_WARPS warps have the same rows, and each takes its run of a step's
// keys. Logits and sums lie as `mma.sync` leaves them: each four lanes have rows r and r + 8 of a band, and
// each lane has two neighbours of every eight columns.
#pragma once
#include "common/chunk.cuh"
#include "common/element.cuh"

// The threads that multiply.
constexpr int THREADS = WARPS * WARP, BAND = 16;
constexpr int WARP_ROWS = BANDS * BAND, WARP_KEYS = STEP / KEY_WARPS;
constexpr int TILE_ROWS = WARPS / KEY_WARPS * WARP_ROWS;

constexpr int ELEMENT = bits(INPUT) / 8, ROW_CHUNKS = SIZE * ELEMENT / CHUNK;

// The rows that a lane has.
constexpr int LANE_ROWS = 2 * BANDS;

INLINE int row_in_warp(int row) { return row * 8 + lane_index() / 4; }
INLINE int column_in_warp(int column) { return column / 2 * 8 + lane_index() % 4 * 2 + column % 2; }

// A bit for each of the lane's columns that lies before this one of the warp's.
INLINE u32 columns_before(int column) {
  const u32 past_first = max(column - lane_index() % 4 * 2, 0);
  return __funnelshift_lc(~0u, 0, past_first / 8 * 2 + min(past_first % 8, 2));
}

template <int WIDTH> struct Fragment {
  static constexpr int COLUMNS = WIDTH / 4;
  float cells[BANDS][WIDTH / 2];

  INLINE float* band(int band, int column = 0) { return cells[band] + column / 2; }
  INLINE float& at(int row, int column) { return cells[row / 2][column / 2 * 4 + row % 2 * 2 + column % 2]; }

  // Sixteen columns of a band, as the left operand of a product.
  INLINE void round_to_operand(u32 (&pairs)[4], int number, int column) {
#pragma unroll
    for (int at = 0; at < 4; at++)
      pairs[at] = pack_pair<INPUT>(band(number, column)[2 * at], band(number, column)[2 * at + 1]);
  }

  // Calls `visit(value, column)` on one of the lane's rows.
  template <class Visit> INLINE void along(int row, Visit visit) {
#pragma unroll
    for (int column = 0; column < COLUMNS; column++) visit(at(row, column), column);
  }
};

using Logits = Fragment<WARP_KEYS>;
using Sums = Fragment<SIZE>;
