// One part of a tile, by a block of four warps that all load and all multiply.
//
// Shared memory holds the tile's queries, then a step of keys, then a step of values. The values load while
// the keys are multiplied, and the next keys while the values are. At the end the warps' parts take the place
// of all three.
#pragma once
#include "attention/finish.cuh"
#include "common/ptx/shared.cuh"

constexpr int KEYS_OFFSET = TILE_ROWS * PITCH, VALUES_OFFSET = KEYS_OFFSET + STEP * PITCH;
static_assert(VALUES_OFFSET + STEP * PITCH == SHARED_BYTES &&
              KEY_WARPS * TILE_ROWS * sizeof(PartRow) <= SHARED_BYTES);

// So many threads load a row together, which reads a whole line of the cache.
constexpr int ROW_THREADS = 8;

// Starts loading the rows that `source_of(row)` finds. One that it does not, and all past a head's size, are
// zeros.
template <int ROWS, class Source> INLINE void stage(const Params& params, u32 target, Source source_of) {
  static_assert(ROWS % (THREADS / ROW_THREADS) == 0);
  const int row_bytes = params.tiling.size * ELEMENT;
#pragma unroll
  for (int turn = 0; turn < ROWS; turn += THREADS / ROW_THREADS) {
    const int row = turn + threadIdx.x / ROW_THREADS;
    const char* source = source_of(row);
#pragma unroll
    for (int first = 0; first < ROW_CHUNKS; first += ROW_THREADS) {
      const int along = (first + threadIdx.x % ROW_THREADS) * CHUNK;
      if (ROW_CHUNKS % ROW_THREADS != 0 && along >= ROW_CHUNKS * CHUNK) continue;
      const int bytes = source && along < row_bytes ? CHUNK : 0;
      // Even a copy of no bytes should have an address.
      const char* chunk = bytes ? source + along : params.workspace;
      if (params.is_aligned)
        copy_async(target + row * PITCH + along, chunk, bytes);
      else
        store_shared(target + row * PITCH + along, LooseChunk::fetch(chunk, 8 * bytes).realigned());
    }
  }
  commit_copies();
}

INLINE void stage_step(const Params& params, const Tile& tile, const Tensor& tensor, u32 target, Range keys) {
  stage<STEP>(params, target, [&](u32 row) -> const char* {
    Place place;
    return row < keys.length() && tile.locate_key(keys.begin + row, place) ? tensor.at(place, tile.key_head)
                                                                           : nullptr;
  });
}

// Also frees what the warps have been multiplying.
INLINE void wait_for_stage() {
  wait_for_copies<0>();
  __syncthreads();
}

INLINE Range keys_of_part(Range seen, u32 part, u32 parts) {
  const u32 share = divide_up(divide_up(seen.length(), parts), STEP) * STEP;
  const u32 begin = min(seen.begin + part * share, seen.end);
  return {begin, min(begin + share, seen.end)};
}

extern "C" __global__ void __launch_bounds__(THREADS) attend(const __grid_constant__ Params params) {
  extern __shared__ uint4 shared_memory[];
  follow_earlier_kernels();
  check_lengths(params);
  const u32 parts = params.tiling.parts, shared = shared_address(shared_memory);
  const Tile tile(params, blockIdx.x / parts);
  if (tile.rows == 0) return;
  const Range by_first = tile.seen_by_first(), by_last = tile.seen_by_last();
  const Range keys = keys_of_part({by_first.begin, by_last.end}, blockIdx.x % parts, parts);
  const u32 first_row = warp_index() / KEY_WARPS * WARP_ROWS, run = warp_index() % KEY_WARPS;
  const u32 own_run = shared + run * WARP_KEYS * PITCH;

  stage<TILE_ROWS>(params, shared, [&](u32 row) -> const char* {
    const Seat seat = tile.seat(row);
    return seat.is_live ? params.queries.at(seat.place, seat.head) : nullptr;
  });
  stage_step(params, tile, params.keys, shared + KEYS_OFFSET, keys);
  Running running;
  for (u32 first = keys.begin; first < keys.end; first += STEP) {
    wait_for_stage();
    stage_step(params, tile, params.values, shared + VALUES_OFFSET, {first, keys.end});
    Logits logits = {};
    multiply_keys(logits, shared + first_row * PITCH, own_run + KEYS_OFFSET);

    wait_for_stage();
    if (first + STEP < keys.end)
      stage_step(params, tile, params.keys, shared + KEYS_OFFSET, {first + STEP, keys.end});
    const bool are_all_seen = first >= by_last.begin && first + STEP <= min(by_first.end, keys.end);
    make_logits(logits, params, tile, first_row, {first + run * WARP_KEYS, keys.end}, are_all_seen);
    running.take(logits);
    add_values(running.sums, logits, own_run + VALUES_OFFSET);
  }

  wait_for_stage();
  PartRow* of_warps = reinterpret_cast<PartRow*>(shared_memory);
  leave_part(running, of_warps + run * TILE_ROWS + first_row);
  __syncthreads();
  finish_block(params, tile, of_warps);
}
