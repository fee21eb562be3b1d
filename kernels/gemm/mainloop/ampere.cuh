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
  Choose<DECODES, DecodingRefill<THREADS>, CopyingRefill<THREADS>> refill(params, work);
  // An empty commit past the last step keeps the count of pending copies the same throughout.
  auto begin_load = [&](int step, int slot) {
    if (step < steps) refill.begin(stage_at(slot), work.tile.k_begin + step);
    commit_copies();
  };
  auto end_load = [&](int step, int slot) {
    if (step < steps) refill.end(stage_at(slot));
  };

  for (int step = 0; step < STAGES - 1; step++) begin_load(step, step), end_load(step, step);
  Multiplier multiplier(params, work, warp);
  fragment.clear();
  for (int step = 0, slot = 0, free_slot = STAGES - 1; step < steps; step++) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    multiplier.fetch(stage_at(slot));
    multiplier.multiply<WARP_Y>(fragment, stage_at(slot), true,
                                [&] { begin_load(step + STAGES - 1, free_slot); });
    end_load(step + STAGES - 1, free_slot);
    free_slot = slot;
    slot = slot + 1 == STAGES ? 0 : slot + 1;
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char stages[];
  follow_earlier_kernels();
  const int warp = warp_index();
  for (u32 index = blockIdx.x; index < params.tile_count(); index += gridDim.x) {
    Fragment fragment;
    accumulate(fragment, params, locate_work(params, index), stages, warp);
    // Looking the tile up again is cheaper than the registers that would have held it.
    asm volatile("" : "+r"(index));
    const Work work = locate_work(params, index);
    Epilogue epilogue;
    epilogue.prefetch(params, work, warp);
    finish_tile(fragment, epilogue, params, work, warp,
                [&](Values& values, const Patch& patch) { store_directly(values, params, work, patch); });
  }
}
