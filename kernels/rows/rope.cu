// Rotary embedding, in place. A thread turns eight pairs at a time: a piece from each half of the
// columns that turn. Heads that have the same angles go two together, which halves the trigonometry.
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int HEADS = 2;
// Larger blocks would leave too few registers.
constexpr int THREADS = 128;

struct Rope {
  // A span is as long as the list of frequencies. If heads go together, its matrix counts such sets.
  Spans spans;
  Rows values, frequencies, positions;
  // How many heads there are, if they go together, and else 0.
  u32 heads;
};

// The cosine and the sine. The angle becomes half turns in two floats, so that whole turns come off exactly.
INLINE float2 direction(float angle) {
  constexpr float OVER_PI = 0x1.45f306p-2f, OVER_PI_REST = 0x1.b93910p-27f;
  const float high = __fmul_rn(angle, OVER_PI), low = fmaf(angle, OVER_PI_REST, fmaf(angle, OVER_PI, -high));
  float2 result;
  sincospif(fmaf(rintf(0.5f * high), -2.0f, high) + low, &result.y, &result.x);
  return result;
}

template <bool ALIGNED, bool HALVES> INLINE void rotate(const Rope& task) {
  for_each_span(task.spans, [&](Span span) {
    const u32 pairs = span.length, together = task.heads ? min(HEADS, task.heads - span.matrix * HEADS) : 1;
    if (task.heads) span.matrix *= HEADS;
    // Neighbours must not be parted, so their second half starts with a whole piece.
    const u32 middle = HALVES ? pairs : divide_up(pairs, PIECE) * PIECE;
    const Type type = task.values.type;
    for (u32 column = threadIdx.x * PIECE; column < pairs; column += team_size() * PIECE) {
      // Calls `visit(piece, row, column, end)` on each piece.
      Piece pieces[HEADS][2];
      auto for_each_piece = [&](auto visit) {
#pragma unroll
        for (int head = 0; head < HEADS; head++) {
          char* row = task.values.at(span) + head * task.values.batch_stride;
          const u32 end = head < together ? 2 * pairs : 0;
          visit(pieces[head][0], row, column, min(middle, end));
          visit(pieces[head][1], row, middle + column, end);
        }
      };
      for_each_piece([&](Piece& piece, char* row, u32 first, u32 end) {
        piece = Piece::load<ALIGNED>(type, row, first, end);
      });
      const float position = *reinterpret_cast<const int*>(task.positions.at(span));
      const char* list = task.frequencies.at(span);
      Piece frequencies;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const u32 first = HALVES ? column + half * PIECE / 2 : (column + half * middle) / 2;
        const float* source = reinterpret_cast<const float*>(list) + first;
        if constexpr (ALIGNED) {
          reinterpret_cast<float4*>(frequencies.words)[half] = *reinterpret_cast<const float4*>(source);
        } else {
#pragma unroll
          for (int at = 0; at < PIECE / 2; at++)
            frequencies.set(half * PIECE / 2 + at, first + at < pairs ? source[at] : 0.0f);
        }
      }
      for_each_piece([&](Piece& piece, char*, u32, u32) { piece.widen<ALIGNED>(type); });
#pragma unroll
      for (int pair = 0; pair < PIECE; pair++) {
        const auto [cosine, sine] = direction(__fmul_rn(position, frequencies[pair]));
        const int u_at = HALVES ? pair : 2 * pair % PIECE, v_at = HALVES ? pair : u_at + 1;
#pragma unroll
        for (auto& halves : pieces) {
          Piece &us = halves[HALVES ? 0 : 2 * pair / PIECE], &vs = HALVES ? halves[1] : us;
          const float u = us[u_at], v = vs[v_at];
          us.set(u_at, fmaf(u, cosine, -v * sine)), vs.set(v_at, fmaf(u, sine, v * cosine));
        }
      }
      for_each_piece([&](Piece& piece, char* row, u32 first, u32 end) {
        piece.narrow<ALIGNED>(type);
        piece.store<ALIGNED>(type, row, first, end);
      });
    }
  });
}

ENTRY_POINTS(rope_halves, THREADS, Rope, rotate, true)
ENTRY_POINTS(rope_neighbours, THREADS, Rope, rotate, false)
