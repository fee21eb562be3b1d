// The table of groups and the function from a linear index to a tile. `src/backend/schedule` documents
// every field, and a trace test holds the two together.
#pragma once
#include "common/element.cuh"

struct Placement {
  // Signed here: it counts from the first group's buffer, and another buffer may lie before that.
  i64 offset;
  i64 batch_stride;
  u32 row_stride, column_stride;

  INLINE i64 index(u32 batch, u32 row, u32 column) const {
    return offset + batch * batch_stride + i64(row) * row_stride + i64(column) * column_stride;
  }
};

// The places of the operands beyond A, B, C and D. The stub's `Role` gives the place of each.
enum Extra { WITH_A, WITH_B, WITH_D, EXTRAS };

struct Group {
  u32 m, n, k, batch;
  u32 first_tile, tile_rows, clusters_m, clusters_n;
  float alpha, beta;
  u64 scratch;
  Placement a, b, c, d, extras[EXTRAS];
};

enum class Raster : u32 { Heuristic, AlongM, AlongN };

struct Order {
  u32 tile_count;
  Raster raster;
  u32 swizzle, splits, cluster_m, cluster_n, tile_k, group_count, tile_n, causal;
};

struct Tile {
  u32 group, batch, row, column, split, k_begin, k_end;
};

// Each round, the lanes probe 32 evenly spaced rows, so three rounds serve 32,768 groups.
// An empty group shares its first tile with the next, so the last match is the owner.
INLINE u32 find_group(const Order& order, const Group* groups, u32 index) {
  u32 first = 0;
  for (u32 span = order.group_count; span > 1;) {
    span = divide_up(span, WARP);
    const u32 probe = first + lane_index() * span;
    const bool starts_by_then = probe < order.group_count && groups[probe].first_tile <= index;
    first += (__popc(__ballot_sync(WHOLE_WARP, starts_by_then)) - 1) * span;
  }
  return first;
}

// A whole warp must call this, with one index.
INLINE Tile locate_tile(const Order& order, const Group* groups, u32 index) {
  const u32 group_index = find_group(order, groups, index);
  const Group& group = groups[group_index];
  const u32 clusters_m = group.clusters_m, clusters_n = group.clusters_n;

  u32 rest = index - group.first_tile;
  auto take = [&rest](u32 count) {
    const u32 digit = rest % count;
    rest /= count;
    return digit;
  };
  const u32 rank = take(order.cluster_m * order.cluster_n);
  const u32 split = take(order.splits);
  const u32 cluster = take(clusters_m * clusters_n);

  const bool along_m =
      order.raster == Raster::Heuristic ? clusters_m <= clusters_n : order.raster == Raster::AlongM;
  const u32 length = along_m ? clusters_m : clusters_n;
  const u32 breadth = along_m ? clusters_n : clusters_m;
  const u32 full_width = min(order.swizzle, breadth);
  const u32 band_start = cluster / (full_width * length) * full_width;
  const u32 in_band = cluster - band_start * length;
  const u32 width = min(full_width, breadth - band_start);
  const u32 along = in_band / width, across = band_start + in_band % width;
  const u32 cluster_row = along_m ? along : across, cluster_column = along_m ? across : along;

  // The blocks of a cluster load together, so they skip their K only when all are hidden.
  const u32 rows_end = min(group.m, (cluster_row + 1) * order.cluster_m * group.tile_rows);
  const bool is_hidden =
      order.causal && cluster_column * order.cluster_n * order.tile_n + group.m >= rows_end + group.n;
  const u32 all_steps = is_hidden ? 0 : divide_up(group.k, order.tile_k);
  const u32 steps = all_steps / order.splits, longer_splits = all_steps % order.splits;
  const u32 k_begin = split * steps + min(split, longer_splits);
  return {
      group_index,
      rest,
      cluster_row * order.cluster_m + rank % order.cluster_m,
      cluster_column * order.cluster_n + rank / order.cluster_m,
      split,
      k_begin,
      k_begin + steps + (split < longer_splits),
  };
}
