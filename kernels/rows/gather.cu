// Copies the rows that a list names. A thread takes PIECES pieces' worth of a span, which it never widens.
#include "common/chunk.cuh"
#include "common/piece.cuh"
#include "rows/spans.cuh"

constexpr int THREADS = 128;
// A larger copy would not stay in the L2 cache, and should leave it to the rows that are read again.
constexpr u64 CACHED_BYTES = 48 << 20;

struct Gather {
  Spans spans;
  Rows output, input, rows;
  Refusal refusal;
  int height;
};

// Without a source, these write zeros.
template <int PIECES> INLINE void copy_chunks(char* target, const char* source, u32 bytes, bool streams) {
  for (u32 first = threadIdx.x; first < bytes / CHUNK; first += PIECES * team_size()) {
    uint4 chunks[PIECES];
#pragma unroll
    for (int at = 0; at < PIECES; at++) {
      const u32 chunk = first + at * team_size();
      chunks[at] = source && chunk < bytes / CHUNK ? reinterpret_cast<const uint4*>(source)[chunk] : uint4{};
    }
#pragma unroll
    for (int at = 0; at < PIECES; at++) {
      const u32 chunk = first + at * team_size();
      uint4* place = reinterpret_cast<uint4*>(target) + chunk;
      if (chunk < bytes / CHUNK && streams) __stcs(place, chunks[at]);
      if (chunk < bytes / CHUNK && !streams) *place = chunks[at];
    }
  }
}

template <int PIECES> INLINE void copy_elements(Type type, char* target, const char* source, u32 length) {
  Piece pieces[PIECES];
#pragma unroll
  for (int at = 0; at < PIECES; at++)
    pieces[at] = Piece::load<false>(type, source, column_of(at), source ? length : 0);
#pragma unroll
  for (int at = 0; at < PIECES; at++) pieces[at].template store<false>(type, target, column_of(at), length);
}

template <bool ALIGNED, int PIECES> INLINE void gather(const Gather& task) {
  const u32 element = task.input.type == Type::F32 ? 4 : 2;
  const bool streams = task.spans.count * task.spans.length * element > CACHED_BYTES;
  for_each_span(task.spans, [&](const Span& span) {
    const int named = span.is_live ? *task.rows.integers(span.row) : -1;
    if (named >= task.height && threadIdx.x == 0) task.refusal.report(span.row);
    Span of_source = span;
    of_source.row = named;
    const char* source = u32(named) < u32(task.height) ? task.input.at(of_source) : nullptr;
    if (ALIGNED)
      copy_chunks<PIECES>(task.output.at(span), source, span.length * element, streams);
    else
      copy_elements<PIECES>(task.input.type, task.output.at(span), source, span.length);
  });
}

ENTRY_POINTS(gather, THREADS, Gather, gather, 4)
