// Records the tile at each index, for the test that compares this scheduler with Rust's.
#include "gemm/schedule.cuh"

struct Trace {
  Order order;
  const Group* groups;
  Tile* tiles;
};

extern "C" __global__ void __launch_bounds__(WARP) trace(Trace trace) {
  trace.tiles[blockIdx.x] = locate_tile(trace.order, trace.groups, blockIdx.x);
}
