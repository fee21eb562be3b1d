// How operands lie in global and in shared memory, for every loader and every family.
//
// An operand is a set of contiguous lines, which run along K ("K-major") or across it. In shared
// memory a tile's lines are cut into panels of at most 128 bytes, stored one panel after another.
// The 16-byte chunks of a line are swizzled as TMA does it, so eight lines never share a bank.
#pragma once
#include "common/chunk.cuh"
#include "gemm/params.cuh"

// The type to which a kernel that DECODES or EXPANDS turns narrow floats.
constexpr Type DECODED = INPUT == Type::F16 ? Type::F16 : Type::BF16;

// One step of K for `EXTENT_` rows of A or columns of B, which are `GIVEN_` in global memory.
// A step has `DEPTH_` of those elements.
template <Type GIVEN_, int EXTENT_, bool K_MAJOR_, int DEPTH_ = TILE_K> struct StagedTile {
  static constexpr Type GIVEN = GIVEN_, TYPE = DECODES ? DECODED : GIVEN;
  static constexpr int EXTENT = EXTENT_, DEPTH = DEPTH_;
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int LINES = K_MAJOR ? EXTENT : DEPTH;
  static constexpr int LINE_BYTES = (K_MAJOR ? DEPTH : EXTENT) * bits(TYPE) / 8;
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

using TileA = StagedTile<EXPANDS                         ? DECODED
                         : COPIES_A && INPUT == Type::S4 ? Type::S8
                                                         : INPUT,
                         TILE_M, A_IS_K_MAJOR>;
// Packed weights count as s4, whatever their width.
constexpr bool HAS_WEIGHTS = B_INPUT == Type::S4 && INPUT != Type::S4;
using TileB = StagedTile<EXPANDS ? DECODED : B_INPUT, TILE_N, B_IS_K_MAJOR,
                         HAS_WEIGHTS ? TILE_K * LINE_BITS / 4 : TILE_K>;

// Two rows for each span of K within which no scale changes: the f32 block scales of A and those of B.
struct ScaleTile {
  static constexpr int SPANS = BLOCK_SCALED ? TILE_K / SCALE_SPAN : 0;
  static constexpr int ROW_BYTES = 4 * TILE_M, SPAN_BYTES = ROW_BYTES + 4 * TILE_N;
  static constexpr int OFFSET = TileA::BYTES + TileB::BYTES;
};

// The outputs of packed weights whose scales lie together, and the inputs that share block factors.
constexpr u32 BAND = 64, BLOCK = 256;

// For each band of a tile, room for a step's rows of the sections that `WeightLayout` describes.
struct BandTile {
  static constexpr int COUNT = HAS_WEIGHTS ? TILE_N / BAND : 0, SPANS = TILE_K / SCALE_SPAN;
  static constexpr int FLOAT_BYTES = bits(INPUT) / 8, HIGH_BYTES = SCALE_SPAN * HIGH_BITS / 8;
  static constexpr int SCALES = 0, HIGHS = SPANS * BAND * FLOAT_BYTES,
                       ZEROS = HIGHS + SPANS * BAND * HIGH_BYTES;
  static constexpr int FACTORS = ZEROS + (TAKES_ZEROS ? HIGHS : 0);
  static constexpr int BYTES = FACTORS + (INPUT == Type::F32 ? 2 * BAND * FLOAT_BYTES : 0);
  static constexpr int OFFSET = ScaleTile::OFFSET;
};

// A stage holds A's tile, then B's, then the scales, and ends where the swizzle repeats.
constexpr int SWIZZLE_PERIOD = 1024;
constexpr int SCALE_BYTES = ScaleTile::SPANS * ScaleTile::SPAN_BYTES + BandTile::COUNT * BandTile::BYTES;
constexpr int STAGE_BYTES = ScaleTile::OFFSET + divide_up(SCALE_BYTES, SWIZZLE_PERIOD) * SWIZZLE_PERIOD;

// A group's operand in global memory. Strides are in bytes, and 0 along an axis of extent 1.
struct Lines {
  const char* start;
  u32 length, count;
  i64 line_stride, batch_stride;
};

template <Type TYPE>
INLINE Lines lines_of(const char* base, const Placement& placement, bool row_major, u32 rows, u32 columns) {
  return {base + bytes_of<TYPE>(placement.offset), row_major ? columns : rows, row_major ? rows : columns,
          bytes_of<TYPE>(row_major ? placement.row_stride : placement.column_stride),
          bytes_of<TYPE>(placement.batch_stride)};
}

INLINE Lines given_lines_of_a(const Params& params, const Group& group) {
  return lines_of<INPUT>(params.a, group.a, A_IS_K_MAJOR, group.m, group.k);
}

INLINE Lines given_lines_of_b(const Params& params, const Group& group) {
  // Packed weights spread a partial chunk's codes over the whole chunk.
  const u32 k = HAS_WEIGHTS ? divide_up(group.k, 8 * CHUNK / LINE_BITS) * 2 * CHUNK : group.k;
  return lines_of<B_INPUT>(params.b, group.b, !B_IS_K_MAJOR, k, group.n);
}

// A copy in the group's scratch, after so many lines of each matrix.
INLINE Lines copied_lines(const Params& params, const Group& group, u32 lines_before, u32 count) {
  const u32 padded_k = divide_up(group.k, TILE_K) * TILE_K;
  const i64 line_bytes = i64(padded_k) * bits(TileA::TYPE) / 8;
  const char* start = params.workspace + group.scratch + u64(group.batch) * lines_before * line_bytes;
  return {start, padded_k, count, line_bytes, count * line_bytes};
}

// The operands that the mainloop reads: the given ones, or their copies.
INLINE Lines lines_of_a(const Params& params, const Group& group) {
  return COPIES_A ? copied_lines(params, group, EXPANDS ? group.n : 0, group.m)
                  : given_lines_of_a(params, group);
}

INLINE Lines lines_of_b(const Params& params, const Group& group) {
  return EXPANDS ? copied_lines(params, group, 0, group.n) : given_lines_of_b(params, group);
}
