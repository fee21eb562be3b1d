// The one argument that every pass of a launch takes. `backends/cuda/gemm/params.rs` fills it.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/refusal.cuh"
#include "common/tensor_map.cuh"
#include "gemm/derive.cuh"
#include "gemm/turn.cuh"

constexpr int CLUSTER_SIZE = CLUSTER_M * CLUSTER_N;

// An edge's map has a box of just the lines that the operand's whole boxes leave over.
enum MapIndex { MAP_A, MAP_B, MAP_D, MAP_EDGE_OF_A, MAP_EDGE_OF_B, MAPS_PER_GROUP };

// The best that every D of a launch has: any strides, contiguous rows, or those on 16 bytes.
enum class StoreLayout : u32 { Strided, Rows, AlignedRows };

enum class Zeros : u32 { Symmetric, Points, Offsets };

// The blocks of a narrow operand that share a scale.
struct Scaling {
  Type type;
  u32 lines, length;
};

// The twin of `src/spec/product/picks.rs`. A launch without them has a `top` of 0.
struct Picks {
  u32 top, sharers, first, count;
};

// The rows of A that a kernel gathers, of which A has `height`.
struct RowList {
  const u32* entries;
  u32 stride, height;
  // What it calls a row past those.
  u32 cause;

  INLINE u32 at(u32 entry) const { return entries[u64(entry) * stride]; }
};

// Four sums of a part of K. Were they stored as bits, the compiler would copy every tile's to other registers.
using Quad = Choose<INPUT == Type::S4, int4, float4>;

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
  Quad* partials;
  u32* arrivals;
  Type c_type;
  StoreLayout d_layout;
  // Of packed weights.
  u32 group_size, has_block_factors;
  Zeros zeros;
  Scaling a_scaling, b_scaling, d_scaling;
  u32 is_last_pass;
  // What epilogue/steps.cuh or epilogue/gate.cuh is to do.
  u32 steps[4];
  Picks picks;
  // Whether the launch before this one writes no input but A and its scales.
  u32 follows_a;
  RowList row_list;
  Streams streams;

  INLINE u32 tile_count() const { return sizes ? table[order.group_count].first_tile : order.tile_count; }
  // Whether a group only zeroes the rows after the last ragged end.
  INLINE bool is_tail(u32 group) const { return sizes && group == lone_group.batch; }
  INLINE bool has_picks() const { return TAKES_PICKS && picks.top > 0; }
  // The maps are then of the whole capacity.
  INLINE bool walks_ends() const { return WALKS_ENDS && sizes && !table; }
  // Where a group starts among ragged rows. Any other starts at 0.
  INLINE u32 first_row_of(u32 group) const {
    return sizes && derivation.form == Sizes::RaggedRows && group > 0
               ? sizes[derivation.sizes.index(0, group - 1, 0)]
               : 0;
  }
  INLINE const TensorMap* maps_of(u32 group) const {
    return table ? group_maps + group * MAPS_PER_GROUP : maps;
  }
};

// A gated kernel's tile has GATE_RUN gates, then their ups, then the next gates, and so on. That gives each
// thread the ups of its own gates.
constexpr bool GATED = GATE_RUN > 0;
constexpr int RUN = GATED ? GATE_RUN : 1;

constexpr INLINE u32 stored_columns(u32 of_b) { return GATED ? of_b / 2 : of_b; }

constexpr INLINE bool is_up(u32 place) { return GATED && place / RUN % 2; }

// The columns from a tile's first to the one at a place across it. The first up is the column `first_up`.
constexpr INLINE u32 columns_to(u32 place, u32 first_up) {
  return GATED ? place / (2 * RUN) * RUN + place % RUN + is_up(place) * first_up : place;
}

// A tile with its group.
struct Work {
  Group group;
  Tile tile;
  Parts parts;
  // As `take_turn` counts it, or NO_TILE after the block's last.
  u32 position;

  INLINE u32 first_row() const { return tile.row * group.tile_rows; }
  INLINE u32 first_column() const { return tile.column * TILE_N; }
  INLINE u32 column_at(u32 place) const {
    return stored_columns(first_column()) + columns_to(place, group.n / 2);
  }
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

// A lone group is read as constants. Through a pointer that might be the table's, each read would wait.
INLINE Tile locate_lone_tile(const Params& params, u32 index) {
  Order order = constant_order(params);
  order.group_count = 1;
  return locate_tile(order, &params.lone_group, index);
}

INLINE bool derive_group(Group& group, const Params& params, Sizes form, u32 index) {
  Derivation derivation = params.derivation;
  derivation.form = form, derivation.tile_m = TILE_M, derivation.tile_n = TILE_N;
  if (WALKS_ENDS) derivation.row_step = TILE_M;
  return derive_group(group, params.lone_group, derivation, constant_order(params), params.sizes, index);
}

constexpr u32 NO_GROUP = ~0u;

INLINE void refuse_sizes(const Params& params, u32 group) {
  *params.fault = u64(params.derivation.form) << 32 | group;
}

// The matrices of A and B that a tile multiplies. With picks its batch is a slot, and the ids lie in C's
// place.
struct Matrices {
  u32 a, b;
  bool exist = true;

  INLINE Matrices(const Params& params, const Work& work) : a(work.tile.batch), b(a) {
    if (!params.has_picks()) return;
    const auto [top, sharers, first, count] = params.picks;
    const u32 slot = work.tile.batch;
    const u32 expert =
        reinterpret_cast<const u32*>(params.c)[work.group.c.index(0, slot / top, slot % top)] - first;
    exist = expert < count, a = slot / sharers, b = exist ? expert : 0;
  }
};

// Moves a slot's operands to those, for all that finds them by the tile's batch. An empty slot has no K.
INLINE void follow_picks(const Params& params, Work& work) {
  const Matrices picked(params, work);
  if (!picked.exist) work.tile.k_end = work.tile.k_begin;
  auto move = [&](Placement& place, u32 matrix) {
    place.offset += (i64(matrix) - work.tile.batch) * place.batch_stride;
  };
  Group& group = work.group;
  move(group.a, picked.a), move(group.b, picked.b);
  // The first holds A's block scales, or else the order of packed weights.
  move(group.extras[WITH_A], BLOCK_SCALED ? picked.a : picked.b);
  move(group.extras[WITH_B], picked.b), move(group.extras[WITH_D], picked.b);
}

// Comes before finding tiles, since an earlier pass writes the table.
INLINE void wait_for_sizes(const Params& params) {
  if (params.table) wait_for_earlier_kernels();
}

INLINE Turn take_turn(const Params& params, u32 tile_count, u32 position) {
  return take_turn(SPLITS_K ? params.streams : Streams{}, tile_count, CLUSTER_SIZE, gridDim.x, position);
}

INLINE Work locate_work(const Params& params, const Turn& turn) {
  Work work;
  if (params.table) {
    work.tile = locate_tile(constant_order(params), params.table, turn.index);
    work.group = params.table[work.tile.group];
  } else {
    work.tile = locate_lone_tile(params, turn.index), work.group = params.lone_group;
  }
  work.parts = cut_to(turn, constant_order(params), work.tile);
  // An earlier kernel may write the ids.
  if (params.has_picks() && !params.follows_a) wait_for_earlier_kernels();
  if (params.has_picks()) follow_picks(params, work);
  return work;
}
