// Sorts slots by their experts. Each local expert has a bucket, and one more takes all other slots.
//
// Each block has a share of the slots. It counts every slot, and so knows where each
// bucket starts and how much of it earlier shares fill. Its warps then take turns to place its own slots.
#include "rows/spans.cuh"

// The loads that a thread has in flight, and the buckets whose starts it finds.
constexpr int LOADS = 8, OWN_BUCKETS = divide_up(MOST_EXPERTS + 1, LARGEST_TEAM);

struct Sort {
  Spans spans;
  Rows ids, places, rows, ends;
  Radix top;
  u32 slots, first_expert, local_experts;

  INLINE int& entry(const Rows& matrix, u32 slot) const {
    u64 token = slot;
    const u32 column = top.take(token);
    return matrix.integers(token)[column];
  }

  INLINE u32 bucket_of(u32 id) const { return min(id - first_expert, local_experts); }
};

// A bucket's slots in the earlier shares, and in the others.
struct Counts {
  u32 earlier[OWN_BUCKETS * LARGEST_TEAM], later[OWN_BUCKETS * LARGEST_TEAM];
};

template <class IdOf> INLINE void count_slots(Counts& counts, const Sort& task, u32 begin, IdOf id_of) {
  for (u32 first = threadIdx.x; first < task.slots; first += LOADS * LARGEST_TEAM) {
    u32 ids[LOADS];
#pragma unroll
    for (int at = 0; at < LOADS; at++) ids[at] = id_of(min(first + at * LARGEST_TEAM, task.slots - 1));
#pragma unroll
    for (int at = 0; at < LOADS; at++) {
      const u32 slot = first + at * LARGEST_TEAM;
      if (slot < task.slots)
        atomicAdd((slot < begin ? counts.earlier : counts.later) + task.bucket_of(ids[at]), 1);
    }
  }
}

// Turns each count of earlier slots into the row that follows those.
INLINE void find_rows(Counts& counts, const Sort& task) {
  const u32 first = threadIdx.x * OWN_BUCKETS;
  u32 row = 0;
  for (u32 bucket = first; bucket < first + OWN_BUCKETS; bucket++)
    row += counts.earlier[bucket] + counts.later[bucket];
  row = sum_of_earlier_threads(row);
  for (u32 bucket = first; bucket < first + OWN_BUCKETS; bucket++) {
    row = counts.later[bucket] + (counts.earlier[bucket] += row);
    if (blockIdx.x == 0 && bucket < task.local_experts) task.ends.integers(0)[bucket] = row;
  }
}

INLINE void place_slots(u32* next_rows, const Sort& task, u32 begin, u32 end) {
  for (u32 first = begin; first < end; first += LARGEST_TEAM) {
    const u32 slot = first + threadIdx.x;
    const u32 bucket = slot < end ? task.bucket_of(task.entry(task.ids, slot)) : ~0u;
    const u32 alike = __match_any_sync(WHOLE_WARP, bucket);
    u32 row = __popc(alike & ((1u << lane_index()) - 1));
    for (u32 turn = 0; turn < min(end - first, LARGEST_TEAM); turn += WARP) {
      const bool has_turn = threadIdx.x - turn < WARP && slot < end;
      if (has_turn) row += next_rows[bucket];
      __syncwarp();
      if (has_turn && alike >> lane_index() == 1) next_rows[bucket] = row + 1;
      __syncthreads();
    }
    if (slot >= end) return;
    u64 token = slot;
    task.top.take(token);
    task.entry(task.places, slot) = bucket < task.local_experts ? int(row) : -1;
    *task.rows.integers(row) = bucket < task.local_experts ? int(token) : -1;
  }
}

extern "C" __global__ void __launch_bounds__(LARGEST_TEAM) sort(const __grid_constant__ Sort task) {
  __shared__ Counts counts;
  for (u32 bucket = threadIdx.x; bucket < OWN_BUCKETS * LARGEST_TEAM; bucket += LARGEST_TEAM)
    counts.earlier[bucket] = counts.later[bucket] = 0;
  const u32 share = divide_up(task.slots, gridDim.x * WARP) * WARP,
            begin = min(blockIdx.x * share, task.slots);
  __syncthreads();
  follow_earlier_kernels();
  // Ids usually lie end to end, which saves dividing.
  if (task.ids.row_stride == task.top.count * sizeof(int))
    count_slots(counts, task, begin, [&](u32 slot) { return task.ids.integers(0)[slot]; });
  else
    count_slots(counts, task, begin, [&](u32 slot) { return task.entry(task.ids, slot); });
  __syncthreads();
  find_rows(counts, task);
  __syncthreads();
  place_slots(counts.earlier, task, begin, min(begin + share, task.slots));
}
