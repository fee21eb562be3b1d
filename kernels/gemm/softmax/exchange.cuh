// Combines row partials among the blocks that lie side by side in a cluster.
//
// Each warp writes its partials into the shared memory of the same warp of every such block, and
// waits for theirs. Rounds alternate between two mailboxes: a warp cannot be two rounds ahead,
// because it needs the others' mail of the round between.
#pragma once
#include "common/ptx/barrier.cuh"
#include "gemm/softmax/logits.cuh"

struct RowExchange : SoftmaxEpilogue {
  static constexpr int ROW_SHARERS = CLUSTER_N, QUADS = WARP / 4, PAIRS = Values::XS / 2;

  struct Shared {
    // Four lanes share their rows, and send them two at a time.
    float4 mail[2][WARPS][CLUSTER_N][PAIRS][QUADS];
    Barrier delivered[2][WARPS];

    INLINE void init() {
      for (int at = 0; at < 2 * WARPS; at++) delivered[at / WARPS][at % WARPS].init(1);
    }
  };

  Shared* shared;
  u32 rounds = 0;

  INLINE void attach(Shared& memory) { shared = &memory; }

  // Sends `pair_of(number)` for each of the thread's pairs of rows, and returns what all blocks sent.
  template <class Pair> INLINE auto& trade(int warp, Pair pair_of) {
    auto& mail = shared->mail[rounds % 2][warp];
    Barrier& delivered = shared->delivered[rounds % 2][warp];
    const u32 rank = blockIdx.x % CLUSTER_SIZE;
    if (lane_index() == 0) delivered.arrive_expecting(sizeof(mail));
    for (u32 column = lane_index() % 4; column < CLUSTER_N; column += 4) {
#pragma unroll
      for (int pair = 0; pair < PAIRS; pair++) {
        delivered.send_to_block(rank % CLUSTER_M + column * CLUSTER_M,
                                &mail[rank / CLUSTER_M][pair][lane_index() / 4], pair_of(pair));
      }
    }
    delivered.wait(rounds++ / 2 % 2);
    return mail;
  }

  INLINE bool any_in_row(bool says, int warp) {
    const auto& mail = trade(warp, [says](int) { return float4{float(says)}; });
    const bool any = __any_sync(WHOLE_WARP, mail[lane_index() % CLUSTER_N][0][0].x != 0.0f);
    // What the block that said so has seen, this one must see too.
    __threadfence();
    return any;
  }
};

INLINE void combine_across_cluster(SoftmaxEpilogue&, RowPartial (&)[Values::XS], float, int) {}

template <int XS>
INLINE void combine_across_cluster(RowExchange& exchange, RowPartial (&rows)[XS], float alpha, int warp) {
  const auto& mail = exchange.trade(warp, [&](int pair) {
    return float4{rows[2 * pair].maximum, rows[2 * pair].sum, rows[2 * pair + 1].maximum,
                  rows[2 * pair + 1].sum};
  });
#pragma unroll
  for (int i = 0; i < XS; i++) {
    auto span = [&](int column) {
      return reinterpret_cast<const RowPartial*>(&mail[column][i / 2][lane_index() / 4])[i % 2];
    };
    rows[i] = combine_spans(CLUSTER_N, min(CLUSTER_N, 4), alpha, span);
  }
}
