// How operands lie in global and in shared memory, for every loader and every family.
//
// An operand is a set of contiguous lines, which run along K ("K-major") or across it. In shared
// memory a tile's lines are cut into panels of at most 128 bytes, stored one panel after another.
// The 16-byte chunks of a line are swizzled as TMA does it, so eight lines never share a bank.
#pragma once
#include "params.cuh"

constexpr int CHUNK = 16;

// The offset of a chunk within a panel whose lines are `WIDTH` bytes.
template <int WIDTH> INLINE u32 swizzled(u32 line, u32 chunk) {
  return line * WIDTH + (chunk ^ (line * WIDTH / 128 % (WIDTH / CHUNK))) * CHUNK;
}

// One step of K for `EXTENT_` rows of A or columns of B.
template <Type TYPE_, int EXTENT_, bool K_MAJOR_> struct OperandTile {
  static constexpr Type TYPE = TYPE_;
  static constexpr int EXTENT = EXTENT_;
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int LINES = K_MAJOR ? EXTENT : TILE_K;
  static constexpr int LINE_BYTES = (K_MAJOR ? TILE_K : EXTENT) * bits(TYPE) / 8;
  static constexpr int PANEL_WIDTH = LINE_BYTES < 128 ? LINE_BYTES : 128;
  static constexpr int PANELS = LINE_BYTES / PANEL_WIDTH;
  static constexpr int PANEL_BYTES = LINES * PANEL_WIDTH;
  static constexpr int BYTES = PANELS * PANEL_BYTES;

  static INLINE u32 offset(u32 line, u32 chunk) {
    constexpr int CHUNKS = PANEL_WIDTH / CHUNK;
    return chunk / CHUNKS * PANEL_BYTES + swizzled<PANEL_WIDTH>(line, chunk % CHUNKS);
  }

  // The address of the chunk that lies a constant way past the one at `address`, in one instruction
  // at most. `lines` is a multiple of 8, and `chunks` shares no bit with the first chunk's number.
  static INLINE u32 past(u32 address, int lines, int chunks) {
    constexpr int CHUNKS = PANEL_WIDTH / CHUNK;
    return (address ^ chunks % CHUNKS * CHUNK) + chunks / CHUNKS * PANEL_BYTES + lines * PANEL_WIDTH;
  }
};

using TileA = OperandTile<COPIES_A && INPUT == Type::S4 ? Type::S8 : INPUT, TILE_M, A_IS_K_MAJOR>;
using TileB = OperandTile<B_INPUT, TILE_N, B_IS_K_MAJOR>;

// For each span of K that 4-bit weights give one scale, a row of scales and one of zeros.
struct ScaleTile {
  static constexpr int SPANS = B_INPUT == INPUT ? 0 : TILE_K / SCALE_SPAN;
  static constexpr int ROW_BYTES = 2 * TILE_N, SPAN_BYTES = 2 * ROW_BYTES;
  static constexpr int OFFSET = TileA::BYTES + TileB::BYTES;
};

// A stage holds A's tile, then B's, then the scales, and ends where the swizzle repeats.
constexpr int SWIZZLE_PERIOD = 1024;
constexpr int STAGE_BYTES =
    ScaleTile::OFFSET + divide_up(ScaleTile::SPANS * ScaleTile::SPAN_BYTES, SWIZZLE_PERIOD) * SWIZZLE_PERIOD;

// A group's operand in global memory. Strides are in bytes, and 0 along an axis of extent 1.
struct Lines {
  const char* start;
  u32 length, count;
  i64 line_stride, batch_stride;
};

template <Type TYPE>
INLINE Lines lines_of(const char* base, const Placement& placement, bool row_major, u32 rows, u32 columns) {
  auto bytes = [](i64 elements) { return elements * bits(TYPE) / 8; };
  return {base + bytes(placement.offset), row_major ? columns : rows, row_major ? rows : columns,
          bytes(row_major ? placement.row_stride : placement.column_stride), bytes(placement.batch_stride)};
}

INLINE Lines given_lines_of_a(const Params& params, const Group& group) {
  return lines_of<INPUT>(params.a, group.a, A_IS_K_MAJOR, group.m, group.k);
}

// The A that the mainloop reads: the given one, or its copy in the workspace.
INLINE Lines lines_of_a(const Params& params, const Group& group) {
  if constexpr (!COPIES_A) return given_lines_of_a(params, group);
  const u32 padded_k = divide_up(group.k, TILE_K) * TILE_K;
  const i64 row_bytes = i64(padded_k) * bits(TileA::TYPE) / 8;
  return {params.workspace + group.scratch, padded_k, group.m, row_bytes, group.m * row_bytes};
}

INLINE Lines lines_of_b(const Params& params, const Group& group) {
  // Packed weights spread a partial chunk's codes over the whole chunk.
  const u32 k = B_INPUT == INPUT ? group.k : divide_up(group.k, 2 * CHUNK) * 2 * CHUNK;
  return lines_of<B_INPUT>(params.b, group.b, !B_IS_K_MAJOR, k, group.n);
}
