// The loop of the passes that copy A to the workspace in another form.
#pragma once
#include "gemm/load/operand.cuh"
#include "gemm/passes/tile_rows.cuh"

// Fills the copy in pieces of `PIECE_BYTES`: `fetch(work, the given row, the piece's number)` reads
// what `store(fetched, target)` needs. Each thread keeps `AT_ONCE` fetches in flight.
template <int PIECE_BYTES, int AT_ONCE, class Fetch, class Store>
INLINE void copy_a_in_pieces(const Params& params, Fetch fetch, Store store) {
  for_each_tile(params, [&](const Work& work) {
    const Lines given = given_lines_of_a(params, work.group), copied = lines_of_a(params, work.group);
    const RowShare share(params, work);
    const u32 rows = share.count(work), pieces_per_row = copied.line_stride / PIECE_BYTES;
    if (pieces_per_row == 0) return;
    auto line = [&](const Lines& lines, u32 nth) {
      return lines.start + work.tile.batch * lines.batch_stride + share.row(work, nth) * lines.line_stride;
    };
    const u32 rows_on = PASS_THREADS / pieces_per_row, pieces_on = PASS_THREADS % pieces_per_row;
    for (u32 nth = threadIdx.x / pieces_per_row, number = threadIdx.x % pieces_per_row; nth < rows;) {
      decltype(fetch(work, nullptr, 0)) fetched[AT_ONCE];
      u32 nths[AT_ONCE], numbers[AT_ONCE];
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        // Reading the last row again spares a branch between the loads.
        fetched[at] = fetch(work, line(given, min(nth, rows - 1)), number);
        nths[at] = nth, numbers[at] = number;
        nth += rows_on, number += pieces_on;
        if (number >= pieces_per_row) nth++, number -= pieces_per_row;
      }
#pragma unroll
      for (int at = 0; at < AT_ONCE; at++) {
        if (nths[at] >= rows) break;
        const char* target = line(copied, nths[at]) + u64(numbers[at]) * PIECE_BYTES;
        store(fetched[at], reinterpret_cast<uint4*>(const_cast<char*>(target)));
      }
    }
  });
}
