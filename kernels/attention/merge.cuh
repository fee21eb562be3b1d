// Merging the parts of a row in a fixed order: those of a block's or a cluster's warps, or those in the
// workspace.
#pragma once
#include "attention/finish.cuh"
#include "common/ptx/cluster.cuh"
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
  template <class RowOf> INLINE Weighted(RowOf row_of, u32 count, u32 column, u32 lanes) {
    for (u32 first = lane_index() & (lanes - 1); first < count; first += AT_ONCE * lanes) {
      Weighted parts[AT_ONCE];
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        if (first + at * lanes < count) parts[at] = {row_of(first + at * lanes), column};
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

// The piece that one of a tile's merging threads works on.
struct Share {
  u32 row, column;
  bool exists, leads;

  INLINE Share(const Params& params, const Tile& tile, u32 thread, u32 lanes) {
    const u32 piece = thread >> (__ffs(lanes) - 1);
    row = piece / PIECES, column = piece % PIECES * PIECE;
    exists = row < tile.rows && column < params.tiling.size, leads = exists && (thread & (lanes - 1)) == 0;
  }
};

// For blocks whose warps have each left a part of all their rows. A cluster has all the parts of its tile.
INLINE void merge_warps(const Params& params, const Part& part, const PartRow* of_warps) {
  const u32 blocks = cluster_size(), lanes = blocks > 1 ? params.sharing.merging_lanes : 1;
  sync_cluster();
  for (u32 first = blockIdx.x % blocks * THREADS; first < part.tile.rows * PIECES * lanes;
       first += blocks * THREADS) {
    const Share share(params, part.tile, first + threadIdx.x, lanes);
    auto row_of = [&](u32 warp) -> const PartRow& {
      return *in_block(warp / KEY_WARPS, of_warps + warp % KEY_WARPS * TILE_ROWS + share.row);
    };
    const Weighted merged(row_of, share.exists ? blocks * KEY_WARPS : 0, share.column, lanes);
    if (!share.leads) continue;
    if (params.tiling.parts > blocks)
      merged.leave(part_in_workspace(params, part.number)[share.row], share.column);
    else
      merged.finish(params, part.tile.seat(share.row), share.column);
  }
  // A block's shared memory must outlive the others' reads.
  wait_for_cluster();
}

// Asked for no more than one block an SM, ptxas spends the registers that keep the loads in flight.
extern "C" __global__ void __launch_bounds__(MERGING_THREADS, 1)
    merge(const __grid_constant__ Params params) {
  const u32 lanes = params.sharing.merging_lanes, blocks = params.sharing.merging_blocks;
  const u32 number = blockIdx.x / blocks, parts = params.tiling.parts;
  // Only the kernel just before may still be running, and it writes no lengths.
  const Tile tile(params, number, [] {});
  const Share share(params, tile, blockIdx.x % blocks * MERGING_THREADS + threadIdx.x, lanes);
  const Seat seat = tile.seat(share.row);
  follow_earlier_kernels();
  auto row_of = [&](u32 part) -> const PartRow& {
    return part_in_workspace(params, number * parts + part)[share.row];
  };
  const Weighted merged(row_of, share.exists ? parts : 0, share.column, lanes);
  if (share.leads) merged.finish(params, seat, share.column);
}
