// How a task's rows are shared out. `backends/cuda/tasks/arguments.rs` fills in the structs.
//
// A span is what one team of threads works on: a row, or a stretch of one. A team lies along a block's x,
// and is either a power of two of a warp's lanes or the whole block. Blocks stride through the spans.
#pragma once
#include "common/lanes.cuh"
#include "common/ptx/launch.cuh"
#include "common/refusal.cuh"

constexpr int LARGEST_TEAM = 1024;
constexpr u32 MOST_EXPERTS = 2048;

// A number under 2^31 with the floor of (2^64 - 1) over it, since dividing would take dozens of instructions.
struct Radix {
  u64 inverse, count;

  // Returns the last digit of `rest`, and leaves the others.
  INLINE u32 take(u64& rest) const {
    const u64 quotient = __umul64hi(rest, inverse);
    const u32 digit = u32(rest) - u32(quotient) * u32(count);
    const bool fell_short = digit >= u32(count);
    rest = quotient + fell_short;
    return fell_short ? digit - u32(count) : digit;
  }
};

struct Spans {
  u64 count;
  // The spans of a row come first. Then come the rows, or with `batch_first` the matrices.
  Radix per_row, inner;
  u32 batch_first, columns, length;
};

// A team past the last span has one that is empty and not live.
struct Span {
  u32 matrix, row, in_row, length;
  bool is_live;
};

// An operand, which starts at 0 if it was not given. The strides are in bytes, and 0 along an axis that is
// shared.
struct Rows {
  char* start;
  i64 batch_stride, row_stride, span_stride;
  Type type;

  INLINE char* at(const Span& span) const {
    return start + span.matrix * batch_stride + span.row * row_stride + span.in_row * span_stride;
  }

  // A row of the first matrix, as i32.
  INLINE int* integers(u32 row) const { return reinterpret_cast<int*>(start + row * row_stride); }
};

INLINE u32 team_size() { return blockDim.x; }

// Calls `process(span)`, equally often in all threads of a block. That must follow the earlier kernels.
template <class Process> INLINE void for_each_span_at_once(const Spans& spans, Process process) {
  for (u64 first = blockIdx.x * blockDim.y; first < spans.count; first += gridDim.x * blockDim.y) {
    u64 rest = first + threadIdx.y;
    const bool is_live = rest < spans.count;
    const u32 in_row = spans.per_row.take(rest), inner = spans.inner.take(rest), outer = rest;
    const u32 length = is_live ? min(spans.length, spans.columns - in_row * spans.length) : 0;
    process(
        Span{spans.batch_first ? inner : outer, spans.batch_first ? outer : inner, in_row, length, is_live});
  }
}

template <class Process> INLINE void for_each_span(const Spans& spans, Process process) {
  if (spans.count == 0) follow_earlier_kernels();
  for_each_span_at_once(spans, [&](const Span& span) {
    follow_earlier_kernels();
    process(span);
  });
}

// Combines a value of each of a team's threads, in a fixed order. `combine` must make nothing of a 0.
template <class Value, class Combine> INLINE Value across_team(Value value, Combine combine) {
  __shared__ Value of_warps[LARGEST_TEAM / WARP];
  const u32 team = team_size();
  value = across_lanes(team, value, combine);
  if (team <= WARP) return value;
  if (lane_index() == 0) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  value = lane_index() < team / WARP ? of_warps[lane_index()] : 0;
  __syncthreads();
  return across_lanes(WARP, value, combine);
}

// Each calls its function in blocks of up to `threads`. The second defines `name_aligned` and `name_loose`,
// with ALIGNED as the function's first template argument.
#define ENTRY_POINT(name, threads, Task, ...)                                                     \
  extern "C" __global__ void __launch_bounds__(threads) name(const __grid_constant__ Task task) { \
    __VA_ARGS__(task);                                                                            \
  }
#define ENTRY_POINTS(name, threads, Task, function, ...)                  \
  ENTRY_POINT(name##_aligned, threads, Task, function<true, __VA_ARGS__>) \
  ENTRY_POINT(name##_loose, threads, Task, function<false, __VA_ARGS__>)
