// One part of a tile, by a block whose warpgroups each have one job.
//
//   loader     one warpgroup   fills a ring of keys and a ring of values
//   consumers  two warpgroups  each load 64 rows of queries, and take turns on the tensor cores
//
// A consumer weighs one step's keys while the values of the step before are multiplied. Steps come by TMA.
// One that reaches past what any query sees comes by the loader's own copies, since a NaN there would survive
// a weight of 0. At the end the consumers' parts take the place of the rings.
#pragma once
#include "attention/finish.cuh"
#include "attention/stage.cuh"
#include "common/ptx/tma.cuh"
#include "common/ring.cuh"
#include "common/turns.cuh"

constexpr int STAGES = 2, CONSUMERS = THREADS / WARPGROUP;
static_assert(CONSUMERS == 2);

// The keys' come first in each pair.
struct MappedParams {
  Params params;
  // The rows of a box. They divide a step, and any page.
  u32 box_keys;
  TensorMap maps[2];
};

struct SharedMemory {
  char queries[CONSUMERS][Staged<WGMMA_ROWS>::BYTES];
  char stages[2][STAGES][Staged<STEP>::BYTES];
  RingBarriers<STAGES> barriers[2];
  Turns::Shared turns;
};
static_assert(sizeof(SharedMemory) <= SHARED_BYTES &&
              TILE_ROWS * sizeof(PartRow) <= sizeof(SharedMemory::queries) + sizeof(SharedMemory::stages));

// One party's place in the ring of keys or of values.
struct Stages : Ring<STAGES> {
  u32 first;

  INLINE Stages(SharedMemory& shared, int which)
      : Ring{shared.barriers[which]}, first(shared_address(shared.stages[which])) {}

  INLINE u32 address() const { return first + slot * Staged<STEP>::BYTES; }

  INLINE void release() {
    if (lane_index() == 0) empty().arrive();
    advance();
  }
};

// Each lane of a warp asks for one box.
INLINE void request_boxes(const MappedParams& mapped, const Tile& tile, int which, u32 first,
                          Stages& stages) {
  const u32 row = lane_index() / PANELS * mapped.box_keys, panel = lane_index() % PANELS;
  if (lane_index() == 0) stages.full().arrive_expecting(Staged<STEP>::BYTES);
  __syncwarp();
  if (row >= STEP) return;
  Place place;
  // A page past the last gives zeros.
  if (!tile.locate_key(first + row, place)) place.matrix = mapped.params.tiling.pages;
  const HeadCorner corner = {panel * PANEL_WIDTH / ELEMENT, place.row, tile.key_head, place.matrix};
  tma_load(stages.address() + Staged<STEP>::offset(row, panel * PANEL_CHUNKS), mapped.maps + which, corner,
           stages.full());
}

INLINE void load_step(const MappedParams& mapped, const Tile& tile, int which, u32 first, Stages& stages) {
  const Params& params = mapped.params;
  const Range wanted = {tile.sequence.seen_by(0, params.tiling.window).begin, tile.sequence.keys.length()};
  const bool is_whole = first >= wanted.begin && first + STEP <= wanted.end;
  stages.wait_until_empty();
  if (is_whole && threadIdx.x % WARPGROUP < WARP) {
    request_boxes(mapped, tile, which, first, stages);
  } else {
    if (!is_whole) {
      stage_step(params, tile, which ? params.values : params.keys, stages.address(), first, wanted);
      wait_for_copies<0>();
      fence_shared_for_async_units();
    }
    __syncwarp();
    if (lane_index() == 0) stages.full().arrive();
  }
  __syncwarp();
  stages.advance();
}

// In the order in which the consumers need them.
INLINE void load(const MappedParams& mapped, const Tile& tile, SharedMemory& shared, Range keys) {
  Stages of_keys(shared, 0), of_values(shared, 1);
  for (u32 first = keys.begin; first < keys.end + STEP; first += STEP) {
    if (first < keys.end) load_step(mapped, tile, 0, first, of_keys);
    if (first > keys.begin) load_step(mapped, tile, 1, first - STEP, of_values);
  }
}

INLINE void consume(Running& running, const Params& params, const Tile& tile, SharedMemory& shared,
                    const Sight& sight, int warp) {
  const int consumer = warp / 4;
  const u32 queries = shared_address(shared.queries[consumer]);
  stage_queries<WGMMA_ROWS>(params, tile, queries, consumer * WGMMA_ROWS);
  wait_for_copies<0>();
  fence_shared_for_async_units();
  sync_warpgroup(consumer);

  Stages keys(shared, 0), values(shared, 1);
  Turns turns = {shared.turns, consumer};
  Logits logits;
  Weights weights;
  // The shuffle lets the compiler see that the loop around wgmma is uniform.
  const u32 steps = __shfl_sync(WHOLE_WARP, divide_up(sight.keys.length(), STEP), 0);
  auto weigh = [&](u32 step) {
    pin_all(logits);
    keys.release();
    make_logits(logits, params, tile, sight, warp * WARP_ROWS, sight.keys.begin + step * STEP, 0);
    running.weigh(logits, params);
    // Without this loop between them, ptxas would wait for the values before it weighs.
    pin_all(logits);
    if (step + 1 < steps) keys.wait_until_full();
  };
  auto end_values = [&] {
    wgmma_wait<0>();
    pin_all(running.sums), weights.pin_all();
    values.release();
  };

  keys.wait_until_full();
  start_multiplying_keys(logits, queries, keys.address());
  wgmma_wait<0>();
  weigh(0);
  weights.round(logits);
  for (u32 step = 1; step < steps; step++) {
    values.wait_until_full();
    turns.take();
    start_multiplying_keys(logits, queries, keys.address());
    start_adding_values(running.sums, weights, values.address());
    turns.pass();
    wgmma_wait<1>();
    weigh(step);
    end_values();
    running.rescale();
    weights.round(logits);
  }
  values.wait_until_full();
  start_adding_values(running.sums, weights, values.address());
  end_values();
}

extern "C" __global__ void __launch_bounds__(THREADS + WARPGROUP, 1)
    attend(const __grid_constant__ MappedParams mapped) {
  extern __shared__ __align__(1024) SharedMemory memory[];
  SharedMemory& shared = memory[0];
  const Params& params = mapped.params;
  const int warp = warp_index();
  if (threadIdx.x == 0) {
    for (auto& barriers : shared.barriers) barriers.init(WARPGROUP / WARP, WARPS);
    shared.turns.init();
  }
  if (warp == WARPS && lane_index() < 2) prefetch_map(mapped.maps + lane_index());
  publish_barriers<1>();
  follow_earlier_kernels();
  check_lengths(params);
  const Tile tile(params, blockIdx.x / params.tiling.parts);
  if (__shfl_sync(WHOLE_WARP, tile.rows, 0) == 0) return;
  // Steps start on whole boxes.
  const Sight sight(params, tile, STEP);
  const bool has_keys = __shfl_sync(WHOLE_WARP, sight.keys.length(), 0) > 0;

  if (warp >= WARPS) {
    give_up_registers<72>();
    if (has_keys) load(mapped, tile, shared, sight.keys);
    return;
  }
  claim_registers<216>();
  Running running;
  if (has_keys) consume(running, params, tile, shared, sight, warp);
  PartRow* of_warps = reinterpret_cast<PartRow*>(shared.queries);
  sync_first_threads<THREADS>();
  leave_part(running, params, of_warps + warp * WARP_ROWS);
  sync_first_threads<THREADS>();
  finish_block(params, tile, of_warps);
}
