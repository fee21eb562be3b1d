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

// With one piece a thread, the row must take one round.
template <bool ALIGNED, bool ADDS, int PIECES> INLINE void normalize(const Norm& task) {
  for_each_span(task.spans, [&](const Span& span) {
    Sweeps<ALIGNED, PIECES> sweeps = {task.spans, span};
    auto load_gains = [&, row = task.gains.at(span)](u32 column) {
      return Piece::load<ALIGNED>(task.gains.type, row, column, span.length);
    };
    const Piece only_gains = PIECES == 1 ? load_gains(sweeps.column(0)) : Piece{};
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
    char* output_row = task.output.at(span);
    sweeps.backward(ADDS ? task.residual : task.input, [&](Piece& piece, u32 column) {
      Piece gains = PIECES == 1 ? only_gains : load_gains(column);
      gains.widen<ALIGNED>(task.gains.type);
#pragma unroll
      for (int at = 0; at < PIECE; at++) piece.set(at, piece[at] * factor * gains[at]);
      piece.narrow<ALIGNED>(task.output.type);
      piece.store<ALIGNED>(task.output.type, output_row, column, span.length);
    });
  });
}

ENTRY_POINTS(norm, LARGEST_TEAM, Norm, normalize, false, 4)
ENTRY_POINTS(add_norm, LARGEST_TEAM, Norm, normalize, true, 2)
ENTRY_POINTS(norm_short, LARGEST_TEAM, Norm, normalize, false, 1)
ENTRY_POINTS(add_norm_short, LARGEST_TEAM, Norm, normalize, true, 1)
