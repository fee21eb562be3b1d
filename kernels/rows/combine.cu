// Adds up each token's experts in the order of its slots. A thread makes one piece of a token's sum, and
// has the loads of SLOTS slots in flight at a time.
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;

struct Combine {
  Spans spans;
  Rows output, input, ids, shares, places, addend;
  Refusal refusal;
  u32 top, height, first_expert, local_experts, all_experts;
};

// A slot's part of the sum. One that does not count is all zeros.
struct Term {
  Piece piece;
  float share;
};

template <bool ALIGNED> INLINE Term load_term(const Combine& task, const Span& span, u32 slot) {
  if (slot >= task.top) return {};
  const u32 id = task.ids.integers(span.row)[slot];
  const float share = load_float(task.shares.type, task.shares.at(span), slot);
  Span source = span;
  source.row = task.places.start ? task.places.integers(span.row)[slot] : span.row * task.top + slot;
  if (id + 1 > task.all_experts && threadIdx.x == 0) task.refusal.report(span.row);
  const bool counts = id - task.first_expert < task.local_experts && source.row < task.height;
  const u32 end = counts ? span.length : 0;
  return {Piece::load<ALIGNED>(task.input.type, task.input.at(source), column_of(0), end),
          counts ? share : 0};
}

template <bool ALIGNED> INLINE void add_term(Piece& sums, Term& term, Type type) {
  term.piece.widen<ALIGNED>(type);
#pragma unroll
  for (int at = 0; at < PIECE; at++) sums.set(at, fmaf(term.piece[at], term.share, sums[at]));
}

template <bool ALIGNED, int SLOTS> INLINE void combine(const Combine& task) {
  for_each_span(task.spans, [&](const Span& span) {
    if (!span.is_live) return;
    const u32 added = task.addend.start ? span.length : 0;
    Term addend = {Piece::load<ALIGNED>(task.addend.type, task.addend.at(span), column_of(0), added), 1.0f};
    Piece sums = {};
    for (u32 slot = 0; slot < task.top; slot += SLOTS) {
      Term terms[SLOTS];
#pragma unroll
      for (int at = 0; at < SLOTS; at++) terms[at] = load_term<ALIGNED>(task, span, slot + at);
#pragma unroll
      for (Term& term : terms) add_term<ALIGNED>(sums, term, task.input.type);
    }
    add_term<ALIGNED>(sums, addend, task.addend.type);
    sums.narrow<ALIGNED>(task.output.type);
    sums.store<ALIGNED>(task.output.type, task.output.at(span), column_of(0), span.length);
  });
}

ENTRY_POINTS(combine, THREADS, Combine, combine, 4)
