// Spreads work on whole rows over a pass's blocks, which stride through the GEMM's own tiles.
#pragma once
#include "common/ptx/launch.cuh"
#include "gemm/params.cuh"

constexpr int PASS_THREADS = 256;

// Calls `process(work)` in each `TEAM` threads on their tiles, the last first: a pass after the product
// then starts with what is still in the cache, and one before it ends with what is needed first.
template <int TEAM = PASS_THREADS, class Process>
INLINE void for_each_tile(const Params& params, Process process) {
  follow_earlier_kernels();
  const u32 team = threadIdx.x / TEAM * gridDim.x + blockIdx.x, teams = PASS_THREADS / TEAM * gridDim.x;
  for (u32 done = team, end = params.tile_count(); done < end; done += teams)
    process(locate_work(params, end - 1 - done));
}

// The tiles that lie side by side share their rows: this one takes `first`, then every `step`-th.
struct RowShare {
  u32 first, step;

  INLINE RowShare(const Params& params, const Work& work)
      : first(work.tile.column * params.order.splits + work.tile.split),
        step(work.group.clusters_n * CLUSTER_N * params.order.splits) {}

  INLINE int count(const Work& work) const {
    return work.rows() > int(first) ? divide_up(work.rows() - first, step) : 0;
  }
  INLINE u32 row(const Work& work, int nth) const { return work.first_row() + first + nth * step; }
};
