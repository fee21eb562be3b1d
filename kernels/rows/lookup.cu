// Decodes the rows of weights that a list names. A thread takes one piece, whose codes are one field of a
// chunk's eight words, and which lies in one group. `src/spec/weights/layout.rs` says where each part lies.
#include "common/narrow.cuh"
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;
constexpr u32 BAND = 64, BLOCK = 256;

// Its entries have no bytes if the weights lack it.
struct Section {
  u32 start, entry_bytes;
};

struct Lookup {
  Spans spans;
  // Weights that are plain floats have no bands.
  Rows output, lines, bands, rows;
  Refusal refusal;
  int height;
  float scale;
  u32 line_bits, high_bits, group_size, middle, has_points;
  // Integers are S32, and 4-bit codes that pick one of the levels are S4.
  Type code_type, scale_type;
  Section row_factors, scale_factors, offset_factors, scales, high_entries, zeros;
  float levels[16];
};

// One output's entries in its band.
struct Entries {
  const Lookup& task;
  u32 output;

  INLINE u32 bits(Section section, u32 row) const {
    const char* entry = task.bands.start + output / BAND * task.bands.row_stride + section.start +
                        (u64(row) * BAND + output % BAND) * section.entry_bytes;
    if (section.entry_bytes == 4) return *reinterpret_cast<const u32*>(entry);
    if (section.entry_bytes == 2) return *reinterpret_cast<const u16*>(entry);
    return section.entry_bytes == 1 ? *reinterpret_cast<const unsigned char*>(entry) : 0;
  }

  INLINE float factor(Section section, u32 row) const {
    return section.entry_bytes > 0 ? __uint_as_float(bits(section, row)) : 1.0f;
  }

  INLINE float scale(Section section, u32 row) const {
    const u32 stored = bits(section, row);
    return task.scale_type == Type::F32 ? __uint_as_float(stored) : widen_half(task.scale_type, stored);
  }
};

INLINE float value_of(const Lookup& task, u32 code) {
  if (task.code_type == Type::S32) return code;
  if (task.code_type == Type::S4) return task.levels[code];
  return task.code_type == Type::E4M3 ? Narrow<Type::E4M3>::decode(code) : widen_half(task.code_type, code);
}

INLINE Piece decode(const Lookup& task, u32 output, u32 column) {
  const Entries entries = {task, output};
  const u32 size = task.group_size, group = column / size, block = column / BLOCK;
  const float scale = entries.scale(task.scales, group) * entries.factor(task.scale_factors, block);
  const float point = task.has_points ? entries.bits(task.zeros, group) : task.middle;
  const float offset =
      task.has_points ? 0.0f : entries.scale(task.zeros, group) * entries.factor(task.offset_factors, block);
  const float row_factor = entries.factor(task.row_factors, 0);
  const u32 high_entry = entries.bits(task.high_entries, group);
  const u64 first_bit = u64(column / PIECE) * task.line_bits;
  const u16* words =
      reinterpret_cast<const u16*>(task.lines.start + output * task.lines.row_stride) + first_bit / 16 * PIECE;
  Piece piece;
#pragma unroll
  for (int at = 0; at < PIECE; at++) {
    const u32 rank = at % 2 * size / 2 + (column % size + at) / 2;
    const u32 low = words[at] >> first_bit % 16 & (1 << task.line_bits) - 1;
    const u32 high = high_entry >> rank * task.high_bits & (1 << task.high_bits) - 1;
    piece.set(at, fmaf(value_of(task, high << task.line_bits | low) - point, scale, offset) * row_factor);
  }
  return piece;
}

template <bool ALIGNED, bool PACKED> INLINE void look_up(const Lookup& task) {
  for_each_span(task.spans, [&](const Span& span) {
    const int named = span.is_live ? *task.rows.integers(span.row) : -1;
    if (named >= task.height && threadIdx.x == 0) task.refusal.report(span.row);
    const u32 column = span.in_row * task.spans.length + column_of(0);
    Piece piece = {};
    if (u32(named) < u32(task.height) && column_of(0) < span.length) {
      if constexpr (PACKED) {
        piece = decode(task, named, column);
      } else {
        const char* line = task.lines.start + named * task.lines.row_stride;
        piece = Piece::load<ALIGNED>(task.lines.type, line, column, task.spans.columns);
        piece.widen<ALIGNED>(task.lines.type);
      }
    }
#pragma unroll
    for (int at = 0; at < PIECE; at++) piece.set(at, piece[at] * task.scale);
    piece.narrow<ALIGNED>(task.output.type);
    piece.store<ALIGNED>(task.output.type, task.output.at(span), column_of(0), span.length);
  });
}

ENTRY_POINTS(look_up_packed, THREADS, Lookup, look_up, true)
ENTRY_POINTS(look_up_plain, THREADS, Lookup, look_up, false)
