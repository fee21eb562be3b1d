// The four warps that feed the Hopper mainloop. Each fills one ring, and runs as far ahead as that lets it.
//
//   scheduler  finds the block's next parts
//   queries    asks TMA for each part's rows, or copies them if a tile cuts through groups of heads
//   keys       asks TMA for each step
//   values     likewise
//
// A step that reaches past what any query sees comes by the warp's own copies instead, since a NaN there
// would survive a weight of 0.
#pragma once
#include "attention/stage.cuh"
#include "common/ptx/tma.cuh"
#include "common/ring.cuh"

constexpr int PART_SLOTS = 8, LOADING_WARPS = 3;

struct MappedParams {
  Params params;
  // The rows of a box. They divide a step, and any page.
  u32 box_keys;
  u32 maps_queries;
  // Of the keys, the values and, if they have one, the queries.
  TensorMap maps[3];
};

// Every part takes at least one step, so 0 says that the block has no more.
struct Scheduled {
  Part part;
  u32 steps;
};

// The keys' come first in each pair.
struct Rings {
  char queries[QUERY_STAGES][Staged<TILE_ROWS>::BYTES];
  char stages[2][STAGES][Staged<STEP>::BYTES];
  RingBarriers<QUERY_STAGES> query_barriers;
  RingBarriers<STAGES> stage_barriers[2];
  RingBarriers<PART_SLOTS> part_barriers;
  Scheduled parts[PART_SLOTS];

  INLINE void init() {
    query_barriers.init(1, WARPS);
    for (auto& barriers : stage_barriers) barriers.init(1, WARPS);
    part_barriers.init(1, LOADING_WARPS + WARPS);
  }
};

// One warp's place in a ring of staged rows.
template <int SLOTS, int ROWS> struct Stages : Ring<SLOTS> {
  u32 first;

  INLINE Stages(RingBarriers<SLOTS>& barriers, const void* rows)
      : Ring<SLOTS>{barriers}, first(shared_address(rows)) {}

  INLINE u32 address() const { return first + this->slot * Staged<ROWS>::BYTES; }

  // Each lane that `asks` gets the box of its panel from a `row` on.
  INLINE void request(const TensorMap* map, bool asks, u32 row, HeadCorner corner) {
    const u32 panel = lane_index() % PANELS;
    corner.along = panel * PANEL_WIDTH / ELEMENT;
    if (lane_index() == 0) this->full().arrive_expecting(Staged<ROWS>::BYTES);
    __syncwarp();
    if (asks)
      tma_load(address() + Staged<ROWS>::offset(row, panel * PANEL_CHUNKS), map, corner, this->full());
    __syncwarp();
  }

  // Hands over what the warp has copied itself.
  INLINE void publish_copies() {
    commit_copies();
    wait_for_copies<0>();
    fence_shared_for_async_units();
    __syncwarp();
    if (lane_index() == 0) this->full().arrive();
  }
};

using QueryStages = Stages<QUERY_STAGES, TILE_ROWS>;
using StepStages = Stages<STAGES, STEP>;

// Blocks take parts there and back, so that one with a long part gets a short one next.
INLINE void schedule(const Params& params, Rings& rings) {
  Ring<PART_SLOTS> ring = {rings.part_barriers};
  auto publish = [&](const Scheduled& scheduled) {
    ring.wait_until_empty();
    if (lane_index() == 0) rings.parts[ring.slot] = scheduled, ring.full().arrive();
    __syncwarp();
    ring.advance();
  };
  const u32 count = params.sharing.tiles * params.tiling.parts;
  for (u32 wave = 0;; wave++) {
    const u32 index = wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= count) return publish({});
    // Steps start on whole boxes.
    const Part part(params, index, STEP, [] {});
    if (part.tile.rows > 0) publish({part, max(divide_up(part.sight.keys.length(), STEP), 1)});
  }
}

template <class Load> INLINE void for_each_part(Rings& rings, Load load) {
  for (Ring<PART_SLOTS> ring = {rings.part_barriers};; ring.release()) {
    ring.wait_until_full();
    const Scheduled& scheduled = rings.parts[ring.slot];
    if (scheduled.steps == 0) return;
    load(scheduled.part, scheduled.steps);
    __syncwarp();
  }
}

INLINE void load_queries(const MappedParams& mapped, Rings& rings) {
  QueryStages stages(rings.query_barriers, rings.queries);
  for_each_part(rings, [&](const Part& part, u32) {
    stages.wait_until_empty();
    const Tile& tile = part.tile;
    if (mapped.maps_queries) {
      const Seat first = tile.seat(0);
      // This map has the heads before the rows.
      stages.request(mapped.maps + 2, lane_index() < PANELS, 0,
                     {0, first.head, first.place.row, tile.matrix});
    } else {
      stage_queries<1>(mapped.params, tile, stages.address(), 0);
      stages.publish_copies();
    }
    stages.advance();
  });
}

// Each lane asks for one box.
INLINE void request_boxes(const MappedParams& mapped, const Tile& tile, int which, u32 first,
                          StepStages& stages) {
  const u32 row = lane_index() / PANELS * mapped.box_keys;
  Place place;
  // A page past the last gives zeros.
  if (row < STEP && !tile.locate_key(mapped.params, first + row, place))
    place.matrix = mapped.params.tiling.pages;
  stages.wait_until_empty();
  stages.request(mapped.maps + which, row < STEP, row, {0, place.row, tile.key_head, place.matrix});
}

INLINE void load_steps(const MappedParams& mapped, Rings& rings, int which) {
  const Params& params = mapped.params;
  StepStages stages(rings.stage_barriers[which], rings.stages[which]);
  // TMA gives zeros past the end of a matrix.
  const bool ends_with_matrix = params.tiling.key_list == List::None && params.tiling.page_size == 0;
  for_each_part(rings, [&](const Part& part, u32 steps) {
    const Tile& tile = part.tile;
    const Range wanted = {tile.sequence.seen_by(0, tile.window).begin, tile.sequence.keys.length()};
    for (u32 first = part.sight.keys.begin; steps > 0; steps--, first += STEP, stages.advance()) {
      const bool has_keys = first < part.sight.keys.end;
      if (has_keys && first >= wanted.begin && (ends_with_matrix || first + STEP <= wanted.end)) {
        request_boxes(mapped, tile, which, first, stages);
      } else {
        stages.wait_until_empty();
        stage_step<1>(params, tile, which ? params.values : params.keys, stages.address(), 0, first,
                      has_keys ? wanted : Range{});
        stages.publish_copies();
      }
    }
  });
}

INLINE void produce(const MappedParams& mapped, Rings& rings, int warp) {
  if (warp == LOADING_WARPS) return schedule(mapped.params, rings);
  wait_for_earlier_kernels();
  warp < 2 ? load_steps(mapped, rings, warp) : load_queries(mapped, rings);
}
