// Builds a group's tensor map on the device, by editing the host's pattern for that operand.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ptx/tma.cuh"
#include "gemm/load/operand.cuh"

INLINE void describe_operand(const Params& params, const Group& group, u32 index, TensorMap* target) {
  const bool is_edge = index >= MAP_EDGE_OF_A;
  const u32 operand = is_edge ? index - MAP_EDGE_OF_A : index;
  const bool has_edge = operand == MAP_A ? A_IS_K_MAJOR : B_IS_K_MAJOR && !GATED;
  const u32 whole_box = operand == MAP_A ? group.tile_rows / CLUSTER_N : TILE_N / CLUSTER_M;
  const u32 box = is_edge ? (operand == MAP_A ? group.m : group.n) % whole_box : whole_box;
  if (GATHERS && operand == MAP_A || is_edge && (!has_edge || box == 0)) return;
  __shared__ __align__(128) TensorMap drafts[WARP];
  TensorMap& draft = drafts[threadIdx.x] = params.maps[operand];
  const Lines lines = operand == MAP_A ? lines_of_a(params, group)
                      : operand == MAP_B
                          ? lines_of_b(params, group)
                          : lines_of<OUTPUT>(params.d, group.d, true, group.m, stored_columns(group.n));
  const bool counts_bytes = operand == MAP_B && B_INPUT == Type::S4;
  // A map can have no empty axis and no zero stride. The maps of an empty operand are never used.
  MapEditor map = {shared_address(&draft)};
  map.set_address(lines.start);
  map.set_extent<0>(max(counts_bytes ? divide_up(lines.length, 2) : lines.length, 1));
  const u32 matrices = lines.batch_stride ? max(group.batch, 1) : 1;
  const i64 line_stride = max(lines.line_stride, i64(CHUNK)),
            batch_stride = max(lines.batch_stride, i64(CHUNK));
  map.set_stride<1>(line_stride);
  if (GATED && operand == MAP_B) {
    const u32 runs = max(lines.count / (2 * RUN), 1);
    map.set_stride<2>(runs * RUN * line_stride);
    map.set_extent<3>(runs), map.set_stride<3>(RUN * line_stride);
    map.set_extent<4>(matrices), map.set_stride<4>(batch_stride);
  } else {
    map.set_extent<1>(max(lines.count, 1));
    map.set_extent<2>(matrices), map.set_stride<2>(batch_stride);
  }
  if (is_edge || operand == MAP_A && A_IS_K_MAJOR) map.set_box<1>(box);
  // The launch before may be using the workspace.
  follow_earlier_kernels();
  *target = draft;
  release_maps();
}
