// The mainloop for sm_80 and later: every warp both loads and multiplies.
//
// Shared memory is a ring of STAGES stages. While one is multiplied, cp.async fills the others.
// Lines that are not on 16 bytes go through registers instead. Blocks stride through the tiles.
#pragma once
#include "common/ptx/launch.cuh"
#include "gemm/epilogue/finish.cuh"
#include "gemm/epilogue/store.cuh"
#include "gemm/load/refill.cuh"

constexpr int THREADS = WARPS * WARP;
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES,
              "the manifest must size shared memory as the kernel does");

// This family uses no tensor maps.
INLINE void describe_operand(const Params&, const Group&, u32, TensorMap*) {}

INLINE void accumulate(Fragment& fragment, const Params& params, const Work& work, char* stages, int warp) {
  const int steps = work.tile.k_end - work.tile.k_begin;
  auto stage_at = [stages](int slot) { return shared_address(stages) + slot * STAGE_BYTES; };
  Refill<THREADS> refill(params, work);
  // An empty commit past the last step keeps the count of pending copies the same throughout.
  auto begin_load = [&](int step, int slot) {
    if (step < steps) refill.begin(stage_at(slot), work.tile.k_begin + step);
    commit_copies();
  };
  auto end_load = [&](int step, int slot) {
    if (step < steps) refill.end(stage_at(slot));
  };
  Multiplier multiplier(params, work, warp);
  // Moves on to a step, once every warp has read the stage before it, which is then refilled.
  auto turn_to = [&](int step, int slot, int slot_before) {
    end_load(step + STAGES - 2, slot_before == 0 ? STAGES - 1 : slot_before - 1);
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    multiplier.fetch(stage_at(slot));
    begin_load(step + STAGES - 1, slot_before);
  };

  follow_earlier_kernels();
  for (int step = 0; step < STAGES - 1; step++) {
    if (step > 0) end_load(step - 1, step - 1);
    begin_load(step, step);
  }
  fragment.clear();
  turn_to(0, 0, STAGES - 1);
#pragma unroll 1
  for (int step = 0, slot = 0; step < steps; step++) {
    const int next = slot + 1 == STAGES ? 0 : slot + 1;
    multiplier.multiply<WARP_Y>(fragment, stage_at(slot), true, [&] { turn_to(step + 1, next, slot); });
    slot = next;
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_UNIT)
    gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char stages[];
  wait_for_sizes(params);
  const int warp = warp_index();
  for (u32 position = blockIdx.x;; position += gridDim.x) {
    const Turn turn = take_turn(params, params.tile_count(), position);
    if (turn.index == NO_TILE) return follow_earlier_kernels();
    Fragment fragment;
    accumulate(fragment, params, locate_work(params, turn), stages, warp);
    // Looking the tile up again is cheaper than the registers that would have held it.
    asm volatile("" : "+r"(position));
    const Work work = locate_work(params, take_turn(params, params.tile_count(), position));
    Epilogue epilogue;
    epilogue.prefetch(params, work, warp);
    finish_tile(fragment, epilogue, params, work, warp,
                [&](Values& values, const Patch& patch) { store_directly(values, params, work, patch); });
  }
}
