// Brings the scales of 4-bit weights into a stage, from the rows that `WeightFormat` describes.
#pragma once
#include "gemm/load/operand.cuh"

class WeightScales {
  const char *scales, *zeros;
  u32 row_bytes, scale_bytes, zero_bytes, group_size, last_group;

 public:
  INLINE WeightScales(const Params& params, const Work& work) {
    const Group& group = work.group;
    const u32 padded_n = divide_up(group.n, CHUNK) * CHUNK, first = work.first_column();
    const u32 columns = divide_up(max(work.columns(), 0), CHUNK) * CHUNK;
    const u32 zero_size = params.zeros == Zeros::Offsets ? 2 : params.zeros == Zeros::Points;
    const char* row =
        params.extras[Role::WeightScales] + 2 * group.extras[Role::WeightScales].index(work.tile.batch, 0, 0);
    scales = row + 2 * u64(first), zeros = row + 2 * u64(padded_n) + zero_size * u64(first);
    row_bytes = 2 * group.extras[Role::WeightScales].row_stride, scale_bytes = 2 * columns,
    zero_bytes = zero_size * columns;
    group_size = params.group_size, last_group = (max(group.k, 1) - 1) / max(group_size, 1);
  }

  INLINE u32 stage_bytes() const { return HAS_WEIGHTS ? ScaleTile::SPANS * (scale_bytes + zero_bytes) : 0; }

  // Calls `copy(target, source, bytes)` on whole chunks. Past the last group it stays there: those
  // weights only meet zeros.
  template <class Copy> INLINE void load(u32 stage, u32 step, Copy copy) const {
    if (!HAS_WEIGHTS || scale_bytes == 0) return;
    u32 group = step * TILE_K / group_size, in_group = step * TILE_K % group_size;
#pragma unroll 2
    for (int span = 0; span < ScaleTile::SPANS; span++) {
      const u64 row = u64(min(group, last_group)) * row_bytes;
      const u32 target = stage + ScaleTile::OFFSET + span * ScaleTile::SPAN_BYTES;
      copy(target, scales + row, scale_bytes);
      if (zero_bytes > 0) copy(target + ScaleTile::ROW_BYTES, zeros + row, zero_bytes);
      in_group += SCALE_SPAN;
      if (in_group == group_size) in_group = 0, group++;
    }
  }
};
