// The loop of the passes that copy an operand to the workspace in another form.
#pragma once
#include "gemm/load/operand.cuh"
#include "gemm/passes/tile_rows.cuh"

// Fills a tile's share of the copy in pieces of `PIECE_BYTES`: `fetch(the given line, its number, the piece's
// number)` reads what `store(fetched, target)` needs. Each thread keeps `AT_ONCE` fetches in flight.
template <int PIECE_BYTES, int AT_ONCE, class Fetch, class Store>
INLINE void copy_in_pieces(const Work& work, Lines given, Lines copied, LineShare share, Fetch fetch,
                           Store store) {
  const u32 pieces_per_line = copied.line_stride / PIECE_BYTES;
  if (pieces_per_line == 0) return;
  auto start_of = [&](const Lines& lines, u32 nth) {
    return lines.start + work.tile.batch * lines.batch_stride + share.line(nth) * lines.line_stride;
  };
  const u32 lines_on = PASS_THREADS / pieces_per_line, pieces_on = PASS_THREADS % pieces_per_line;
  for (u32 nth = threadIdx.x / pieces_per_line, number = threadIdx.x % pieces_per_line; nth < share.count;) {
    decltype(fetch(nullptr, 0, 0)) fetched[AT_ONCE];
    u32 nths[AT_ONCE], numbers[AT_ONCE];
#pragma unroll
    for (int at = 0; at < AT_ONCE; at++) {
      // Reading the last line again spares a branch between the loads.
      const u32 read = min(nth, share.count - 1);
      fetched[at] = fetch(start_of(given, read), share.line(read), number);
      nths[at] = nth, numbers[at] = number;
      nth += lines_on, number += pieces_on;
      if (number >= pieces_per_line) nth++, number -= pieces_per_line;
    }
#pragma unroll
    for (int at = 0; at < AT_ONCE; at++) {
      if (nths[at] >= share.count) break;
      const char* target = start_of(copied, nths[at]) + u64(numbers[at]) * PIECE_BYTES;
      store(fetched[at], reinterpret_cast<uint4*>(const_cast<char*>(target)));
    }
  }
}

// The same for all of A. `fetch` is first given the tile.
template <int PIECE_BYTES, int AT_ONCE, class Fetch, class Store>
INLINE void copy_a_in_pieces(const Params& params, Fetch fetch, Store store) {
  for_each_tile(params, [&](const Work& work) {
    copy_in_pieces<PIECE_BYTES, AT_ONCE>(
        work, given_lines_of_a(params, work.group), lines_of_a(params, work.group), LineShare::of_rows(work),
        [&](const char* row, u32, u32 piece) { return fetch(work, row, piece); }, store);
  });
}
