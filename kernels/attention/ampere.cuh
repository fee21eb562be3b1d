// One part of a tile, by a block of four warps that all load and all multiply.
//
// Shared memory holds the tile's queries, then a step of keys, then a step of values. The values load while
// the keys are multiplied, and the next keys while the values are. If the warps share out the keys, each
// loads its own, and at the end their parts take the place of all three.
#pragma once
#include "attention/merge.cuh"
#include "attention/stage.cuh"

constexpr int KEYS_OFFSET = Staged<TILE_ROWS>::BYTES, VALUES_OFFSET = KEYS_OFFSET + Staged<STEP>::BYTES;
constexpr bool OWNS_KEYS = KEY_WARPS == WARPS;
static_assert(QUERY_STAGES == 1 && STAGES == 1 && VALUES_OFFSET + Staged<STEP>::BYTES == SHARED_BYTES);
static_assert(KEY_WARPS == 1 || OWNS_KEYS && WARPS * TILE_ROWS * sizeof(PartRow) <= SHARED_BYTES);

// Lets `refill` load over what has just been multiplied, and waits for the other stage.
template <class Refill> INLINE void swap_stages(Refill refill) {
  if (OWNS_KEYS) {
    __syncwarp();
    refill(), commit_copies();
    wait_for_copies<1>();
    __syncwarp();
  } else {
    wait_for_copies<0>();
    __syncthreads();
    refill(), commit_copies();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) attend(const __grid_constant__ Params params) {
  extern __shared__ uint4 shared_memory[];
  const Part part(params, blockIdx.x, 1, [&] { follow_and_check_lengths(params); });
  follow_earlier_kernels();
  const Tile& tile = part.tile;
  if (tile.rows == 0) return;
  const Range keys = part.sight.keys;
  const u32 warp = warp_index(), first_row = warp / KEY_WARPS * WARP_ROWS, run = warp % KEY_WARPS;
  const u32 shared = shared_address(shared_memory), own_run = shared + run * WARP_KEYS * PITCH;
  auto load = [&](const Tensor& tensor, u32 offset, u32 first) {
    if (first < keys.end) stage_step<WARPS>(params, tile, tensor, shared + offset, warp, first, keys);
  };

  load(params.keys, KEYS_OFFSET, keys.begin);
  stage_queries<WARPS>(params, tile, shared, warp), commit_copies();
  Tally tally;
  Sums sums = {};
  for (u32 first = keys.begin; first < keys.end; first += STEP) {
    swap_stages([&] { load(params.values, VALUES_OFFSET, first); });
    // Every warp has loaded some of the queries.
    if (OWNS_KEYS && first == keys.begin) __syncthreads();
    Logits logits = {};
    multiply_keys(logits, shared + first_row * PITCH, own_run + KEYS_OFFSET);

    swap_stages([&] { load(params.keys, KEYS_OFFSET, first + STEP); });
    make_logits(logits, params, tile, part.sight, first_row, first, run * WARP_KEYS);
    tally.weigh(logits, params);
    tally.rescale(sums);
    add_values(sums, logits, own_run + VALUES_OFFSET);
  }

  wait_for_copies<0>();
  if (!OWNS_KEYS) return finish_rows(sums, tally, params, part, first_row);
  PartRow* of_warps = reinterpret_cast<PartRow*>(shared_memory);
  __syncthreads();
  leave_part(sums, tally, params, of_warps + run * TILE_ROWS);
  __syncthreads();
  merge_warps(params, part, of_warps);
}
