// Walks an operand along K for a team of threads that copy it themselves, one piece at a time.
// A piece is a chunk, or 16 narrow floats that decode to two. A thread keeps to one column of them.
// What lies past the end of K arrives as zeros.
#pragma once
#include "common/narrow.cuh"
#include "common/ptx/shared.cuh"
#include "gemm/load/operand.cuh"

template <class Staged, int TEAM> struct Cursor {
  static constexpr Type GIVEN = Staged::GIVEN;
  static constexpr int CHUNKS = GIVEN == Staged::TYPE ? 1 : 2;
  static constexpr int COLUMNS = Staged::LINE_BYTES / (CHUNKS * CHUNK);
  static constexpr int LINES_PER_TURN = TEAM / COLUMNS;
  static constexpr int TURNS = Staged::LINES / LINES_PER_TURN;
  static constexpr int PIECE_ELEMENTS = CHUNKS * CHUNK * 8 / bits(Staged::TYPE);
  static_assert(TURNS * TEAM * CHUNKS * CHUNK == Staged::BYTES, "the team must cover the tile evenly");

  const char* source;
  i64 line_stride;
  int elements_left, lines_left;
  u32 line, column;

  // `first` is the tile's first row of A or column of B.
  INLINE Cursor(const Lines& lines, const Tile& tile, u32 first, u32 thread)
      : line_stride(lines.line_stride), line(thread / COLUMNS), column(thread % COLUMNS) {
    const u32 first_k = tile.k_begin * Staged::DEPTH;
    const u32 at_element = (Staged::K_MAJOR ? first_k : first) + column * PIECE_ELEMENTS;
    const u32 at_line = (Staged::K_MAJOR ? first : first_k) + line;
    source =
        lines.start + tile.batch * lines.batch_stride + at_line * line_stride + bytes_of<GIVEN>(at_element);
    elements_left = lines.length - at_element;
    lines_left = lines.count - at_line;
  }

  INLINE void advance() {
    source += Staged::K_MAJOR ? bytes_of<GIVEN>(Staged::DEPTH) : Staged::DEPTH * line_stride;
    (Staged::K_MAJOR ? elements_left : lines_left) -= Staged::DEPTH;
  }

  INLINE const char* source_of(int turn) const { return source + turn * LINES_PER_TURN * line_stride; }

  INLINE u32 target_of(int turn) const {
    // The swizzle repeats every eight lines, which usually leaves a constant offset.
    if constexpr (LINES_PER_TURN % 8 != 0)
      return Staged::offset(line + turn * LINES_PER_TURN, CHUNKS * column);
    return Staged::offset(line, CHUNKS * column) + turn * LINES_PER_TURN * Staged::PANEL_WIDTH;
  }

  INLINE int bits_of(int turn) const {
    return turn * LINES_PER_TURN < lines_left ? min(max(elements_left, 0), PIECE_ELEMENTS) * bits(GIVEN) : 0;
  }

  template <int COUNT> INLINE void fetch(LooseChunk (&chunks)[COUNT], int first_turn = 0) const {
#pragma unroll
    for (int at = 0; at < COUNT; at++)
      chunks[at] = LooseChunk::fetch(source_of(first_turn + at), bits_of(first_turn + at));
  }

  static INLINE void store_piece(u32 target, uint4 piece) {
    if constexpr (CHUNKS == 1) {
      store_shared(target, piece);
    } else {
      const u32 words[4] = {piece.x, piece.y, piece.z, piece.w};
      auto pair = [&](int number) {
        return Narrow<GIVEN>::template decode_packed<Staged::TYPE>(words, number);
      };
      store_shared(target, {pair(0), pair(1), pair(2), pair(3)});
      store_shared(Staged::past(target, 0, 1), {pair(4), pair(5), pair(6), pair(7)});
    }
  }

  template <int COUNT>
  INLINE void deposit(u32 tile, const LooseChunk (&chunks)[COUNT], int first_turn = 0) const {
#pragma unroll
    for (int at = 0; at < COUNT; at++) store_piece(tile + target_of(first_turn + at), chunks[at].realigned());
  }

  // For any alignment. Few chunks at a time, since the caller's registers also hold its sums.
  INLINE void copy_through_registers(u32 tile) const {
    constexpr int AT_ONCE = TURNS < 4 ? TURNS : 4;
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += AT_ONCE) {
      LooseChunk chunks[AT_ONCE];
      fetch(chunks, turn);
      deposit(tile, chunks, turn);
    }
  }

  // For lines on 16 bytes.
  INLINE void copy_asynchronously(u32 tile) const {
    // Lines along K that lie past the last only meet sums that are never stored.
    if (elements_left >= PIECE_ELEMENTS && (Staged::K_MAJOR || lines_left > (TURNS - 1) * LINES_PER_TURN)) {
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) {
        if (!Staged::K_MAJOR || turn * LINES_PER_TURN < lines_left)
          copy_async(tile + target_of(turn), source_of(turn));
      }
    } else if (bits_in_chunk<Staged::TYPE>(elements_left) % 8 == 0) {
      // Copies that fill with zeros take several instructions each. Unrolled, every step would issue them.
#pragma unroll 1
      for (int turn = 0; turn < TURNS; turn++)
        copy_async(tile + target_of(turn), source_of(turn), bits_of(turn) / 8);
    } else {
      // They count whole bytes, and would bring the nibble after an odd K along.
      copy_through_registers(tile);
    }
  }
};

template <int TEAM> struct Cursors {
  Cursor<TileA, TEAM> a;
  Cursor<TileB, TEAM> b;

  INLINE Cursors(const Params& params, const Work& work, u32 thread)
      : a(lines_of_a(params, work.group), work.tile, work.first_row(), thread),
        b(lines_of_b(params, work.group), work.tile, work.first_column(), thread) {}

  INLINE void advance() { a.advance(), b.advance(); }
};
