// Brings the rows of A that a list names into the stages. TMA cannot follow a list, so two warps copy them.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ring.cuh"
#include "gemm/load/operand.cuh"

// One thread's chunks of a tile's rows. Eight threads take a line of a stage together.
template <class Staged> class GatheredRows {
  static constexpr int LINE_THREADS = 8, LINES_PER_TURN = 2 * WARP / LINE_THREADS;
  static constexpr int TURNS = TILE_M / LINES_PER_TURN, ELEMENT = bits(Staged::TYPE) / 8;
  static_assert(Staged::K_MAJOR && Staged::LINE_BYTES == LINE_THREADS * CHUNK);

  const RowList& list;
  const u32 line, chunk, rows, first_entry;
  const char* start;
  const u64 stride;
  // Whether all its rows exist, and start on 16 bytes.
  bool are_plain;
  u32 named[TURNS];

  // Lines past the tile's last row repeat it.
  INLINE u32 entry_of(int turn) const { return first_entry + min(turn * LINES_PER_TURN + line, rows - 1); }

 public:
  INLINE GatheredRows(const Params& params, const Work& work, u32 thread)
      : list(params.row_list),
        line(thread / LINE_THREADS),
        chunk(thread % LINE_THREADS),
        rows(work.rows()),
        first_entry(params.first_row_of(work.tile.group) + work.first_row()),
        start(params.a + params.lone_group.a.offset * ELEMENT + chunk * CHUNK),
        stride(u64(params.lone_group.a.row_stride) * ELEMENT),
        are_plain((u64(start) | stride) % CHUNK == 0 && stride == u32(stride)) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      named[turn] = list.at(entry_of(turn));
      are_plain &= named[turn] < list.height;
    }
  }

  // Starts loading a step of a K that is so long.
  INLINE void copy(u32 stage, u32 step, u32 k) const {
    const u32 target = stage + Staged::offset(line, chunk);
    const char* source = start + u64(step) * Staged::LINE_BYTES;
    const int wanted_bits = bits_in_chunk<Staged::TYPE>(k - step * TILE_K - chunk * CHUNK / ELEMENT);
    if (are_plain && wanted_bits == 8 * CHUNK) {
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) {
        if (turn % 4 == 0 && turn * LINES_PER_TURN >= rows) break;
        copy_async(Staged::past(target, turn * LINES_PER_TURN, 0), source + u64(named[turn]) * u32(stride));
      }
      return;
    }
#pragma unroll 1
    for (int turn = 0; turn * LINES_PER_TURN < rows; turn++) {
      const u32 row = list.at(entry_of(turn));
      if (int(row) >= int(list.height)) list.bad_row.report(entry_of(turn));
      const LooseChunk found = LooseChunk::fetch(source + row * stride, row < list.height ? wanted_bits : 0);
      store_shared(Staged::past(target, turn * LINES_PER_TURN, 0), found.realigned());
    }
  }
};

// A stage is handed over some steps after its copies start, so that many are in flight.
template <class Staged>
INLINE void load_gathered_rows(const Params& params, const Work& work, u32 stages, Ring<STAGES>& ring,
                               u32 thread) {
  constexpr u32 LAG = STAGES / 2;
  static_assert(LAG + 2 <= STAGES, "a consumer frees a stage only once it has the next");
  const u32 begin = work.tile.k_begin, end = work.tile.k_end;
  if (begin == end) return;
  wait_for_earlier_kernels();
  const GatheredRows<Staged> rows(params, work, thread);
  Ring<STAGES> landed = ring;
  auto hand_over = [&] {
    fence_shared_for_async_units();
    __syncwarp();
    if (lane_index() == 0) landed.full().arrive();
    landed.advance();
  };
  for (u32 step = begin; step < end; step++, ring.advance()) {
    ring.wait_until_empty();
    rows.copy(stages + ring.slot * STAGE_BYTES, step, work.group.k);
    commit_copies();
    wait_for_copies<LAG>();
    if (step - begin >= LAG) hand_over();
  }
  wait_for_copies<0>();
  for (u32 left = min(end - begin, LAG); left > 0; left--) hand_over();
}
