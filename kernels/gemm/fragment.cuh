// A thread's share of a tile's sums, in the arrangement that wgmma and mma.sync have in common.
//
// The tensor cores see an x axis and a y axis. Normally x is D's rows and y its columns; a
// TRANSPOSED kernel swaps them, which puts the rows on the axis whose length wgmma can vary.
// A warp holds X_BLOCKS blocks of 16 x by WARP_Y y. Within each 8 x by 8 y, lane l holds
// x = l / 4 and the pair y = 2 (l % 4), 2 (l % 4) + 1.
#pragma once
#include "gemm/params.cuh"

constexpr int TILE_X = TRANSPOSED ? TILE_N : TILE_M;
constexpr int TILE_Y = TRANSPOSED ? TILE_M : TILE_N;
constexpr int WARPS = WARPS_X * WARPS_Y;
constexpr int WARP_Y = TILE_Y / WARPS_Y;
// Warps take turns along x, as the four of a warpgroup must.
constexpr int X_BLOCK_STRIDE = 16 * WARPS_X;
constexpr int X_BLOCKS = TILE_X / X_BLOCK_STRIDE;

template <class Number> struct FragmentOf {
  // A thread's x come in two halves per block, 8 apart.
  static constexpr int XS = 2 * X_BLOCKS;
  static constexpr int YS = WARP_Y / 4;

  Number sums[X_BLOCKS][WARP_Y / 2];

  // The distances of the thread's i-th x and j-th y from its first.
  static constexpr INLINE int x_offset(int i) { return i / 2 * X_BLOCK_STRIDE + i % 2 * 8; }
  static constexpr INLINE int y_offset(int j) { return j / 2 * 8 + j % 2; }

  INLINE Number& at(int i, int j) { return sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]; }

  // Calls `visit(sum, x_offset, y_offset)` on each.
  template <class Visit> INLINE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < XS; i++) {
#pragma unroll
      for (int j = 0; j < YS; j++) visit(at(i, j), x_offset(i), y_offset(j));
    }
  }

  INLINE void clear() {
    for_each([](Number& sum, int, int) { sum = 0; });
  }
};

// What the mainloop adds up, and what the epilogue makes of it.
using Sum = Choose<INPUT == Type::S4, int, float>;
using Value = Choose<OUTPUT == Type::S32, int, float>;
using Fragment = FragmentOf<Sum>;
using Values = FragmentOf<Value>;

// Where a thread's fragment lies in its group's product.
struct Patch {
  int warp;
  u32 batch, row, column, first_up;
  // How many x and y lie between the thread's first and the tile's edge.
  int xs_left, ys_left;

  INLINE Patch(const Work& work, int warp) : warp(warp), batch(work.tile.batch), first_up(work.group.n / 2) {
    const int x = first_x(warp) + lane_index() / 4, y = first_y(warp) + lane_index() % 4 * 2;
    row = work.first_row() + (TRANSPOSED ? y : x);
    column = work.column_at(TRANSPOSED ? x : y);
    xs_left = (TRANSPOSED ? work.columns() : work.rows()) - x;
    ys_left = (TRANSPOSED ? work.rows() : work.columns()) - y;
  }

  static INLINE int first_x(int warp) { return warp % WARPS_X * 16; }
  static INLINE int first_y(int warp) { return WARPS_Y == 1 ? 0 : warp / WARPS_X * WARP_Y; }

  INLINE bool holds(int x, int y) const { return x < xs_left && y < ys_left; }
};

// A matrix shaped like the product, as one thread's fragment sees it. A gated D has just the gates' places.
struct PatchIndex {
  i64 first;
  u32 x_stride, y_stride, first_up;

  INLINE PatchIndex(const Patch& patch, const Placement& placement)
      : first(placement.index(patch.batch, patch.row, patch.column)),
        x_stride(TRANSPOSED ? placement.column_stride : placement.row_stride),
        y_stride(TRANSPOSED ? placement.row_stride : placement.column_stride),
        first_up(patch.first_up) {}

  INLINE i64 operator()(u32 x, u32 y) const {
    u32& place = TRANSPOSED ? x : y;
    place = columns_to(place, first_up);
    return first + u64(x) * x_stride + u64(y) * y_stride;
  }
};
