// Gives two warpgroups the tensor cores in turn, so that one's epilogue hides behind the other's product.
#pragma once
#include "common/ptx/barrier.cuh"

struct Turns {
  struct Shared {
    Barrier given[2];

    INLINE void init() { given[0].init(WARPGROUP / WARP), given[1].init(WARPGROUP / WARP); }
  };

  Shared& shared;
  const int warpgroup;
  // The first warpgroup starts with the phase that a new barrier counts as over.
  u32 parity = warpgroup ^ 1;

  INLINE void take() {
    shared.given[warpgroup].wait(parity);
    parity ^= 1;
  }

  INLINE void pass() {
    __syncwarp();
    if (lane_index() == 0) shared.given[warpgroup ^ 1].arrive();
  }
};
