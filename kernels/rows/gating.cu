// Applies a gate to rows of gates and ups. A thread makes one piece of the output from two of the input.
#include "common/activation.cuh"
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;

struct Gating {
  Spans spans;
  Rows output, input, ups;
  Gate gate;
};

template <bool ALIGNED, bool INTERLEAVED> INLINE void gate(const Gating& task) {
  for_each_span(task.spans, [&](const Span& span) {
    const Type type = task.input.type;
    const u32 column = column_of(0);
    Piece pieces[2];
    if constexpr (INTERLEAVED) {
      Span wide = span;
      wide.in_row *= 2;
#pragma unroll
      for (int at = 0; at < 2; at++)
        pieces[at] =
            Piece::load<ALIGNED>(type, task.input.at(wide), 2 * column + at * PIECE, 2 * span.length);
    } else {
      pieces[0] = Piece::load<ALIGNED>(type, task.input.at(span), column, span.length);
      pieces[1] = Piece::load<ALIGNED>(type, task.ups.at(span), column, span.length);
    }
    pieces[0].widen<ALIGNED>(type), pieces[1].widen<ALIGNED>(type);

    float gates[PIECE], ups[PIECE];
#pragma unroll
    for (int at = 0; at < PIECE; at++) {
      gates[at] = INTERLEAVED ? pieces[2 * at / PIECE][2 * at % PIECE] : pieces[0][at];
      ups[at] = INTERLEAVED ? pieces[2 * at / PIECE][2 * at % PIECE + 1] : pieces[1][at];
    }
    task.gate.apply([&](auto visit) {
#pragma unroll
      for (int at = 0; at < PIECE; at++) visit(gates[at], ups[at]);
    });
    Piece results;
#pragma unroll
    for (int at = 0; at < PIECE; at++) results.set(at, gates[at]);
    results.narrow<ALIGNED>(task.output.type);
    results.store<ALIGNED>(task.output.type, task.output.at(span), column, span.length);
  });
}

ENTRY_POINTS(gate_apart, THREADS, Gating, gate, false)
ENTRY_POINTS(gate_interleaved, THREADS, Gating, gate, true)
