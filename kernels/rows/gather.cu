// Copies the rows that a list names. A thread takes PIECES pieces of a span, which it never widens.
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;

struct Gather {
  Spans spans;
  Rows output, input, rows;
  Refusal refusal;
  int height;
};

template <bool ALIGNED, int PIECES> INLINE void gather(const Gather& task) {
  for_each_span(task.spans, [&](const Span& span) {
    const int named = span.is_live ? *task.rows.integers(span.row) : -1;
    if (named >= task.height && threadIdx.x == 0) task.refusal.report(span.row);
    Span source = span;
    source.row = named;
    const u32 readable = u32(named) < u32(task.height) ? span.length : 0;
    Piece pieces[PIECES];
#pragma unroll
    for (int at = 0; at < PIECES; at++)
      pieces[at] = Piece::load<ALIGNED>(task.input.type, task.input.at(source), column_of(at), readable);
#pragma unroll
    for (int at = 0; at < PIECES; at++)
      pieces[at].template store<ALIGNED>(task.input.type, task.output.at(span), column_of(at), span.length);
  });
}

ENTRY_POINTS(gather, THREADS, Gather, gather, 4)
