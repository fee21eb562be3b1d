// The loop of the passes that copy A to the workspace in another form.
#pragma once
#include "load/operand.cuh"
#include "passes/tile_rows.cuh"

// Calls `copy(work, the given row, piece, its target)` on each `PIECE_BYTES` of the copy.
template <int PIECE_BYTES, class Copy> INLINE void for_each_piece_of_a(const Params& params, Copy copy) {
  for_each_tile(params, [&](const Work& work) {
    const Lines given = given_lines_of_a(params, work.group), copied = lines_of_a(params, work.group);
    const RowShare share(params, work);
    const u32 pieces_per_row = copied.line_stride / PIECE_BYTES;
    for (u64 at = threadIdx.x; at < u64(share.count(work)) * pieces_per_row; at += PASS_THREADS) {
      const u32 row = share.row(work, at / pieces_per_row), piece = at % pieces_per_row;
      auto line = [&](const Lines& lines) { return lines.start + work.tile.batch * lines.batch_stride + row * lines.line_stride; };
      copy(work, line(given), piece, reinterpret_cast<uint4*>(const_cast<char*>(line(copied)) + u64(piece) * PIECE_BYTES));
    }
  });
}
