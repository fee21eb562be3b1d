// Runs ahead of a launch of several groups, to make on the device what the host does not know.
//
// In each later block, one warp serves 32 operands: a thread derives its group's row of the table if
// the sizes lie on the device, and builds the operand's tensor map if the kernel uses them. More
// warps would only queue for the same banks of shared memory. Block 0 counts a derived table's tiles.
#pragma once
#include "common/lanes.cuh"
#include "common/ptx/launch.cuh"
#include "gemm/params.cuh"

constexpr int PREPARE_THREADS = 256;

// Fills in each `first_tile`, and the total in a row after the last. Bad sizes make the total 0.
INLINE void count_tiles(const Params& params) {
  __shared__ u32 first_bad;
  if (threadIdx.x == 0) first_bad = NO_GROUP;
  __syncthreads();
  const u32 groups = params.order.group_count, share = divide_up(groups, PREPARE_THREADS);
  const u32 begin = min(threadIdx.x * share, groups), end = min(begin + share, groups);
  u32 tiles = 0, bad = NO_GROUP;
  auto add_tiles = [&](u32 index) {
    Group group;
    if (!derive_group(group, params, params.derivation.form, index)) bad = min(bad, index);
    tiles += tiles_of(group, params.order);
  };
#pragma unroll 4
  for (u32 index = begin; index < end; index++) add_tiles(index);
  if (bad != NO_GROUP) atomicMin(&first_bad, bad);
  tiles = sum_of_earlier_threads(tiles);
#pragma unroll 4
  for (u32 index = begin; index < end; index++) params.table[index].first_tile = tiles, add_tiles(index);
  if (threadIdx.x == PREPARE_THREADS - 1) {
    params.table[groups].first_tile = first_bad == NO_GROUP ? tiles : 0;
    if (first_bad != NO_GROUP) refuse_sizes(params, first_bad);
  }
}

INLINE void store_all_but_first_tile(Group& row, const Group& group) {
  row.m = group.m, row.n = group.n, row.k = group.k, row.batch = group.batch;
  row.tile_rows = group.tile_rows, row.clusters_m = group.clusters_m, row.clusters_n = group.clusters_n;
  row.alpha = group.alpha, row.beta = group.beta, row.scratch = group.scratch;
  row.a = group.a, row.b = group.b, row.c = group.c, row.d = group.d;
  row.extras[WITH_A] = group.extras[WITH_A], row.extras[WITH_B] = group.extras[WITH_B];
  row.extras[WITH_D] = group.extras[WITH_D];
}

extern "C" __global__ void __launch_bounds__(PREPARE_THREADS) prepare(const __grid_constant__ Params params) {
  // A launch that makes A writes neither the sizes nor the table, so those need not wait for it.
  if (!params.follows_a || !params.sizes) follow_earlier_kernels();
  if (blockIdx.x == 0) {
    if (params.sizes) count_tiles(params);
    return follow_earlier_kernels();
  }
  const u64 thread = u64(blockIdx.x - 1) * WARP + threadIdx.x;
  const u32 index = thread / MAPS_PER_GROUP, operand = thread % MAPS_PER_GROUP;
  if (threadIdx.x >= WARP || index >= params.order.group_count) return;
  Group group;
  if (params.sizes) {
    if (!derive_group(group, params, params.derivation.form, index)) return;
    if (operand == 0) store_all_but_first_tile(params.table[index], group);
  } else {
    group = params.table[index];
  }
  describe_operand(params, group, operand, params.group_maps + thread);
}
