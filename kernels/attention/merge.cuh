// Merging the parts of a row in a fixed order: those of a block's warps, or those in the workspace.
#pragma once
#include "attention/finish.cuh"
#include "common/ptx/launch.cuh"

constexpr int PIECES = SIZE / PIECE, MERGING_THREADS = 128;

// A piece of a row's weighted values, with the peak and the total of their weights.
struct Weighted {
  // The parts whose loads a lane has in flight.
  static constexpr int AT_ONCE = 4;
  float sums[PIECE] = {}, peak = NO_PEAK, total = 0.0f;

  Weighted() = default;

  INLINE Weighted(const PartRow& row, u32 column) : peak(row.peak), total(row.total) {
    const float* own = static_cast<const float*>(__builtin_assume_aligned(row.sums + column, 16));
#pragma unroll
    for (int at = 0; at < PIECE; at++) sums[at] = own[at];
  }

  // Of a row in each of `count` parts, which so many neighbouring `lanes` share out. With more than one, all
  // of a warp must call this, and the first of them has the result.
  INLINE Weighted(const PartRow* of_first, u32 count, u32 column, u32 lanes) {
    for (u32 first = lane_index() & (lanes - 1); first < count; first += AT_ONCE * lanes) {
      Weighted parts[AT_ONCE];
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        if (first + at * lanes < count) parts[at] = {of_first[(first + at * lanes) * TILE_ROWS], column};
      }
#pragma unroll
      for (const Weighted& part : parts) add(part);
    }
#pragma unroll 1
    for (u32 distance = 1; distance < lanes; distance *= 2) {
      Weighted other;
#pragma unroll
      for (int at = 0; at < PIECE; at++) other.sums[at] = __shfl_xor_sync(WHOLE_WARP, sums[at], distance);
      other.peak = __shfl_xor_sync(WHOLE_WARP, peak, distance);
      other.total = __shfl_xor_sync(WHOLE_WARP, total, distance);
      add(other);
    }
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
    if (params.logsumexp.start && column == 0) ending.store_logsumexp(params, seat);
  }

 private:
  INLINE void add(const Weighted& other) {
    const float higher = fmaxf(peak, other.peak);
    const float own_weight = fast_exp(peak - higher), other_weight = fast_exp(other.peak - higher);
#pragma unroll
    for (int at = 0; at < PIECE; at++) sums[at] = fmaf(other_weight, other.sums[at], own_weight * sums[at]);
    peak = higher, total = fmaf(other_weight, other.total, own_weight * total);
  }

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

// Asked for no more than one block an SM, ptxas spends the registers that keep the loads in flight.
extern "C" __global__ void __launch_bounds__(MERGING_THREADS, 1)
    merge(const __grid_constant__ Params params) {
  const u32 lanes = params.sharing.merging_lanes, blocks = params.sharing.merging_blocks;
  const u32 number = blockIdx.x / blocks, parts = params.tiling.parts;
  // Only the kernel just before may still be running, and it writes no lengths.
  const Tile tile(params, number, [] {});
  const u32 thread = blockIdx.x % blocks * MERGING_THREADS + threadIdx.x;
  const u32 row = thread / lanes / PIECES, column = thread / lanes % PIECES * PIECE;
  const bool exists = row < tile.rows && column < params.tiling.size;
  const Seat seat = tile.seat(row);
  follow_earlier_kernels();
  const Weighted merged(part_in_workspace(params, number * parts) + row, exists ? parts : 0, column, lanes);
  if (exists && thread % lanes == 0) merged.finish(params, seat, column);
}
