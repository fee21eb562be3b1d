// Gives warpgroups the tensor cores in turn, so that one's other work hides behind another's product.
#pragma once
#include "common/ptx/barrier.cuh"

template <int WARPGROUPS> struct Turns {
  struct Shared {
    Barrier given[WARPGROUPS];

    INLINE void init() {
 for (Barrier& barrier : given) barrier.init(WARPGROUP / WARP);
 }
  };

  Shared& shared;
  const int warpgroup;
  // The first warpgroup starts with the phase that a new barrier counts as over.
  u32 parity = warpgroup == 0;

  INLINE void take() {
    shared.given[warpgroup].wait(parity);
    parity ^= 1;
  }

  INLINE void pass() {
    __syncwarp();
    if (lane_index() == 0) shared.given[u32(warpgroup + 1) % WARPGROUPS].arrive();
  }
};
