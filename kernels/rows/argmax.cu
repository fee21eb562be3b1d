// Finds the first place of each row's largest value, a team to a row. Its threads take the columns in turn.
#include "rows/keys.cuh"
#include "rows/spans.cuh"

// Loads that are in flight together.
constexpr int AT_ONCE = 16;
constexpr u32 KEY_OF_NAN = ~0u;

struct Argmax {
  Spans spans;
  Rows input, output;
};

INLINE void find_largest(const Argmax& task) {
  for_each_span(task.spans, [&](const Span& span) {
    // A value's key, and below it the complement of its place.
    u64 best = 0;
    for (u32 first = threadIdx.x; first < span.length; first += AT_ONCE * team_size()) {
      float values[AT_ONCE];
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        const u32 column = first + at * team_size();
        values[at] = load_float_if(column < span.length, task.input.type, task.input.at(span), column);
      }
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        const u32 column = first + at * team_size();
        if (column < span.length) best = max(best, u64(key_of(values[at], KEY_OF_NAN)) << 32 | ~column);
      }
    }
    best = across_team(best, [](u64 left, u64 right) { return max(left, right); });
    if (span.is_live && threadIdx.x == 0)
      *reinterpret_cast<int*>(task.output.at(span)) = best >> 32 == KEY_OF_NAN ? ~0u : ~u32(best);
  });
}

ENTRY_POINT(argmax, LARGEST_TEAM, Argmax, find_largest)
