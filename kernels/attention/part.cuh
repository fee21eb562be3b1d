// One part of a tile, which is what a block works on at a time.
#pragma once
#include "attention/fragment.cuh"
#include "attention/tile.cuh"

// What a part sees of its tile's keys.
struct Sight {
  // Its own share of them, and those that every live row sees.
  Range keys, shared_by_all;
};

struct Part {
  Tile tile;
  Sight sight;
  // The parts of all tiles are numbered in turn.
  u32 number;

  Part() = default;

  // Among the heads that are taken together, the longest parts come first. Shares of keys start on a
  // multiple of `alignment`.
  template <class Before> INLINE Part(const Params& params, u32 index, u32 alignment, Before before_lists) {
    const u32 parts = params.tiling.parts, blocks = params.tiling.blocks,
              most = params.sharing.heads_together;
    const u32 first_head = index / (parts * blocks * most) * most;
    const u32 heads = min(most, params.sharing.tiles / blocks - first_head);
    const u32 among_them = index / parts - first_head * blocks;
    const u32 tile_number = (first_head + among_them % heads) * blocks + among_them / heads;
    tile = {params, tile_number, before_lists}, number = tile_number * parts + index % parts;

    const Range by_first = tile.seen_by_first(), by_last = tile.seen_by_last();
    const u32 start = by_first.begin / alignment * alignment;
    const u32 share = divide_up(divide_up(by_last.end - start, parts), STEP) * STEP;
    const u32 begin = min(start + index % parts * share, by_last.end);
    sight = {{begin, min(begin + share, by_last.end)}, {by_last.begin, by_first.end}};
  }
};
