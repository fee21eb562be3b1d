// Adds up the parts of a split K. Each warp stores its sums and counts itself in. The last to
// arrive adds all the parts in their own order, so the result does not depend on who was last.
#pragma once
#include "common/ptx/atomic.cuh"
#include "gemm/fragment.cuh"

INLINE void add_bits(float& sum, u32 bits) { sum += __uint_as_float(bits); }
INLINE void add_bits(int& sum, u32 bits) { sum += int(bits); }

INLINE bool is_split(const Params& params) { return SPLITS_K && params.order.splits > 1; }

// Returns whether this warp now holds the finished sums.
INLINE bool add_up_splits(Fragment& fragment, const Params& params, const Work& work, const Patch& patch) {
  const u32 splits = params.order.splits;
  constexpr int QUADS = WARP_Y / 8;
  const u32 first_index = work.index - work.tile.split * CLUSTER_SIZE;
  // Calls `visit(four sums, their place in memory)` on what the tile holds of a part.
  auto for_each_quad = [&](u32 split, auto visit) {
    const u64 warp_slot = u64(first_index + split * CLUSTER_SIZE) * WARPS + patch.warp;
    uint4* part = params.partials + warp_slot * (X_BLOCKS * QUADS * WARP) + lane_index();
#pragma unroll
    for (int at = 0; at < X_BLOCKS * QUADS; at++) {
      const int block = at / QUADS, quad = at % QUADS;
      visit(&fragment.sums[block][4 * quad], part + at * WARP, patch.holds(block * X_BLOCK_STRIDE, 8 * quad));
      // Without a limit the compiler starts every load at once, and runs out of registers.
      if (at % 16 == 15) __syncwarp();
    }
  };

  for_each_quad(work.tile.split, [](Sum* sums, uint4* place, bool held) {
    if (held) __stcg(place, {bits_of(sums[0]), bits_of(sums[1]), bits_of(sums[2]), bits_of(sums[3])});
  });
  __syncwarp();
  u32 earlier = 0;
  // The last arrival wraps the count to 0, ready for the next launch.
  if (lane_index() == 0) earlier = count_in(params.arrivals + first_index * WARPS + patch.warp, splits - 1);
  if (__shfl_sync(WHOLE_WARP, earlier, 0) != splits - 1) return false;
  __syncwarp();

  // Small parts are all requested at once.
  constexpr int AT_ONCE = X_BLOCKS * QUADS <= 4 ? 4 : X_BLOCKS * QUADS <= 8 ? 2 : 1;
  fragment.clear();
#pragma unroll AT_ONCE
  for (u32 split = 0; split < splits; split++) {
    for_each_quad(split, [](Sum* sums, const uint4* place, bool held) {
      const uint4 part = held ? __ldcg(place) : uint4{};
      add_bits(sums[0], part.x), add_bits(sums[1], part.y), add_bits(sums[2], part.z),
          add_bits(sums[3], part.w);
    });
  }
  return true;
}
