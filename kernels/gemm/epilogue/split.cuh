// Adds up the parts of a tile's K. Each stores its sums and counts itself in. The last to arrive adds all the
// parts in their own order, so the result does not depend on who was last, and no block waits for another.
#pragma once
#include "common/ptx/atomic.cuh"
#include "common/ptx/barrier.cuh"
#include "gemm/fragment.cuh"

INLINE void add_bits(float& sum, u32 bits) { sum += __uint_as_float(bits); }
INLINE void add_bits(int& sum, u32 bits) { sum += int(bits); }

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

// Calls `visit(four sums, their place in memory, whether the tile holds them)` on a warp's share of a part.
template <class Visit>
INLINE void for_each_quad(Fragment& fragment, const Params& params, const Work& work, const Patch& patch,
                          u32 part, Visit visit) {
  constexpr int QUADS = WARP_Y / 8;
  // Without a branch around each run, the compiler starts every load at once and runs out of registers.
  constexpr int RUN_QUADS = (WARPS <= 8 && X_BLOCKS * QUADS <= 32 ? 16 : 4) / X_BLOCKS;
  const u64 warp_slot = u64(work.parts.slot_of(part, CLUSTER_SIZE)) * WARPS + patch.warp;
  const int ys = __shfl_sync(WHOLE_WARP, patch.ys_left, 0);
  uint4* places = params.partials + warp_slot * (X_BLOCKS * QUADS * WARP) + lane_index();
#pragma unroll
  for (int first = 0; first < QUADS; first += RUN_QUADS) {
    if (8 * first >= ys) break;
#pragma unroll
    for (int at = first * X_BLOCKS; at < min(first + RUN_QUADS, QUADS) * X_BLOCKS; at++) {
      const int block = at % X_BLOCKS, quad = at / X_BLOCKS;
      visit(&fragment.sums[block][4 * quad], places + at * WARP,
            patch.holds(block * X_BLOCK_STRIDE, 8 * quad));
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
  for_each_quad(fragment, params, work, patch, work.tile.split, [](Sum* sums, uint4* place, bool held) {
    if (held) __stcg(place, {bits_of(sums[0]), bits_of(sums[1]), bits_of(sums[2]), bits_of(sums[3])});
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
  // Adding to minus zero changes no bit.
  if (!holds_first) fragment.for_each([](Sum& sum, int, int) { sum = -0.0f; });
  // Small parts are all requested at once.
  constexpr int SUMS = Fragment::XS * Fragment::YS, AT_ONCE = SUMS <= 16 ? 4 : SUMS <= 32 ? 2 : 1;
#pragma unroll AT_ONCE
  for (u32 part = holds_first; part < count; part++) {
    for_each_quad(fragment, params, work, patch, part, [](Sum* sums, const uint4* place, bool held) {
      const uint4 more = held ? __ldcg(place) : uint4{};
      add_bits(sums[0], more.x), add_bits(sums[1], more.y), add_bits(sums[2], more.z),
          add_bits(sums[3], more.w);
    });
  }
  return true;
}
