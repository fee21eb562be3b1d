// Builds each group's tensor maps on the device, one thread a map, by editing the host's patterns.
#pragma once
#include "load/operand.cuh"
#include "ptx/launch.cuh"
#include "ptx/tma.cuh"

constexpr int DESCRIBE_THREADS = 32;

// `length` counts the map's elements. A map can have no empty axis and no zero stride; the maps of
// an empty operand are never used.
INLINE void describe_lines(MapEditor map, const Lines& lines, u32 length, u32 batch) {
  map.set_address(lines.start);
  map.set_extent<0>(max(length, 1));
  map.set_extent<1>(max(lines.count, 1));
  map.set_extent<2>(lines.batch_stride ? max(batch, 1) : 1);
  map.set_stride<1>(max(lines.line_stride, i64(CHUNK)));
  map.set_stride<2>(max(lines.batch_stride, i64(CHUNK)));
}

INLINE void describe_operand(const Params& params, const Group& group, u32 operand, TensorMap& draft) {
  draft = params.maps[operand];
  MapEditor map = {shared_address(&draft)};
  const Lines lines = operand == MAP_A   ? lines_of_a(params, group)
                      : operand == MAP_B ? lines_of_b(params, group)
                                         : lines_of<OUTPUT>(params.d, group.d, true, group.m, group.n);
  const bool counts_bytes = operand == MAP_B && INPUT == Type::S4;
  describe_lines(map, lines, counts_bytes ? divide_up(lines.length, 2) : lines.length, group.batch);
  if (operand == MAP_A && A_IS_K_MAJOR) map.set_box<1>(group.tile_rows / CLUSTER_N);
}

extern "C" __global__ void __launch_bounds__(DESCRIBE_THREADS) describe(const __grid_constant__ Params params) {
  __shared__ __align__(128) TensorMap drafts[DESCRIBE_THREADS];
  follow_earlier_kernels();
  const u64 map = u64(blockIdx.x) * DESCRIBE_THREADS + threadIdx.x;
  if (map >= u64(params.order.group_count) * MAPS_PER_GROUP) return;
  describe_operand(params, params.table[map / MAPS_PER_GROUP], map % MAPS_PER_GROUP, drafts[threadIdx.x]);
  params.group_maps[map] = drafts[threadIdx.x];
  release_maps();
}
