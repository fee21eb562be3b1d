// A warpgroup's two products, which it starts and waits for later. The operands are addresses of staged rows.
//
// Rows are cut into panels of 128 bytes, which lie one after another and are swizzled as TMA does it.
#pragma once
#include "attention/fragment.cuh"
#include "common/ptx/wgmma.cuh"

static_assert(BANDS == 1 && KEY_WARPS == 1);

constexpr int PANEL_WIDTH = 128, PANEL_CHUNKS = PANEL_WIDTH / CHUNK,
              PANELS = divide_up(ROW_CHUNKS, PANEL_CHUNKS);
constexpr int DEPTH = WGMMA_DEPTH_BYTES / ELEMENT;

template <int ROWS> struct Staged {
  static constexpr int PANEL_BYTES = ROWS * PANEL_WIDTH, BYTES = PANELS * PANEL_BYTES;
  static constexpr bool IS_ALWAYS_ALIGNED = true;

  static INLINE u32 offset(u32 row, u32 chunk) {
    return chunk / PANEL_CHUNKS * PANEL_BYTES + swizzled<PANEL_WIDTH>(row, chunk % PANEL_CHUNKS);
  }

  static INLINE u64 describe(u32 rows) { return describe_matrix(rows, PANEL_BYTES); }

  static INLINE u64 along(u64 rows, int bytes) {
    return advance_matrix(rows, bytes / PANEL_WIDTH * PANEL_BYTES + bytes % PANEL_WIDTH);
  }
};

// Rounded to the values' type, as wgmma takes them from registers.
struct Weights {
  u32 pairs[STEP / DEPTH][4];

  INLINE void round(Logits& weights) {
#pragma unroll
    for (int at = 0; at < STEP / DEPTH; at++) weights.round_to_operand(pairs[at], 0, at * DEPTH);
    pin_all();
  }

  INLINE void pin_all() {
#pragma unroll
    for (int at = 0; at < STEP / 4; at++) pin(pairs[at / 4][at % 4]);
  }
};

template <int WIDTH> INLINE void pin_all(Fragment<WIDTH>& fragment) {
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) fragment.along(row, [](float& cell, int) { pin(cell); });
}

INLINE void start_multiplying_keys(Logits& logits, u32 queries, u32 keys) {
  const u64 left = Staged<TILE_ROWS>::describe(queries), right = Staged<STEP>::describe(keys);
  wgmma_fence();
#pragma unroll
  for (int bytes = 0; bytes < SIZE * ELEMENT; bytes += WGMMA_DEPTH_BYTES) {
    Wgmma<STEP>::template from_shared<INPUT, INPUT>(logits.band(0), Staged<TILE_ROWS>::along(left, bytes),
                                                    Staged<STEP>::along(right, bytes), bytes > 0);
  }
  wgmma_commit();
}

INLINE void start_adding_values(Sums& sums, Weights& weights, u32 values) {
  const u64 right = Staged<STEP>::describe(values);
  pin_all(sums);
  wgmma_fence();
#pragma unroll
  for (int key = 0; key < STEP; key += DEPTH) {
    Wgmma<SIZE>::template from_registers<INPUT, true>(sums.band(0), weights.pairs[key / DEPTH],
                                                      advance_matrix(right, key * PANEL_WIDTH), true);
  }
  wgmma_commit();
}
