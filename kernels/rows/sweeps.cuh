// Two sweeps of a span, with something that the whole team must agree on between them.
//
// In one round each thread holds PIECES pieces, a team apart. A span that takes one round stays in
// registers, and so is read once. A longer one is read again, from its end, which the cache still holds.
#pragma once
#include "common/piece.cuh"
#include "rows/spans.cuh"

template <bool ALIGNED, int PIECES> struct Sweeps {
  const Spans& spans;
  const Span& span;
  // The round's first column.
  u32 start = 0;
  Piece held[PIECES];

  INLINE u32 column(int piece) const { return start + column_of(piece); }
  INLINE u32 round_length() const { return PIECES * team_size() * PIECE; }

  // Starts the loads of the round's pieces of an operand.
  INLINE void fetch(Piece (&pieces)[PIECES], const Rows& rows) const {
    const char* row = rows.at(span);
#pragma unroll
    for (int at = 0; at < PIECES; at++)
      pieces[at] = Piece::load<ALIGNED>(rows.type, row, column(at), span.length);
  }

  INLINE void read(const Rows& rows) {
    fetch(held, rows);
#pragma unroll
    for (Piece& piece : held) piece.widen<ALIGNED>(rows.type);
  }

  // Calls `visit()` on each round, which must leave in `held` what the second sweep would read.
  template <class Visit> INLINE void forward(Visit visit) {
    for (;; start += round_length()) {
      visit();
      if (spans.length - start <= round_length()) return;
    }
  }

  // Calls `visit(piece, column)` on each piece, starting with those that `forward` left.
  template <class Visit> INLINE void backward(const Rows& rows, Visit visit) {
    while (true) {
#pragma unroll
      for (int at = 0; at < PIECES; at++) visit(held[at], column(at));
      if (start == 0) return;
      start -= round_length();
      read(rows);
    }
  }
};
