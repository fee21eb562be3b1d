// The one argument that every pass of a launch takes. `backends/cuda/gemm/params.rs` fills it.
#pragma once
#include "common/tensor_map.cuh"
#include "gemm/derive.cuh"

constexpr int CLUSTER_SIZE = CLUSTER_M * CLUSTER_N;

enum MapIndex { MAP_A, MAP_B, MAP_D, MAPS_PER_GROUP };

// The best that every D of a launch has: any strides, contiguous rows, or those on 16 bytes.
enum class StoreLayout : u32 { Strided, Rows, AlignedRows };

enum class Zeros : u32 { Symmetric, Points, Offsets };

// The blocks of a narrow operand that share a scale.
struct Scaling {
  Type type;
  u32 lines, length;
};

struct Params {
  // A lone group travels here whole. For several, these maps are the patterns for `group_maps`.
  TensorMap maps[MAPS_PER_GROUP];
  // With sizes on the device, this is the capacity that the table is derived from.
  Group lone_group;
  Order order;
  Derivation derivation;
  const u32* sizes;
  u64* fault;
  Group* table;
  TensorMap* group_maps;
  const char *a, *b, *c;
  char* d;
  // By `Role`, and null where the launch has none.
  char* extras[EXTRAS];
  char* workspace;
  uint4* partials;
  u32* arrivals;
  Type c_type;
  StoreLayout d_layout;
  // Of packed weights.
  u32 group_size, has_block_factors;
  Zeros zeros;
  Scaling a_scaling, b_scaling, d_scaling;
  u32 is_last_pass;
  // What epilogue/steps.cuh is to do.
  u32 steps[4];

  INLINE u32 tile_count() const { return sizes ? table[order.group_count].first_tile : order.tile_count; }
  // Whether a group only zeroes the rows after the last ragged end.
  INLINE bool is_tail(u32 group) const { return sizes && group == lone_group.batch; }
  INLINE const Group* groups() const { return table ? table : &lone_group; }
  INLINE const TensorMap* maps_of(u32 group) const {
    return table ? group_maps + group * MAPS_PER_GROUP : maps;
  }
};

// A tile with its group.
struct Work {
  Group group;
  Tile tile;
  u32 index;

  INLINE u32 first_row() const { return tile.row * group.tile_rows; }
  INLINE u32 first_column() const { return tile.column * TILE_N; }
  // These are 0 or less for a tile that only pads a cluster.
  INLINE int rows() const { return min(int(group.tile_rows), int(group.m - first_row())); }
  INLINE int columns() const { return min(TILE_N, int(group.n - first_column())); }
};

// Restating the stub's constants lets the compiler turn divisions into shifts.
INLINE Order constant_order(const Params& params) {
  Order order = params.order;
  order.cluster_m = CLUSTER_M, order.cluster_n = CLUSTER_N, order.tile_n = TILE_N, order.tile_k = TILE_K;
  return order;
}

INLINE Tile locate_tile(const Params& params, u32 index) {
  return locate_tile(constant_order(params), params.groups(), index);
}

INLINE Work locate_work(const Params& params, u32 index) {
  const Tile tile = locate_tile(params, index);
  return {params.groups()[tile.group], tile, index};
}
