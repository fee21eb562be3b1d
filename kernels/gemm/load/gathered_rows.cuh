// Brings the rows of A that a list names into the stages. TMA cannot follow a list, so two warps copy them.
#pragma once
#include "common/ptx/launch.cuh"
#include "common/ring.cuh"
#include "gemm/load/operand.cuh"

constexpr int GATHERING_THREADS = 2 * WARP;

// One thread's chunks of a tile's rows. Eight threads take a line of a stage together.
template <class Staged> class GatheredRows {
  static constexpr int LINE_THREADS = 8, LINES_PER_TURN = GATHERING_THREADS / LINE_THREADS;
  static constexpr int TURNS = TILE_M / LINES_PER_TURN, ELEMENT = bits(Staged::TYPE) / 8;
  static_assert(Staged::K_MAJOR && Staged::LINE_BYTES == LINE_THREADS * CHUNK);

  const Params& params;
  const u32 line, chunk, rows, first_entry, k;
  // Of its next chunks.
  u32 column;
  const char* sources[TURNS];
  // Whether all its rows exist, and start on 16 bytes.
  bool are_plain = true;

  // Lines past the tile's last row repeat it.
  INLINE u32 entry_of(int turn) const { return first_entry + min(turn * LINES_PER_TURN + line, rows - 1); }

  INLINE const char* source_of(u32 row) const {
    const Placement& a = params.lone_group.a;
    return params.a + (a.offset + column + i64(row) * a.row_stride) * ELEMENT;
  }

  INLINE void copy_any(u32 target) const {
    const RowList& list = params.row_list;
#pragma unroll 1
    for (int turn = 0; turn * LINES_PER_TURN < rows; turn++) {
      const u32 row = list.at(entry_of(turn));
      if (int(row) >= int(list.height)) Refusal{params.fault, list.cause}.report(entry_of(turn));
      const int wanted_bits = row < list.height ? bits_in_chunk<Staged::TYPE>(k - column) : 0;
      store_shared(Staged::past(target, turn * LINES_PER_TURN, 0),
                   LooseChunk::fetch(source_of(row), wanted_bits).realigned());
    }
    fence_shared_for_async_units();
  }

 public:
  INLINE GatheredRows(const Params& params, const Work& work, u32 thread)
      : params(params),
        line(thread / LINE_THREADS),
        chunk(thread % LINE_THREADS),
        rows(work.rows()),
        first_entry(params.first_row_of(work.tile.group) + work.first_row()),
        k(work.group.k),
        column(work.tile.k_begin * TILE_K + chunk * CHUNK / ELEMENT) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      const u32 row = params.row_list.at(entry_of(turn));
      sources[turn] = source_of(row);
      are_plain &= row < params.row_list.height && u64(sources[turn]) % CHUNK == 0;
    }
  }

  // Starts loading the next step.
  INLINE void copy(u32 stage) {
    const u32 target = stage + Staged::offset(line, chunk);
    if (are_plain && column + CHUNK / ELEMENT <= k) {
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) {
        if (turn % 4 == 0 && turn * LINES_PER_TURN >= rows) break;
        copy_async(Staged::past(target, turn * LINES_PER_TURN, 0), sources[turn]);
      }
    } else {
      copy_any(target);
    }
  }

  INLINE void advance() {
    column += TILE_K;
#pragma unroll
    for (const char*& source : sources) source += Staged::LINE_BYTES;
  }
};

template <class Staged>
INLINE void load_gathered_rows(const Params& params, const Work& work, u32 stages, Ring<STAGES>& ring,
                               u32 thread) {
  u32 steps = work.tile.k_end - work.tile.k_begin;
  if (steps == 0) return;
  wait_for_earlier_kernels();
  for (GatheredRows<Staged> rows(params, work, thread); steps > 0; steps--, rows.advance(), ring.advance()) {
    ring.wait_until_empty();
    rows.copy(stages + ring.slot * STAGE_BYTES);
    ring.full().arrive_after_copies();
  }
}
