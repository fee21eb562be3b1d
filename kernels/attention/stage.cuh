// Loading rows into shared memory by four warps' own copies. The multiplier says where each chunk goes.
#pragma once
#include "attention/fragment.cuh"
#include "attention/tile.cuh"
#include "common/ptx/shared.cuh"

// So many threads load a row together, which reads a whole line of the cache.
constexpr int LOADERS = 4 * WARP, ROW_THREADS = 8;

// Starts loading the rows that `source_of(row)` finds. One that it does not, and all past a head's size, are
// zeros.
template <int ROWS, class Source> INLINE void stage(const Params& params, u32 target, Source source_of) {
  static_assert(ROWS % (LOADERS / ROW_THREADS) == 0);
  const int row_chunks = params.tiling.size * ELEMENT / CHUNK;
#pragma unroll
  for (int turn = 0; turn < ROWS; turn += LOADERS / ROW_THREADS) {
    const int row = turn + threadIdx.x % LOADERS / ROW_THREADS;
    const char* source = source_of(row);
#pragma unroll
    for (int first = 0; first < ROW_CHUNKS; first += ROW_THREADS) {
      const int chunk = first + threadIdx.x % ROW_THREADS;
      if (ROW_CHUNKS % ROW_THREADS != 0 && chunk >= ROW_CHUNKS) continue;
      const u32 bytes = source && chunk < row_chunks ? CHUNK : 0,
                place = target + Staged<ROWS>::offset(row, chunk);
      // Even a copy of no bytes should have an address.
      const char* start = bytes ? source + chunk * CHUNK : params.workspace;
      if (params.is_aligned)
        copy_async(place, start, bytes);
      else
        store_shared(place, LooseChunk::fetch(start, 8 * bytes).realigned());
    }
  }
  commit_copies();
}

template <int ROWS>
INLINE void stage_queries(const Params& params, const Tile& tile, u32 target, u32 first_row) {
  stage<ROWS>(params, target, [&](u32 row) -> const char* {
    const Seat seat = tile.seat(first_row + row);
    return seat.is_live ? params.queries.at(seat.place, seat.head) : nullptr;
  });
}

// A step of keys or of values from `first` on, as far as they are `wanted`.
INLINE void stage_step(const Params& params, const Tile& tile, const Tensor& tensor, u32 target, u32 first,
                       Range wanted) {
  stage<STEP>(params, target, [&](u32 row) -> const char* {
    Place place;
    return wanted.holds(first + row) && tile.locate_key(first + row, place) ? tensor.at(place, tile.key_head)
                                                                            : nullptr;
  });
}
