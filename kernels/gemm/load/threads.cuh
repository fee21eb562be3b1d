// The Hopper loader for lines that TMA cannot address: two warpgroups carry each stage through
// their registers, and lay it out exactly as TMA would have.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ring.cuh"
#include "gemm/load/cursor.cuh"

constexpr int LOADER_WARPS = 8, STAGE_ARRIVALS = LOADER_WARPS;

template <class Producer>
INLINE void load_tile(const Params& params, const Work& work, u32 stages, Producer& ring, Barrier&,
                      int warp) {
  constexpr int TEAM = LOADER_WARPS * WARP;
  wait_for_earlier_kernels();
  Cursors<TEAM> from(params, work, warp * WARP + lane_index());
  for (u32 steps = work.tile.k_end - work.tile.k_begin; steps > 0; steps--, from.advance(), ring.advance()) {
    LooseChunk a[from.a.TURNS], b[from.b.TURNS];
    from.a.fetch(a);
    from.b.fetch(b);
    ring.wait_until_empty();
    const u32 stage = stages + ring.slot * STAGE_BYTES;
    from.a.deposit(stage, a);
    from.b.deposit(stage + TileA::BYTES, b);
    fence_shared_for_async_units();
    __syncwarp();
    if (lane_index() == 0) ring.full().arrive();
  }
}
