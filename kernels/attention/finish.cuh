// Merging the parts of a row in their order, and what becomes of the whole. Each thread takes a piece at a
// time.
//
// A block's warps leave their parts in shared memory. If the tile has other parts, the block leaves its own
// in the workspace, and `merge` finishes it.
#pragma once
#include "attention/softmax.cuh"
#include "common/piece.cuh"
#include "common/ptx/launch.cuh"

// The padding puts four rows in turn in different banks.
struct alignas(16) PartRow {
  float sums[SIZE], peak, total, padding[6];
};

INLINE void leave_part(Running& running, const Params& params, PartRow* rows) {
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    PartRow& own = rows[row_in_warp(row)];
    running.sums.along(row, [&](float sum, int column) { own.sums[column_in_warp(column)] = sum; });
    const float total = sum_across(4, running.totals[row]);
    if (lane_index() % 4 == 0) own.peak = running.peaks[row] * deferred_scale(params), own.total = total;
  }
}

// A piece of a row's weighted values, with the peak and the total of their weights.
struct Weighted {
  float sums[PIECE] = {}, peak, total = 0.0f;

  // Of a row in each of `count` parts, beside a logit that has no value.
  INLINE Weighted(const PartRow* first, u32 count, u32 column, float sink) : peak(fmaxf(sink, NO_PEAK)) {
#pragma unroll 4
    for (u32 part = 0; part < count; part++) peak = fmaxf(peak, first[part * TILE_ROWS].peak);
#pragma unroll 4
    for (u32 part = 0; part < count; part++) {
      const PartRow& row = first[part * TILE_ROWS];
      const float weight = fast_exp(row.peak - peak);
      const float* own = static_cast<const float*>(__builtin_assume_aligned(row.sums + column, 16));
#pragma unroll
      for (int at = 0; at < PIECE; at++) sums[at] = fmaf(weight, own[at], sums[at]);
      total = fmaf(weight, row.total, total);
    }
    total += fast_exp(sink - peak);
  }
};

// Calls `visit(row, column)` on this thread's pieces.
template <class Visit> INLINE void for_each_piece(const Params& params, const Tile& tile, Visit visit) {
  constexpr int PIECES = SIZE / PIECE;
  for (u32 at = threadIdx.x; at < tile.rows * PIECES; at += THREADS) {
    if (at % PIECES * PIECE < params.tiling.size) visit(at / PIECES, at % PIECES * PIECE);
  }
}

template <bool ALIGNED>
INLINE void store_piece(Piece piece, const Params& params, const Seat& seat, u32 column) {
  piece.narrow<ALIGNED>(params.output.type);
  piece.store<ALIGNED>(params.output.type, params.output.at(seat.place, seat.head), column, SIZE);
}

INLINE void finish_tile(const Params& params, const Tile& tile, const PartRow* parts, u32 count) {
  for_each_piece(params, tile, [&](u32 row, u32 column) {
    const Seat seat = tile.seat(row);
    const Tensor& sinks = params.sinks;
    const float sink = sinks.start ? load_float(sinks.type, sinks.start, seat.head) : negative_infinity();
    const Weighted whole(parts + row, count, column, sink);
    const bool is_empty = !seat.is_live || whole.total == 0.0f;
    const float factor = 1.0f / whole.total;
    Piece means;
#pragma unroll
    for (int at = 0; at < PIECE; at++) means.set(at, is_empty ? 0.0f : whole.sums[at] * factor);
    params.is_aligned ? store_piece<true>(means, params, seat, column)
                      : store_piece<false>(means, params, seat, column);
    if (params.logsumexp.start && column == 0) {
      *reinterpret_cast<float*>(params.logsumexp.at({seat.place.matrix, seat.head}, seat.place.row)) =
          is_empty ? negative_infinity() : whole.peak + logf(whole.total);
    }
  });
}

// The parts of all tiles are counted in turn.
INLINE PartRow* part_in_workspace(const Params& params, u32 part) {
  return reinterpret_cast<PartRow*>(params.workspace) + part * TILE_ROWS;
}

INLINE void finish_block(const Params& params, const Tile& tile, const PartRow* of_warps) {
  if (params.tiling.parts == 1) return finish_tile(params, tile, of_warps, KEY_WARPS);
  for_each_piece(params, tile, [&](u32 row, u32 column) {
    const Weighted own(of_warps + row, KEY_WARPS, column, negative_infinity());
    PartRow& target = part_in_workspace(params, blockIdx.x)[row];
    float* sums = static_cast<float*>(__builtin_assume_aligned(target.sums + column, 16));
#pragma unroll
    for (int at = 0; at < PIECE; at++) sums[at] = own.sums[at];
    if (column == 0) target.peak = own.peak, target.total = own.total;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) merge(const __grid_constant__ Params params) {
  follow_earlier_kernels();
  const u32 parts = params.tiling.parts;
  finish_tile(params, Tile(params, blockIdx.x), part_in_workspace(params, blockIdx.x * parts), parts);
}
