// How a block shares a tile among its warps, and a warp among its lanes.
//
// A warp has BANDS bands of 16 rows. KEY_WARPS warps have the same rows, and each takes its run of a step's
// keys. Logits and sums lie as `mma.sync` leaves them: each four lanes have rows r and r + 8 of a band, and
// each lane has two neighbours of every eight columns.
#pragma once
#include "common/chunk.cuh"
#include "common/element.cuh"

constexpr int THREADS = 128, BAND = 16;
constexpr int WARP_ROWS = BANDS * BAND, WARP_KEYS = STEP / KEY_WARPS;
constexpr int TILE_ROWS = THREADS / WARP / KEY_WARPS * WARP_ROWS;

constexpr int ELEMENT = bits(INPUT) / 8;
// A staged row is padded to an odd number of chunks, so that eight rows in turn lie in different banks.
constexpr int ROW_CHUNKS = SIZE * ELEMENT / CHUNK, PITCH = (ROW_CHUNKS + 1) * CHUNK;

// The rows that a lane has.
constexpr int LANE_ROWS = 2 * BANDS;

INLINE int row_in_warp(int row) { return row * 8 + lane_index() / 4; }
INLINE int column_in_warp(int column) { return column / 2 * 8 + lane_index() % 4 * 2 + column % 2; }

template <int WIDTH> struct Fragment {
  static constexpr int COLUMNS = WIDTH / 4;
  float cells[BANDS][WIDTH / 8][4];

  INLINE float& at(int row, int column) { return cells[row / 2][column / 2][row % 2 * 2 + column % 2]; }

  // Calls `visit(value, column)` on one of the lane's rows.
  template <class Visit> INLINE void along(int row, Visit visit) {
#pragma unroll
    for (int column = 0; column < COLUMNS; column++) visit(at(row, column), column);
  }
};

using Logits = Fragment<WARP_KEYS>;
using Sums = Fragment<SIZE>;
