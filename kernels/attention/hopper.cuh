// The Hopper mainloop: persistent blocks, in which one warpgroup loads and the others consume.
//
// Each consumer has 64 of a tile's rows. It weighs a step's keys while the values of the step before are
// multiplied, even if that was the last step of another part. The other consumers fill its gaps.
#pragma once
#include "attention/hopper_loaders.cuh"
#include "attention/merge.cuh"
#include "common/ptx/launch.cuh"

constexpr int CONSUMERS = THREADS / WARPGROUP;
constexpr int LOADER_REGISTERS = CONSUMERS == 2 ? 56 : 32, CONSUMER_REGISTERS = CONSUMERS == 2 ? 224 : 112;
static_assert((CONSUMERS == 2 || CONSUMERS == 4) && sizeof(Rings) <= SHARED_BYTES);

class Consumer {
  const Params& params;
  Rings& rings;
  const int warp;
  QueryStages queries = {rings.query_barriers, rings.queries};
  StepStages keys = {rings.stage_barriers[0], rings.stages[0]};
  StepStages values = {rings.stage_barriers[1], rings.stages[1]};
  // The parts whose keys and whose values are being multiplied.
  Ring<PART_SLOTS> leading = {rings.part_barriers}, trailing = {rings.part_barriers};

  u32 steps, own_queries;
  Sight sight;
  Tally tally;
  Logits logits;
  Weights weights;
  Sums sums = {};

  // Returns whether there is one.
  INLINE bool begin_part() {
    leading.wait_until_full();
    const Scheduled& scheduled = rings.parts[leading.slot];
    // The shuffles let the compiler see that wgmma's loops and operands are uniform.
    steps = __shfl_sync(WHOLE_WARP, scheduled.steps, 0);
    own_queries = __shfl_sync(WHOLE_WARP, queries.address() + warp / 4 * WGMMA_ROWS * PANEL_WIDTH, 0);
    sight = scheduled.part.sight, tally = {};
    if (steps > 0) queries.wait_until_full();
    return steps > 0;
  }

  INLINE void weigh(u32 step) {
    pin_all(logits);
    keys.release();
    if (step + 1 == steps) queries.release();
    const Tile& tile = rings.parts[leading.slot].part.tile;
    make_logits(logits, params, tile, sight, warp * WARP_ROWS, sight.keys.begin + step * STEP, 0);
    tally.weigh(logits, params);
    pin_all(logits);
  }

  INLINE void end_values() {
    wgmma_wait<0>();
    pin_all(sums), weights.pin_all();
    values.release();
  }

  // Weighs one step, and adds the values of the one before.
  INLINE void overlap(u32 step) {
    keys.wait_until_full(), values.wait_until_full();
    start_multiplying_keys(logits, own_queries, keys.address());
    start_adding_values(sums, weights, values.address());
    wgmma_wait<1>();
    weigh(step);
    // This returns at once. Without its loop, ptxas would wait for the values before it weighs.
    values.wait_until_full();
    end_values();
  }

  INLINE void end_part(const Tally& whole) {
    finish_rows(sums, whole, params, rings.parts[trailing.slot].part, warp * WARP_ROWS);
    __syncwarp();
    trailing.release();
    sums = {};
  }

 public:
  INLINE Consumer(const Params& params, Rings& rings, int warp) : params(params), rings(rings), warp(warp) {}

  INLINE void run() {
    if (!begin_part()) return;
    keys.wait_until_full();
    start_multiplying_keys(logits, own_queries, keys.address());
    wgmma_wait<0>();
    weigh(0);
    weights.round(logits);
    while (true) {
      for (u32 step = 1; step < steps; step++) {
        overlap(step);
        tally.rescale(sums);
        weights.round(logits);
      }
      const Tally whole = tally;
      leading.advance();
      if (!begin_part()) {
        values.wait_until_full();
        start_adding_values(sums, weights, values.address());
        end_values();
        return end_part(whole);
      }
      overlap(0);
      weights.round(logits);
      end_part(whole);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS + WARPGROUP, 1)
    attend(const __grid_constant__ MappedParams mapped) {
  extern __shared__ __align__(1024) Rings memory[];
  Rings& rings = memory[0];
  const int warp = warp_index();
  if (threadIdx.x == 0) rings.init();
  if (warp == WARPS && lane_index() < 2 + mapped.maps_queries) prefetch_map(mapped.maps + lane_index());
  publish_barriers<1>();
  follow_and_check_lengths(mapped.params);
  if (warp >= WARPS) {
    give_up_registers<LOADER_REGISTERS>();
    produce(mapped, rings, warp - WARPS);
  } else {
    claim_registers<CONSUMER_REGISTERS>();
    follow_earlier_kernels();
    Consumer(mapped.params, rings, warp).run();
  }
}
