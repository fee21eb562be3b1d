// A Hopper consumer's walk along K: it multiplies each stage of a tile, and hands the stage back.
#pragma once
#include "common/ptx/wgmma.cuh"
#include "common/ring.cuh"

// One lane arrives for the warp. compute-sanitizer does not follow that, and takes block scales for a race.
INLINE void release_stage(Barrier& empty) {
  __syncwarp();
  if (lane_index() >= CLUSTER_SIZE) return;
  if constexpr (CLUSTER_SIZE == 1)
    empty.arrive();
  else
    empty.arrive_in_block(lane_index());
}

// A stage is released once its wgmma have finished, which may be during the next stage's.
// `issued()` is called while the last ones run.
template <int WIDTH, class Issued>
INLINE void accumulate(Fragment& fragment, Multiplier& multiplier, u32 stages, Ring<STAGES>& ring, int steps,
                       Issued issued) {
  constexpr int LAG = Multiplier::STAGES_IN_FLIGHT;
  auto fetch = [&] {
    ring.wait_until_full();
    multiplier.fetch(stages + ring.slot * STAGE_BYTES);
  };
  if constexpr (Multiplier::FETCHES_AHEAD) fetch();
  u32 previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    if constexpr (!Multiplier::FETCHES_AHEAD) fetch();
    const u32 slot = ring.slot;
    ring.advance();
    multiplier.template multiply<WIDTH>(fragment, stages + slot * STAGE_BYTES, step > 0, [&] {
      if (Multiplier::FETCHES_AHEAD && step + 1 < steps) fetch();
    });
    if (step >= LAG) release_stage(ring.barriers.empty[LAG ? previous : slot]);
    previous = slot;
  }
  issued();
  if constexpr (LAG) {
    wgmma_wait<0>();
    release_stage(ring.barriers.empty[previous]);
  }
  fragment.for_each([](Sum& sum, int, int y) {
    if (y < WIDTH) pin(sum);
  });
}

// Picks the narrowest wgmma that covers `ys`, among widths from LOW to HIGH times Y_STEP.
template <int LOW, int HIGH, class... Arguments>
INLINE void accumulate_narrowest(int ys, Arguments&&... arguments) {
  constexpr int MIDDLE = (LOW + HIGH) / 2;
  if constexpr (LOW == HIGH) {
    accumulate<LOW * Y_STEP>(arguments...);
  } else if (ys <= MIDDLE * Y_STEP) {
    accumulate_narrowest<LOW, MIDDLE>(ys, arguments...);
  } else {
    accumulate_narrowest<MIDDLE + 1, HIGH>(ys, arguments...);
  }
}
