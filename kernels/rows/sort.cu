// Sorts slots by their experts. Each local expert is a span with a block of its own, and one more takes
// all other slots. No block needs anything of another.
//
// Each warp takes a run of slots. It counts those that are the expert's or come before them, adds up the
// other warps' counts, and so knows where its own go.
#include "rows/spans.cuh"

constexpr int WARPS = LARGEST_TEAM / WARP;
// The loads that a thread has in flight.
constexpr int LOADS = 8;

struct Sort {
  Spans spans;
  Rows ids, places, rows, ends;
  Radix top;
  u32 slots, first_expert, local_experts;
};

// Calls `visit(bucket, token, column)` on this warp's slots in order, with all its lanes at once. A lane
// past the last slot gets a bucket that no block has.
template <class Visit> INLINE void for_each_slot(const Sort& task, Visit visit) {
  const u32 share = divide_up(task.slots, LARGEST_TEAM) * WARP;
  const u32 begin = min(threadIdx.x / WARP * share, task.slots), end = min(begin + share, task.slots);
  for (u32 first = begin; first < end; first += LOADS * WARP) {
    u32 ids[LOADS], tokens[LOADS], columns[LOADS];
#pragma unroll
    for (int at = 0; at < LOADS; at++) {
      u64 rest = min(first + at * WARP + lane_index(), end - 1);
      columns[at] = task.top.take(rest), tokens[at] = rest;
      ids[at] = task.ids.integers(tokens[at])[columns[at]];
    }
#pragma unroll
    for (int at = 0; at < LOADS; at++) {
      const bool is_slot = first + at * WARP + lane_index() < end;
      visit(is_slot ? min(ids[at] - task.first_expert, task.local_experts) : ~0u, tokens[at], columns[at]);
    }
  }
}

// The first row of this warp's slots of a bucket.
INLINE u32 first_row(const Sort& task, u32 bucket) {
  __shared__ u32 earlier_counts[WARPS], own_counts[WARPS];
  const u32 warp = threadIdx.x / WARP, lane = lane_index();
  u32 earlier = 0, own = 0;
  for_each_slot(task, [&](u32 found, u32, u32) { earlier += found < bucket, own += found == bucket; });
  earlier = __reduce_add_sync(WHOLE_WARP, earlier), own = __reduce_add_sync(WHOLE_WARP, own);
  if (lane == 0) earlier_counts[warp] = earlier, own_counts[warp] = own;
  __syncthreads();
  const u32 before = earlier_counts[lane] + (lane < warp ? own_counts[lane] : 0);
  __syncthreads();
  return __reduce_add_sync(WHOLE_WARP, before);
}

INLINE void place_slots(const Sort& task) {
  for_each_span(task.spans, [&](const Span& span) {
    const u32 bucket = span.row;
    const bool is_local = bucket < task.local_experts;
    u32 next_row = first_row(task, bucket);
    for_each_slot(task, [&](u32 found, u32 token, u32 column) {
      const u32 lanes = __ballot_sync(WHOLE_WARP, found == bucket);
      if (found == bucket) {
        const u32 row = next_row + __popc(lanes & ((1u << lane_index()) - 1));
        task.places.integers(token)[column] = is_local ? int(row) : -1;
        *task.rows.integers(row) = is_local ? int(token) : -1;
      }
      next_row += __popc(lanes);
    });
    if (is_local && threadIdx.x == LARGEST_TEAM - 1) task.ends.integers(0)[bucket] = next_row;
  });
}

ENTRY_POINT(sort, LARGEST_TEAM, Sort, place_slots)
