// The Hopper loader for lines on 16 bytes: one warp asks TMA for each stage.
//
// Blocks of a cluster that need the same tile each fetch an equal share of its lines and multicast
// it to the others. TMA fills whatever lies outside the operand with zeros, but several times more slowly
// than it loads. So lines along K that lie past the last are left out: they only meet sums that are never
// stored.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ptx/tma.cuh"
#include "common/ring.cuh"
#include "gemm/load/block_scales.cuh"
#include "gemm/load/gathered_rows.cuh"
#include "gemm/load/weight_scales.cuh"

// Two more carry block scales, or gathered rows.
constexpr int LOADER_WARPS = BLOCK_SCALED || GATHERS ? 3 : 1;
constexpr int STAGE_ARRIVALS = 1 + (LOADER_WARPS - 1) * WARP;

// If the kernel before this one leaves B alone, the first stages of B can load while it ends. No kernel
// writes packed weights, and int4 follows our own copy of A.
INLINE u32 early_stages(const Params& params) {
  return B_INPUT == Type::S4 || params.follows_a && !EXPANDS ? STAGES : 0;
}

// `SHARERS` blocks, `RANK_STEP` ranks apart, use the same tile. A gated B comes `IN_RUNS` of gates and ups.
template <class Staged, int SHARERS, int RANK_STEP, bool IN_RUNS = false> struct TmaSource {
  const TensorMap* map;
  // A tile has room for `lines`, of which it loads the first `live`.
  u32 first, batch, lines, live;
  bool is_read_once;

  INLINE u32 stage_bytes() const { return live * Staged::LINE_BYTES; }

  INLINE void load(u32 tile, u32 step, Barrier& full) const {
    // Maps of 4-bit operands count bytes.
    constexpr int PACKING = bits(Staged::TYPE) < 8 ? 8 / bits(Staged::TYPE) : 1;
    constexpr int PANEL_ELEMENTS = Staged::PANEL_WIDTH * 8 / bits(Staged::TYPE);
    const u32 rank = blockIdx.x % CLUSTER_SIZE;
    const u32 share = rank / RANK_STEP % SHARERS;
    const u32 own_line = share * (lines / SHARERS);
    if (own_line >= live) return;
    const TensorMap* own_map = live - own_line < lines / SHARERS ? map + MAP_EDGE_OF_A : map;
    const u32 first_element = Staged::K_MAJOR ? step * Staged::DEPTH : first;
    const u32 first_line = Staged::K_MAJOR ? first : step * Staged::DEPTH;
    u32 blocks = 0;
#pragma unroll
    for (int sharer = 0; sharer < SHARERS; sharer++) blocks |= 1 << (rank + (sharer - share) * RANK_STEP);
#pragma unroll
    for (int panel = 0; panel < Staged::PANELS; panel++) {
      const u32 target = tile + panel * Staged::PANEL_BYTES + own_line * Staged::PANEL_WIDTH;
      const BoxCorner corner = {(first_element + panel * PANEL_ELEMENTS) / PACKING, first_line + own_line,
                                batch};
      auto request = [&](auto corner) {
        if constexpr (SHARERS == 1)
          tma_load(target, own_map, corner, full, is_read_once);
        else
          tma_multicast(target, own_map, corner, full, is_read_once, blocks);
      };
      if constexpr (IN_RUNS)
        request(RunsCorner{corner.along, corner.line / (2 * RUN), batch});
      else
        request(corner);
    }
  }
};

// Flexible tiles load only the rows they have.
INLINE u32 lines_in_tile_of_a(const Group& group) { return A_IS_K_MAJOR ? group.tile_rows : TILE_K; }

// Four steps' scales are fetched together, since they are usually adjacent.
template <class Producer>
INLINE void load_block_scales(const Params& params, const Work& work, u32 stages, Producer& ring,
                              u32 thread) {
  wait_for_earlier_kernels();
  constexpr int SPANS_AT_ONCE = 4;
  BlockScales<2 * WARP, SPANS_AT_ONCE> scales(params, work, thread);
  for (u32 step = work.tile.k_begin, end = work.tile.k_end; step < end;) {
    scales.fetch(step);
#pragma unroll
    for (int at = 0; at < SPANS_AT_ONCE && step < end; at++, step++, ring.advance()) {
      ring.wait_until_empty();
      scales.deposit(stages + ring.slot * STAGE_BYTES + ScaleTile::OFFSET, at);
      ring.full().arrive();
    }
  }
}

template <class Producer>
INLINE void load_tile(const Params& params, const Work& work, u32 stages, Producer& ring, Barrier& followed,
                      int warp) {
  if (BLOCK_SCALED && warp > 0)
    return load_block_scales(params, work, stages, ring, (warp - 1) * WARP + lane_index());
  if constexpr (GATHERS) {
    if (warp > 0)
      return load_gathered_rows<TileA>(params, work, stages, ring, (warp - 1) * WARP + lane_index());
  }
  const Group& group = work.group;
  const Tile tile = work.tile;
  const TensorMap* maps = params.maps_of(tile.group);
  // An operand that the batch shares has a map of one matrix.
  const Matrices own(params, work);
  const u32 a_batch = !lines_of_a(params, group).batch_stride ? 0 : COPIES_A ? tile.batch : own.a;
  u32 first_row = work.first_row(), b_batch = lines_of_b(params, group).batch_stride ? own.b : 0;
  if (params.walks_ends()) {
    first_row += params.first_row_of(tile.group);
    b_batch = params.lone_group.b.batch_stride ? tile.group : 0;
  }
  const bool b_is_read_once = group.clusters_m == 1 && (group.batch == 1 || group.b.batch_stride);
  // The maps of a kernel that walks the ends are of all groups' rows.
  const u32 a_lines = lines_in_tile_of_a(group);
  const u32 live_of_a = A_IS_K_MAJOR && !params.walks_ends() ? max(work.rows(), 0) : a_lines;
  const u32 live_of_b = B_IS_K_MAJOR && !GATED ? max(work.columns(), 0) : TileB::LINES;
  const TmaSource<TileA, CLUSTER_N, CLUSTER_M> a = {maps + MAP_A, first_row, a_batch,
                                                    a_lines,      live_of_a, false};
  const TmaSource<TileB, CLUSTER_M, 1, GATED> b = {maps + MAP_B, work.first_column(), b_batch,
                                                   TileB::LINES, live_of_b,           b_is_read_once};
  const WeightScales scales(params, work);
  auto load_b = [&](u32 step, u32 slot) {
    const u32 stage = stages + slot * STAGE_BYTES;
    Barrier& full = ring.barriers.full[slot];
    full.arrive_expecting((GATHERS ? 0 : a.stage_bytes()) + b.stage_bytes() + scales.stage_bytes());
    b.load(stage + TileA::BYTES, step, full);
    scales.load(stage, step,
                [&](u32 target, const char* source, u32 bytes) { bulk_load(target, source, bytes, full); });
  };
  auto load_a = [&](u32 step, u32 slot) {
    if (!GATHERS) a.load(stages + slot * STAGE_BYTES, step, ring.barriers.full[slot]);
  };

  u32 step = tile.k_begin;
  if (work.position == blockIdx.x) {
    // Once A can load too, it should not queue behind more of B.
    const u32 most = min(tile.k_end - step, early_stages(params));
    u32 early = 0;
    for (; early < most && !__any_sync(WHOLE_WARP, followed.is_over(0)); early++) {
      if (elect_one()) load_b(step + early, early);
    }
    wait_for_earlier_kernels();
#pragma unroll 1
    for (u32 slot = 0; slot < early; slot++, step++, ring.advance()) {
      if (elect_one()) load_a(step, slot);
    }
  }
  // Unrolled, it would crowd the epilogue out of the instruction cache.
#pragma unroll 1
  for (; step < tile.k_end; step++, ring.advance()) {
    ring.wait_until_empty();
    if (elect_one()) {
      // Packed stages are read by ldmatrix, which the barrier alone does not order before TMA's writes.
      if constexpr (B_INPUT == Type::S4) fence_shared_for_async_units();
      load_b(step, ring.slot), load_a(step, ring.slot);
    }
  }
}
