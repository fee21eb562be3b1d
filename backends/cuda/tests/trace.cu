// Records the tile at each index, and the turn at each position, for the tests
// that compare this scheduler with Rust's.
#include "gemm/turn.cuh"

struct Trace {
  Order order;
  const Group *groups;
  Tile *tiles;
};

extern "C" __global__ void __launch_bounds__(WARP) trace(Trace trace) {
  trace.tiles[blockIdx.x] = locate_tile(trace.order, trace.groups, blockIdx.x);
}

struct TurnTrace {
  Streams streams;
  u32 tile_count, cluster_size, blocks;
  Turn *turns;
};

extern "C" __global__ void __launch_bounds__(WARP)
    trace_turns(TurnTrace trace) {
  trace.turns[blockIdx.x] =
      take_turn(trace.streams, trace.tile_count, trace.cluster_size,
                trace.blocks, blockIdx.x);
}
