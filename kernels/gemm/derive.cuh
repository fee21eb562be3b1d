// The table for sizes that lie in device memory: the twin of `src/backend/schedule/derive.rs`.
#pragma once
#include "gemm/schedule.cuh"

enum class Sizes : u32 { Host, RaggedRows, MaskedRows, RaggedK, Shapes };

struct Derivation {
  Placement sizes;
  Sizes form;
  u32 tile_m, tile_n, row_step;
  u64 scratch_per_row, scratch_per_group;
};

// Cuts group `index` out of the capacity, all but its `first_tile`. Returns whether its sizes are
// in range. They are read as unsigned, so a negative one is simply too large.
INLINE bool derive_group(Group& group, const Group& capacity, const Derivation& derivation,
                         const Order& order, const u32* sizes, u32 index) {
  auto size = [&](u32 row, u32 which) { return sizes[derivation.sizes.index(0, row, which)]; };
  const Sizes form = derivation.form;
  // Ragged rows have one more group, with no K, which zeroes the rows after the last end.
  const bool is_tail = index == capacity.batch;
  const u32 own = is_tail ? capacity.m : size(index, 0);
  const bool is_ragged = form == Sizes::RaggedRows || form == Sizes::RaggedK;
  const u32 begin = is_ragged && index > 0 ? size(index - 1, 0) : 0;

  group = capacity;
  group.batch = 1;
  const bool cuts_k = form == Sizes::RaggedK;
  if (cuts_k)
    group.k = own - begin;
  else
    group.m = own - begin;
  if (form == Sizes::Shapes) group.n = size(index, 1), group.k = size(index, 2);
  if (is_tail) group.k = 0, group.alpha = 1.0f, group.beta = 0.0f;

  const u32 matrix = is_tail ? 0 : index, first_row = cuts_k ? 0 : begin, first_k = cuts_k ? begin : 0;
  auto move = [matrix](Placement& place, u32 row, u32 column) {
    place.offset = place.index(matrix, row, column);
    place.batch_stride = 0;
  };
  move(group.a, first_row, first_k), move(group.b, first_k, 0), move(group.c, first_row, 0),
      move(group.d, first_row, 0);
  move(group.extras[WITH_A], first_row, 0), move(group.extras[WITH_B], 0, 0),
      move(group.extras[WITH_D], first_row, 0);
  group.scratch += (form == Sizes::RaggedRows ? begin : u64(index) * capacity.m) * derivation.scratch_per_row;
  group.scratch += matrix * derivation.scratch_per_group;

  group.clusters_m = divide_up(group.m, derivation.tile_m * order.cluster_m);
  group.clusters_n = divide_up(group.n, derivation.tile_n * order.cluster_n);
  const u32 even_share = max(divide_up(group.m, max(group.clusters_m * order.cluster_m, 1)), 1);
  group.tile_rows = divide_up(even_share, derivation.row_step) * derivation.row_step;
  return begin <= own && own <= (cuts_k ? capacity.k : capacity.m) && group.n <= capacity.n &&
         group.k <= capacity.k;
}

INLINE u32 tiles_of(const Group& group, const Order& order) {
  return group.clusters_m * group.clusters_n * order.cluster_m * order.cluster_n * order.splits;
}
