// The warp of a Hopper block that finds its tiles, and hands them to the others through a ring.
#pragma once
#include "common/lanes.cuh"
#include "common/ptx/launch.cuh"
#include "common/ptx/tma.cuh"
#include "common/ring.cuh"
#include "gemm/params.cuh"

// With a short K, the loader is as many tiles ahead as there are stages.
constexpr int WORK_SLOTS = 8;

// Finds the tiles of ragged rows from their ends alone, which saves a launch. The lanes hold 32 groups at a
// time, and only move on.
class EndsWalk {
  static constexpr int AT_ONCE = 5;
  // Of this lane: its group, and the end of that group's tiles.
  u32 group = lane_index() - WARP, end = 0;

  // Groups past the last have none. A bad one is noted.
  static INLINE u32 tiles_in(const Params& params, u32 index, u32& first_bad) {
    const u32 last = params.order.group_count - 1;
    Group derived;
    if (!derive_group(derived, params, Sizes::RaggedRows, min(index, last)))
      first_bad = min(first_bad, min(index, last));
    return index <= last ? tiles_of(derived, constant_order(params)) : 0;
  }

 public:
  // Bad sizes make it 0.
  static INLINE u32 count_tiles(const Params& params) {
    u32 tiles = 0, first_bad = NO_GROUP;
    for (u32 first = 0; first < params.order.group_count; first += AT_ONCE * WARP) {
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++)
        tiles += tiles_in(params, first + at * WARP + lane_index(), first_bad);
    }
    first_bad = __reduce_min_sync(WHOLE_WARP, first_bad);
    if (first_bad != NO_GROUP) refuse_sizes(params, first_bad);
    return first_bad == NO_GROUP ? __reduce_add_sync(WHOLE_WARP, tiles) : 0;
  }

  INLINE void locate(Work& work, const Params& params, u32 index) {
    for (u32 passed, ignored = 0; (passed = __shfl_sync(WHOLE_WARP, end, WARP - 1)) <= index;) {
      group += WARP;
      end = passed + sum_up_to_lane(tiles_in(params, group, ignored));
    }
    if (lane_index() != __popc(__ballot_sync(WHOLE_WARP, end <= index))) return;
    Order order = constant_order(params);
    order.group_count = 1;
    Group own;
    derive_group(own, params, Sizes::RaggedRows, group);
    own.first_tile = end - tiles_of(own, order);
    work.group = own, work.tile = locate_tile(order, &own, index), work.tile.group = group;
  }
};

class Scheduler {
  const Params& params;
  Ring<WORK_SLOTS> ring;
  Work* slots;
  u32 tile_count, position = blockIdx.x, described_group = NO_GROUP;
  EndsWalk walk;

  INLINE void look_up(Work& work, u32 index) {
    const int lane = lane_index();
    if (!params.table) {
      const Tile tile = locate_lone_tile(params, index);
      if (lane == 0) work.group = params.lone_group, work.tile = tile;
      return;
    }
    const Tile tile = locate_tile(constant_order(params), params.table, index);
    static_assert(sizeof(Group) <= 32 * sizeof(u64), "a warp copies the group in one round");
    if (lane < sizeof(Group) / sizeof(u64)) {
      reinterpret_cast<u64*>(&work.group)[lane] =
          reinterpret_cast<const u64*>(params.table + tile.group)[lane];
    }
    if (lane == 0) work.tile = tile;
    if (tile.group != described_group && lane < MAPS_PER_GROUP) {
      acquire_map(params.maps_of(tile.group) + lane);
    }
    described_group = tile.group;
  }

  INLINE void hand_over() {
    ring.full().arrive();
    ring.advance();
    position += gridDim.x;
  }

 public:
  INLINE Scheduler(const Params& params, RingBarriers<WORK_SLOTS>& barriers, Work* slots)
      : params(params), ring{barriers}, slots(slots) {
    // An earlier pass writes the table, and an earlier kernel may write the ends.
    if (params.table || params.walks_ends() && !params.follows_a) wait_for_earlier_kernels();
    tile_count = params.walks_ends() ? EndsWalk::count_tiles(params) : params.tile_count();
  }

  // A lone group's first tile depends on no earlier kernel, and can be found while the barriers are made.
  static INLINE bool starts_early(const Params& params) {
    return !params.table && !params.sizes && !params.has_picks();
  }

  static INLINE void find_first(const Params& params, Work& work) {
    const Turn turn = take_turn(params, params.order.tile_count, blockIdx.x);
    Tile tile = locate_lone_tile(params, turn.index);
    const Parts parts = cut_to(turn, constant_order(params), tile);
    const u32 position = turn.index == NO_TILE ? NO_TILE : blockIdx.x;
    if (lane_index() == 0) work = {params.lone_group, tile, parts, position};
  }

  // Takes the place of the first `publish`, once `find_first` has filled the first slot.
  INLINE bool publish_first() {
    hand_over();
    return slots[0].position != NO_TILE;
  }

  // Returns whether there was a tile to publish.
  INLINE bool publish() {
    const Turn turn = take_turn(params, tile_count, position);
    const bool more = turn.index != NO_TILE;
    ring.wait_until_empty();
    Work& work = slots[ring.slot];
    if (more) params.walks_ends() ? walk.locate(work, params, turn.index) : look_up(work, turn.index);
    __syncwarp();
    if (params.has_picks() && !params.follows_a) wait_for_earlier_kernels();
    if (lane_index() == 0) {
      work.position = more ? position : NO_TILE;
      if (SPLITS_K && more) work.parts = cut_to(turn, constant_order(params), work.tile);
      if (more && params.has_picks()) follow_picks(params, work);
    }
    hand_over();
    return more;
  }
};
