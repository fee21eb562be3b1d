// Loading rows into shared memory by a warp's own copies. The multiplier says where each chunk goes.
#pragma once
#include "attention/part.cuh"
#include "common/ptx/shared.cuh"

// So many lanes load a row together, which reads a whole line of the cache.
constexpr int ROW_LANES = 8, ROWS_AT_ONCE = WARP / ROW_LANES;

// Starts loading COUNT rows of ROWS from `first` on, which the first lanes have found. One that is null, and
// all past a head's size, are zeros.
template <int ROWS, int COUNT, bool ALIGNED>
INLINE void copy_rows(const Params& params, u32 target, u32 first, const char* found) {
  const u32 row_chunks = params.tiling.size * ELEMENT / CHUNK;
#pragma unroll(ALIGNED ? COUNT : 1)
  for (int turn = 0; turn < COUNT; turn += ROWS_AT_ONCE) {
    const u32 row = turn + lane_index() / ROW_LANES;
    const char* source = reinterpret_cast<const char*>(__shfl_sync(WHOLE_WARP, u64(found), row));
#pragma unroll
    for (int first_chunk = 0; first_chunk < ROW_CHUNKS; first_chunk += ROW_LANES) {
      const u32 chunk = first_chunk + lane_index() % ROW_LANES;
      if (ROW_CHUNKS % ROW_LANES != 0 && chunk >= ROW_CHUNKS) continue;
      const u32 bytes = source && chunk < row_chunks ? CHUNK : 0;
      const u32 place = target + Staged<ROWS>::offset(first + row, chunk);
      // Even a copy of no bytes should have an address.
      const char* start = bytes ? source + chunk * CHUNK : params.workspace;
      if (ALIGNED)
        copy_async(place, start, bytes);
      else
        store_shared(place, LooseChunk::fetch(start, 8 * bytes).realigned());
    }
  }
}

// Starts loading the share of ROWS rows that falls to one `loader` of LOADERS warps. `source_of` finds a row.
template <int ROWS, int LOADERS, class Source>
INLINE void stage(const Params& params, u32 target, u32 loader, Source source_of) {
  constexpr int SHARE = ROWS / LOADERS, COUNT = SHARE % WARP == 0 ? WARP : SHARE % 16 == 0 ? 16 : SHARE;
  static_assert(COUNT <= WARP && COUNT % ROWS_AT_ONCE == 0);
#pragma unroll 1
  for (int done = 0; done < SHARE; done += COUNT) {
    const u32 first = loader * SHARE + done;
    const char* found = source_of(first + lane_index() % COUNT);
    if (Staged<ROWS>::IS_ALWAYS_ALIGNED || params.is_aligned)
      copy_rows<ROWS, COUNT, true>(params, target, first, found);
    else
      copy_rows<ROWS, COUNT, false>(params, target, first, found);
  }
}

template <int LOADERS>
INLINE void stage_queries(const Params& params, const Tile& tile, u32 target, u32 loader) {
  stage<TILE_ROWS, LOADERS>(params, target, loader, [&](u32 row) -> const char* {
    const Seat seat = tile.seat(row);
    return seat.is_live ? params.queries.at(seat.place, seat.head) : nullptr;
  });
}

// A step of keys or of values from `first` on, as far as they are `wanted`.
template <int LOADERS>
INLINE void stage_step(const Params& params, const Tile& tile, const Tensor& tensor, u32 target, u32 loader,
                       u32 first, Range wanted) {
  stage<STEP, LOADERS>(params, target, loader, [&](u32 row) -> const char* {
    Place place;
    const bool exists = wanted.holds(first + row) && tile.locate_key(params, first + row, place);
    return exists ? tensor.at(place, tile.key_head) : nullptr;
  });
}
