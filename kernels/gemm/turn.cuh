// What a persistent block works on in each of its turns. `src/backend/schedule/stream.rs` is the twin, and a
// trace test holds the two together.
#pragma once
#include "gemm/schedule.cuh"

constexpr u32 NO_TILE = ~0u;

// Both are 0 without stream-K.
struct Streams {
  u32 steps, least_share;
};

// The parts of a tile's K, and the slots in which they leave their sums.
struct Parts {
  u32 count, first_slot, later_slots;

  INLINE u32 slot_of(u32 part, u32 cluster_size) const {
    return part == 0 ? first_slot : later_slots + part * cluster_size;
  }
};

struct Turn {
  u32 index;
  // Of a tile that is streamed. Any other has no parts here.
  u32 part, k_begin, k_end;
  Parts parts;
};

// A block's `position` starts at its own number, and grows by the number of `blocks` in each turn.
INLINE Turn take_turn(Streams streams, u32 tile_count, u32 cluster_size, u32 blocks, u32 position) {
  const u32 whole = streams.steps == 0 ? tile_count : (max(tile_count / blocks, 1) - 1) * blocks;
  if (position < whole) return {position};
  if (streams.steps == 0) return {NO_TILE};

  const u32 steps = streams.steps, total = (tile_count - whole) / cluster_size * steps;
  const u32 share = max(divide_up(total, blocks / cluster_size), streams.least_share);
  const u32 stream = position % blocks / cluster_size, rank = position % cluster_size;
  const u32 tile = stream * share / steps + (position - whole) / blocks, start = tile * steps;
  const u32 begin = max(stream * share, start), end = min(min((stream + 1) * share, total), start + steps);
  if (begin >= end) return {NO_TILE};
  const u32 first = start / share, slot = first * cluster_size + rank;
  return {whole + tile * cluster_size + rank,
          stream - first,
          start + steps - end,
          start + steps - begin,
          {(start + steps - 1) / share - first + 1, blocks + slot, slot}};
}

// Cuts the tile at a turn's index down to the turn's part, and says what parts it has.
INLINE Parts cut_to(const Turn& turn, const Order& order, Tile& tile) {
  if (turn.parts.count == 0) {
    const u32 first_slot = turn.index - tile.split * order.cluster_m * order.cluster_n;
    return {order.splits, first_slot, first_slot};
  }
  tile.split = turn.part;
  tile.k_begin = min(turn.k_begin, tile.k_end), tile.k_end = min(turn.k_end, tile.k_end);
  return turn.parts;
}
