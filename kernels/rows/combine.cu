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

// Where a slot's part of the sum lies. One that does not count has no row.
struct Term {
  static constexpr u32 NO_ROW = ~0u;
  u32 row = NO_ROW;
  float share = 0.0f;
};

// Returns whether their ids are in range.
template <int SLOTS>
INLINE bool find_terms(Term (&terms)[SLOTS], const Combine& task, const Span& span, u32 first) {
  bool are_good = true;
#pragma unroll
  for (int at = 0; at < SLOTS; at++) {
    const u32 slot = min(first + at, task.top - 1), id = task.ids.integers(span.row)[slot];
    const float share = load_float_if(true, task.shares.type, task.shares.at(span), slot);
    const u32 row = task.places.start ? task.places.integers(span.row)[slot] : span.row * task.top + slot;
    const bool counts =
        first + at < task.top && id - task.first_expert < task.local_experts && row < task.height;
    terms[at] = counts ? Term{row, share} : Term{};
    are_good &= id + 1 <= task.all_experts;
  }
  return are_good;
}

template <bool ALIGNED> INLINE void add_piece(Piece& sums, Piece& piece, Type type, float share) {
  piece.widen<ALIGNED>(type);
#pragma unroll
  for (int at = 0; at < PIECE; at++) sums.set(at, fmaf(piece[at], share, sums[at]));
}

template <bool ALIGNED, Type TYPE, int SLOTS>
INLINE void add_terms(Piece& sums, const Combine& task, Span span) {
  for (u32 slot = 0; slot < task.top; slot += SLOTS) {
    Term terms[SLOTS];
    if (!find_terms(terms, task, span, slot) && threadIdx.x == 0) task.refusal.report(span.row);
    // The kernel just before this one writes only the experts' outputs.
    follow_earlier_kernels();
    Piece pieces[SLOTS];
#pragma unroll
    for (int at = 0; at < SLOTS; at++) {
      Span source = span;
      source.row = terms[at].row;
      pieces[at] = Piece::load<ALIGNED>(TYPE, task.input.at(source), column_of(0),
                                        source.row == Term::NO_ROW ? 0 : span.length);
    }
#pragma unroll
    for (int at = 0; at < SLOTS; at++) add_piece<ALIGNED>(sums, pieces[at], TYPE, terms[at].share);
  }
}

template <bool ALIGNED, int SLOTS> INLINE void combine(const Combine& task) {
  if (task.top == 0) follow_earlier_kernels();
  for_each_span_at_once(task.spans, [&](const Span& span) {
    if (!span.is_live) return;
    Piece sums = {};
    if (task.input.type == Type::BF16)
      add_terms<ALIGNED, Type::BF16, ALIGNED ? SLOTS : SLOTS / 2>(sums, task, span);
    if (task.input.type == Type::F16)
      add_terms<ALIGNED, Type::F16, ALIGNED ? SLOTS : SLOTS / 2>(sums, task, span);
    if (task.input.type == Type::F32) add_terms<ALIGNED, Type::F32, SLOTS / 2>(sums, task, span);
    const u32 added = task.addend.start ? span.length : 0;
    Piece addend = Piece::load<ALIGNED>(task.addend.type, task.addend.at(span), column_of(0), added);
    add_piece<ALIGNED>(sums, addend, task.addend.type, 1.0f);
    sums.narrow<ALIGNED>(task.output.type);
    sums.store<ALIGNED>(task.output.type, task.output.at(span), column_of(0), span.length);
  });
}

ENTRY_POINTS(combine, THREADS, Combine, combine, 8)
