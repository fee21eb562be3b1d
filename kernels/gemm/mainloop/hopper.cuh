// The Hopper mainloop: persistent blocks whose warps each have one job.
//
//   scheduler  one warp        finds the block's next tiles            -> ring of Work
//   loader     LOADER_WARPS    fills stages with A and B               -> ring of stages
//   consumers  TEAMS of WARPS  run wgmma, then the epilogue and store
//
// The loader runs ahead into the next tile while the consumers finish this one. A stage is free
// once every consumer of the whole cluster has read it, since any block may multicast into it.
// Two teams take alternate tiles.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ptx/wgmma.cuh"
#include "common/turns.cuh"
#include "gemm/epilogue/finish.cuh"
#include "gemm/epilogue/store_staged.cuh"
#include "gemm/load/describe.cuh"
#include "gemm/mainloop/accumulate.cuh"
#include "gemm/mainloop/scheduler.cuh"

// A whole warpgroup of loaders has its first warp schedule too.
constexpr bool SCHEDULER_HAS_A_WARP = LOADER_WARPS < 4;
constexpr int CONSUMER_WARPS = TEAMS * WARPS;
// All warpgroups start with the same registers, and several consumers need the producers' share.
constexpr bool MOVES_REGISTERS = SCHEDULER_HAS_A_WARP && CONSUMER_WARPS >= 8 && BLOCKS_PER_UNIT == 1;
// Gathering holds an address for each row.
constexpr int PRODUCER_REGISTERS = GATHERS ? 104 : 56;
constexpr int THREADS = WARP * (CONSUMER_WARPS + (MOVES_REGISTERS ? 4 : LOADER_WARPS + SCHEDULER_HAS_A_WARP));
constexpr int BLOCK_REGISTERS = 65536 / THREADS / 8 * 8 * (THREADS / WARPGROUP);
constexpr int CONSUMER_REGISTERS = (BLOCK_REGISTERS - PRODUCER_REGISTERS) / (CONSUMER_WARPS / 4) / 8 * 8;

struct SharedMemory {
  // The stages, then each warpgroup's staging.
  char tiles[STAGES * STAGE_BYTES + CONSUMER_WARPS / 4 * StagedStore::BYTES];
  RingBarriers<STAGES> stage_barriers;
  RingBarriers<WORK_SLOTS> work_barriers;
  Work work[WORK_SLOTS];
  // Its one phase ends when the earlier kernels have.
  Barrier followed;
  Turns::Shared turns;
  Epilogue::Shared epilogues[TEAMS];
};
static_assert(sizeof(SharedMemory) <= SHARED_BYTES,
              "the manifest must size shared memory as the kernel does");

// Calls `process` on each of the block's tiles, and `before` ahead of each wait for one.
template <class Before, class Process>
INLINE void for_each_work(SharedMemory& shared, Before before, Process process) {
  for (Ring<WORK_SLOTS> ring = {shared.work_barriers};; ring.release()) {
    before();
    ring.wait_until_full();
    const Work& work = shared.work[ring.slot];
    if (work.position == NO_TILE) return;
    process(work);
    // One lane then releases the slot for all. racecheck does not follow that, and reports a hazard.
    __syncwarp();
  }
}

INLINE void produce(const Params& params, SharedMemory& shared, int warp) {
  if (SCHEDULER_HAS_A_WARP && warp == LOADER_WARPS) {
    Scheduler scheduler(params, shared.work_barriers, shared.work);
    if (Scheduler::starts_early(params) && !scheduler.publish_first()) return;
    while (scheduler.publish()) {}
  } else if (warp < LOADER_WARPS) {
    Ring<STAGES> ring = {shared.stage_barriers};
    auto load = [&](const Work& work) {
      load_tile(params, work, shared_address(shared.tiles), ring, shared.followed, warp);
    };
    if constexpr (SCHEDULER_HAS_A_WARP) {
      for_each_work(shared, [] {}, load);
    } else {
      Scheduler scheduler(params, shared.work_barriers, shared.work);
      auto schedule = [&] {
        if (warp == 0) scheduler.publish();
      };
      for_each_work(shared, schedule, load);
    }
    // A thread must outlive its copies.
    if constexpr (GATHERS) commit_copies(), wait_for_copies<0>();
    // The block must outlive the other blocks' last arrivals at its barriers.
    if constexpr (CLUSTER_SIZE > 1) {
      for (int stage = 0; stage < STAGES; stage++, ring.advance()) ring.wait_until_empty();
    }
  }
}

// The two warpgroups of one team can take turns too, when the ring holds the whole of K.
INLINE bool takes_turns(int steps) {
  return TEAMS == 2 || WARPS == 8 && Multiplier::STAGES_IN_FLIGHT > 0 && steps <= STAGES;
}

// A warpgroup past the last row leaves the tensor cores to the other. In the kernels that overwrite
// their sums, that branch would cost registers.
constexpr bool SKIPS_ROWS = !TRANSPOSED && !Multiplier::OVERWRITES;

INLINE void consume(const Params& params, SharedMemory& shared, int consumer) {
  const int team = consumer / WARPS, warp = consumer % WARPS;
  Ring<STAGES> ring = {shared.stage_barriers};
  Turns turns = {shared.turns, consumer / 4};
  StagedStore staged = {shared_address(shared.tiles) + STAGES * STAGE_BYTES +
                        consumer / 4 * StagedStore::BYTES};
  Epilogue epilogue;
  epilogue.attach(shared.epilogues[team]);
  u32 tiles = 0;
  auto process = [&](const Work& work) {
    // The shuffles let the compiler see that the branches around wgmma are uniform.
    const int steps = __shfl_sync(WHOLE_WARP, work.tile.k_end - work.tile.k_begin, 0);
    if (TEAMS > 1 && tiles++ % TEAMS != team) return ring.skip(steps);
    const int rows = __shfl_sync(WHOLE_WARP, work.rows(), 0);
    const int ys = TRANSPOSED ? rows : __shfl_sync(WHOLE_WARP, work.columns(), 0);
    auto pass_turn = [&] {
      if (takes_turns(steps)) turns.pass();
    };
    epilogue.prefetch(params, work, warp);
    if (takes_turns(steps)) turns.take();
    Fragment fragment;
    if (steps == 0 || !Multiplier::OVERWRITES) fragment.clear();
    if (SKIPS_ROWS && warp / 4 * WGMMA_ROWS >= rows) {
      for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        release_stage(ring.empty());
      }
    } else if (steps > 0) {
      Multiplier multiplier(params, work, warp);
      accumulate_narrowest<1, TILE_Y / Y_STEP>(ys, fragment, multiplier, shared_address(shared.tiles), ring,
                                               steps, pass_turn);
    } else {
      pass_turn();
    }
    Multiplier::finish(fragment);
    finish_tile(fragment, epilogue, params, work, warp, [&](Values& values, const Patch& patch) {
      if (STAGING_BUFFERS > 0 && params.d_layout != StoreLayout::Strided) {
        staged.store(values, params, work, warp, ys);
      } else {
        store_directly(values, params, work, patch);
      }
    });
  };
  for_each_work(shared, [] {}, process);
  wait_for_tma_stores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_UNIT)
    gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) SharedMemory memory[];
  SharedMemory& shared = memory[0];
  const int warp = warp_index();
  if (SCHEDULER_HAS_A_WARP && warp == CONSUMER_WARPS + LOADER_WARPS && Scheduler::starts_early(params))
    Scheduler::find_first(params, shared.work[0]);
  if (threadIdx.x == 2 * WARP) shared.work_barriers.init(WARP, LOADER_WARPS + CONSUMER_WARPS);
  if (threadIdx.x == 0) {
    shared.stage_barriers.init(STAGE_ARRIVALS, WARPS * CLUSTER_SIZE);
    shared.followed.init(1), shared.turns.init();
    for (Epilogue::Shared& epilogue : shared.epilogues) epilogue.init();
  }
  if (warp == 1 && lane_index() < MAPS_PER_GROUP && !params.table) prefetch_map(params.maps + lane_index());
  publish_barriers<CLUSTER_SIZE>();

  if (warp >= CONSUMER_WARPS) {
    if constexpr (MOVES_REGISTERS) give_up_registers<PRODUCER_REGISTERS>();
    produce(params, shared, warp - CONSUMER_WARPS);
  } else {
    if constexpr (MOVES_REGISTERS) claim_registers<CONSUMER_REGISTERS>();
    follow_earlier_kernels();
    if (threadIdx.x == 0) shared.followed.arrive();
    consume(params, shared, warp);
  }
}
