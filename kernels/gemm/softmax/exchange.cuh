// Combines row partials among the blocks that lie side by side in a cluster.
//
// Each warp writes its partials into the shared memory of the same warp of every such block, and
// waits for theirs. Tiles alternate between two mailboxes: a warp cannot be two tiles ahead,
// because it needs the others' partials of the tile between.
#pragma once
#include "common/ptx/barrier.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/softmax/partial.cuh"

struct RowExchange : PlainEpilogue {
  static constexpr int QUADS = WARP / 4, PAIRS = Values::XS / 2;

  struct Shared {
    // Four lanes share their rows, and send them two at a time.
    float4 mail[2][WARPS][CLUSTER_N][PAIRS][QUADS];
    Barrier delivered[2][WARPS];

    INLINE void init() {
      for (int at = 0; at < 2 * WARPS; at++) delivered[at / WARPS][at % WARPS].init(1);
    }
  };

  Shared* shared;
  u32 tiles = 0;

  INLINE void attach(Shared& memory) { shared = &memory; }
};

INLINE void combine_across_cluster(PlainEpilogue&, RowPartial (&)[Values::XS], int) {}

template <int XS>
INLINE void combine_across_cluster(RowExchange& exchange, RowPartial (&rows)[XS], int warp) {
  auto& mail = exchange.shared->mail[exchange.tiles % 2][warp];
  Barrier& delivered = exchange.shared->delivered[exchange.tiles % 2][warp];
  const u32 rank = blockIdx.x % CLUSTER_SIZE, quad = lane_index() / 4;
  if (lane_index() == 0) delivered.arrive_expecting(sizeof(mail));
  for (u32 column = lane_index() % 4; column < CLUSTER_N; column += 4) {
#pragma unroll
    for (int i = 0; i < XS; i += 2) {
      const float4 pair = {rows[i].maximum, rows[i].sum, rows[i + 1].maximum, rows[i + 1].sum};
      delivered.send_to_block(rank % CLUSTER_M + column * CLUSTER_M, &mail[rank / CLUSTER_M][i / 2][quad],
                              pair);
    }
  }
  delivered.wait(exchange.tiles++ / 2 % 2);
#pragma unroll
  for (int i = 0; i < XS; i++) {
    auto span = [&](int column) {
      return reinterpret_cast<const RowPartial*>(&mail[column][i / 2][quad])[i % 2];
    };
    rows[i] = combine_spans(CLUSTER_N, min(CLUSTER_N, 4), span);
  }
}
