// RMSNorm, a team to a row: one sweep for the squares, which also adds to the residual if there is one,
// and another for the result.
#include "rows/sweeps.cuh"

struct Norm {
  Spans spans;
  Rows input, gains, output, residual;
  float epsilon;
};

// Leaves the sums in `held` as they were stored.
template <bool ALIGNED, int PIECES>
INLINE void add_to_residual(Sweeps<ALIGNED, PIECES>& sweeps, const Norm& task) {
  Piece addends[PIECES];
  sweeps.fetch(addends, task.input);
  sweeps.read(task.residual);
  char* row = task.residual.at(sweeps.span);
#pragma unroll
  for (int piece = 0; piece < PIECES; piece++) {
    Piece &sums = sweeps.held[piece], &addend = addends[piece];
    addend.widen<ALIGNED>(task.input.type);
#pragma unroll
    for (int at = 0; at < PIECE; at++) sums.set(at, sums[at] + addend[at]);
    sums.narrow<ALIGNED>(task.residual.type);
    sums.store<ALIGNED>(task.residual.type, row, sweeps.column(piece), sweeps.span.length);
    sums.widen<ALIGNED>(task.residual.type);
  }
}

// A row that IS_SHORT takes one round, of so few pieces that their gains can be on their way meanwhile.
template <bool ALIGNED, bool ADDS, bool IS_SHORT> INLINE void normalize(const Norm& task) {
  constexpr int PIECES = (ADDS ? 2 : 4) / (IS_SHORT ? 2 : 1);
  for_each_span(task.spans, [&](const Span& span) {
    Sweeps<ALIGNED, PIECES> sweeps = {task.spans, span};
    Piece early_gains[PIECES];
    if constexpr (IS_SHORT) sweeps.fetch(early_gains, task.gains);
    float squares = 0.0f;
    sweeps.forward([&] {
      if constexpr (ADDS)
        add_to_residual(sweeps, task);
      else
        sweeps.read(task.input);
#pragma unroll
      for (const Piece& piece : sweeps.held) {
        float sum = 0.0f;
#pragma unroll
        for (int at = 0; at < PIECE; at++) sum = fmaf(piece[at], piece[at], sum);
        squares += sum;
      }
    });
    squares = across_team(squares, [](float left, float right) { return left + right; });
    const float factor = 1.0f / sqrtf(squares / task.spans.columns + task.epsilon);
    char *gains_row = task.gains.at(span), *output_row = task.output.at(span);
    sweeps.backward(ADDS ? task.residual : task.input, [&](Piece& piece, u32 column) {
      Piece gains;
      if constexpr (IS_SHORT)
        gains = early_gains[&piece - sweeps.held];
      else
        gains = Piece::load<ALIGNED>(task.gains.type, gains_row, column, span.length);
      gains.widen<ALIGNED>(task.gains.type);
#pragma unroll
      for (int at = 0; at < PIECE; at++) piece.set(at, piece[at] * factor * gains[at]);
      piece.narrow<ALIGNED>(task.output.type);
      piece.store<ALIGNED>(task.output.type, output_row, column, span.length);
    });
  });
}

ENTRY_POINTS(norm, LARGEST_TEAM, Norm, normalize, false, false)
ENTRY_POINTS(add_norm, LARGEST_TEAM, Norm, normalize, true, false)
ENTRY_POINTS(norm_short, LARGEST_TEAM, Norm, normalize, false, true)
ENTRY_POINTS(add_norm_short, LARGEST_TEAM, Norm, normalize, true, true)
