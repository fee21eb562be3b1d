// Merging the parts of a row in a fixed order: those of a block's warps, or those in the workspace.
#pragma once
#include "attention/finish.cuh"
#include "common/ptx/launch.cuh"

constexpr int PIECES = SIZE / PIECE, MERGING_THREADS = 128;

// A piece of a row's weighted values, with the peak and the total of their weights.
struct Weighted {
  float sums[PIECE] = {}, peak = NO_PEAK, total = 0.0f;

  // Of a row in each of `count` parts, which so many neighbouring `lanes` share out. With more than one, all
  // of a warp must call this.
  INLINE Weighted(const PartRow* first, u32 count, u32 column, u32 lanes) {
    const u32 own_part = lane_index() & (lanes - 1);
#pragma unroll 4
    for (u32 part = own_part; part < count; part += lanes) peak = fmaxf(peak, first[part * TILE_ROWS].peak);
    peak = maximum_across(lanes, peak);
#pragma unroll 4
    for (u32 part = own_part; part < count; part += lanes) {
      const PartRow& row = first[part * TILE_ROWS];
      const float weight = fast_exp(row.peak - peak);
      const float* own = static_cast<const float*>(__builtin_assume_aligned(row.sums + column, 16));
#pragma unroll
      for (int at = 0; at < PIECE; at++) sums[at] = fmaf(weight, own[at], sums[at]);
      total = fmaf(weight, row.total, total);
    }
#pragma unroll
    for (float& sum : sums) sum = sum_across(lanes, sum);
    total = sum_across(lanes, total);
  }

  INLINE void leave(PartRow& row, u32 column) const {
    float* target = static_cast<float*>(__builtin_assume_aligned(row.sums + column, 16));
#pragma unroll
    for (int at = 0; at < PIECE; at++) target[at] = sums[at];
    if (column == 0) row.peak = peak, row.total = total;
  }

  INLINE void finish(const Params& params, const Seat& seat, u32 column) const {
    const Ending ending(params, seat, peak, total);
    Piece means;
#pragma unroll
    for (int at = 0; at < PIECE; at++) means.set(at, ending.mean(sums[at]));
    params.is_aligned ? store<true>(means, params, seat, column) : store<false>(means, params, seat, column);
    if (column == 0) ending.store_logsumexp(params, seat);
  }

 private:
  template <bool ALIGNED>
  static INLINE void store(Piece piece, const Params& params, const Seat& seat, u32 column) {
    piece.narrow<ALIGNED>(params.output.type);
    piece.store<ALIGNED>(params.output.type, params.output.at(seat.place, seat.head), column, SIZE);
  }
};

// For a block whose warps have each left a part of all its rows.
INLINE void merge_warps(const Params& params, const Part& part, const PartRow* of_warps) {
  for (u32 piece = threadIdx.x; piece < part.tile.rows * PIECES; piece += THREADS) {
    const u32 row = piece / PIECES, column = piece % PIECES * PIECE;
    if (column >= params.tiling.size) continue;
    const Weighted merged(of_warps + row, KEY_WARPS, column, 1);
    if (params.tiling.parts > 1)
      merged.leave(part_in_workspace(params, part.number)[row], column);
    else
      merged.finish(params, part.tile.seat(row), column);
  }
}

extern "C" __global__ void __launch_bounds__(MERGING_THREADS) merge(const __grid_constant__ Params params) {
  const u32 parts = params.tiling.parts, lanes = params.sharing.merging_lanes;
  const u32 number = blockIdx.x / params.sharing.merging_blocks;
  const u32 thread = blockIdx.x % params.sharing.merging_blocks * MERGING_THREADS + threadIdx.x;
  const u32 row = thread / lanes / PIECES, column = thread / lanes % PIECES * PIECE;
  // Only the kernel just before may still be running, and it writes no lengths.
  const Tile tile(params, number);
  const Seat seat = tile.seat(row);
  follow_earlier_kernels();
  const bool exists = row < tile.rows && column < params.tiling.size;
  const Weighted merged(part_in_workspace(params, number * parts) + row, exists ? parts : 0, column, lanes);
  if (exists && thread % lanes == 0) merged.finish(params, seat, column);
}
