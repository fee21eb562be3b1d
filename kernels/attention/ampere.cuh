// One part of a tile, by a block of four warps that all load and all multiply.
//
// Shared memory holds the tile's queries, then a step of keys, then a step of values. The values load while
// the keys are multiplied, and the next keys while the values are. At the end the warps' parts take the place
// of all three.
#pragma once
#include "attention/finish.cuh"
#include "attention/stage.cuh"

constexpr int KEYS_OFFSET = Staged<TILE_ROWS>::BYTES, VALUES_OFFSET = KEYS_OFFSET + Staged<STEP>::BYTES;
static_assert(THREADS == LOADERS && VALUES_OFFSET + Staged<STEP>::BYTES == SHARED_BYTES);
static_assert(KEY_WARPS * TILE_ROWS * sizeof(PartRow) <= SHARED_BYTES);

// Also frees what the warps have been multiplying.
INLINE void wait_for_stage() {
  wait_for_copies<0>();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS) attend(const __grid_constant__ Params params) {
  extern __shared__ uint4 shared_memory[];
  follow_earlier_kernels();
  check_lengths(params);
  const Tile tile(params, blockIdx.x / params.tiling.parts);
  if (tile.rows == 0) return;
  const Sight sight(params, tile, 1);
  const Range keys = sight.keys;
  const u32 first_row = warp_index() / KEY_WARPS * WARP_ROWS, run = warp_index() % KEY_WARPS;
  const u32 shared = shared_address(shared_memory), own_run = shared + run * WARP_KEYS * PITCH;

  stage_queries<TILE_ROWS>(params, tile, shared, 0);
  stage_step(params, tile, params.keys, shared + KEYS_OFFSET, keys.begin, keys);
  Running running;
  for (u32 first = keys.begin; first < keys.end; first += STEP) {
    wait_for_stage();
    stage_step(params, tile, params.values, shared + VALUES_OFFSET, first, keys);
    Logits logits = {};
    multiply_keys(logits, shared + first_row * PITCH, own_run + KEYS_OFFSET);

    wait_for_stage();
    if (first + STEP < keys.end)
      stage_step(params, tile, params.keys, shared + KEYS_OFFSET, first + STEP, keys);
    make_logits(logits, params, tile, sight, first_row, first, run * WARP_KEYS);
    running.weigh(logits, params);
    running.rescale();
    add_values(running.sums, logits, own_run + VALUES_OFFSET);
  }

  wait_for_stage();
  PartRow* of_warps = reinterpret_cast<PartRow*>(shared_memory);
  leave_part(running, params, of_warps + run * TILE_ROWS + first_row);
  __syncthreads();
  finish_block(params, tile, of_warps);
}
