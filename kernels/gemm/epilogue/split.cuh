// Adds up the parts of a tile's K. Each stores its sums and counts itself in. The last to arrive adds all the
// parts in their own order, so the result does not depend on who was last, and no block waits for another.
#pragma once
#include "common/ptx/atomic.cuh"
#include "common/ptx/barrier.cuh"
#include "gemm/fragment.cuh"

// The warps that must finish in the same block, because they stage D together.
struct Finishers {
  static constexpr int COUNT = TRANSPOSED && STAGING_BUFFERS > 0 ? 4 : 1;
  const int warp;

  INLINE int first_warp() const { return warp / COUNT * COUNT; }
  INLINE bool leads() const { return warp % COUNT == 0 && lane_index() == 0; }

  // It also orders their accesses to memory.
  INLINE bool any(bool says) const {
    if constexpr (COUNT > 1) says = any_in_warpgroup(warp / 4, says);
    __syncwarp();
    return __any_sync(WHOLE_WARP, says);
  }
};

constexpr int QUADS = WARP_Y / 8;

// Where this thread's sums of one part start.
INLINE Quad* place_of_part(const Params& params, const Work& work, int warp, u32 part) {
  const u64 warp_slot = u64(work.parts.slot_of(part, CLUSTER_SIZE)) * WARPS + warp;
  return params.partials + warp_slot * (X_BLOCKS * QUADS * WARP) + lane_index();
}

// Calls `visit(four sums, their distance from that place, whether the tile holds them)`.
template <class Visit> INLINE void for_each_quad(Fragment& fragment, const Patch& patch, Visit visit) {
  // Without a branch around each run, the compiler starts every load at once and runs out of registers.
  constexpr int RUN_QUADS = (WARPS <= 8 && X_BLOCKS * QUADS <= 32 ? 16 : 4) / X_BLOCKS;
  const int ys = __shfl_sync(WHOLE_WARP, patch.ys_left, 0);
#pragma unroll
  for (int first = 0; first < QUADS; first += RUN_QUADS) {
    if (8 * first >= ys) break;
#pragma unroll
    for (int at = first * X_BLOCKS; at < min(first + RUN_QUADS, QUADS) * X_BLOCKS; at++) {
      const int block = at % X_BLOCKS, quad = at / X_BLOCKS;
      visit(&fragment.sums[block][4 * quad], at * WARP, patch.holds(block * X_BLOCK_STRIDE, 8 * quad));
    }
  }
}

// Returns whether this part was the last. Tiles that share their rows' results count as one.
INLINE bool leave_part(Fragment& fragment, Epilogue& epilogue, const Params& params, const Work& work,
                       const Patch& patch) {
  const Finishers finishers = {patch.warp};
  const u32 along_row = Epilogue::ROW_SHARERS > 1 ? blockIdx.x % CLUSTER_SIZE / CLUSTER_M * CLUSTER_M : 0;
  u32* count = params.arrivals + (work.parts.first_slot - along_row) * WARPS + finishers.first_warp();
  const u32 last = work.parts.count * Epilogue::ROW_SHARERS - 1;
  // The first part of a streamed tile usually ends last, and can then keep its sums to itself.
  const bool may_keep = Epilogue::ROW_SHARERS == 1 && params.streams.steps > 0 && work.tile.split == 0;
  if (__any_sync(WHOLE_WARP, may_keep) && finishers.any(finishers.leads() && read_count(count) == last)) {
    if (finishers.leads()) *count = 0;
    return true;
  }
  Quad* place = place_of_part(params, work, patch.warp, work.tile.split);
  for_each_quad(fragment, patch, [&](Sum* sums, int at, bool held) {
    if (held) __stcg(place + at, Quad{sums[0], sums[1], sums[2], sums[3]});
  });
  finishers.any(false);
  // The last arrival wraps the count to 0, ready for the next launch.
  return epilogue.any_in_row(finishers.any(finishers.leads() && count_in(count, last) == last), patch.warp);
}

// Returns whether this warp now holds the finished sums.
INLINE bool add_up_parts(Fragment& fragment, Epilogue& epilogue, const Params& params, const Work& work,
                         const Patch& patch) {
  if (!leave_part(fragment, epilogue, params, work, patch)) return false;
  const bool holds_first = __any_sync(WHOLE_WARP, work.tile.split == 0);
  const u32 count = __shfl_sync(WHOLE_WARP, work.parts.count, 0);
  // Adding minus zero changes no bit.
  const Sum nothing = -0.0f;
  if (!holds_first) fragment.for_each([&](Sum& sum, int, int) { sum = nothing; });
  // Each round waits for the cache, so it asks for as many parts as there are registers for.
  constexpr int SUMS = Fragment::XS * Fragment::YS, ROOM = BLOCKS_PER_UNIT == 1 && WARPS <= 8 ? 128 : 64;
  constexpr int AT_ONCE = 4 * SUMS <= ROOM ? 4 : 2 * SUMS <= ROOM ? 2 : 1;
#pragma unroll 1
  for (u32 first = holds_first; first < count; first += AT_ONCE) {
    for_each_quad(fragment, patch, [&](Sum* sums, int at, bool held) {
#pragma unroll
      for (int next = 0; next < AT_ONCE; next++) {
        const Quad* place = place_of_part(params, work, patch.warp, first + next) + at;
        Quad more = {nothing, nothing, nothing, nothing};
        if (held && first + next < count) more = __ldcg(place);
        sums[0] += more.x, sums[1] += more.y, sums[2] += more.z, sums[3] += more.w;
      }
    });
  }
  return true;
}
