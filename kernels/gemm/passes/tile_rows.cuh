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
  // Spare teams take further parts of a tile.
  const u32 tiles = params.tile_count(), sharers = max(teams / max(tiles, 1), 1);
  for (u32 done = team; done < tiles * sharers; done += teams) {
    Work work = locate_work(params, {tiles - 1 - done / sharers});
    work.tile.split = work.tile.split * sharers + done % sharers, work.parts.count *= sharers;
    process(work);
  }
}

// The tiles that lie side by side share their rows, and those above each other their columns. One tile takes
// `count` of them, every `step`-th from `first` on.
struct LineShare {
  u32 first, step, count;

  static INLINE LineShare of_rows(const Work& work) {
    return {work, work.first_row(), work.rows(), work.tile.column, work.group.clusters_n * CLUSTER_N};
  }

  static INLINE LineShare of_columns(const Work& work) {
    return {work, work.first_column(), work.columns(), work.tile.row, work.group.clusters_m * CLUSTER_M};
  }

  INLINE u32 line(u32 nth) const { return first + nth * step; }

 private:
  INLINE LineShare(const Work& work, u32 start, int lines, u32 place, u32 tiles) {
    const int skipped = place * work.parts.count + work.tile.split;
    first = start + skipped, step = tiles * work.parts.count;
    count = lines > skipped ? divide_up(lines - skipped, step) : 0;
  }
};
