// A ring of slots in shared memory, handed between producers and consumers by two barriers each.
#pragma once
#include "common/ptx/barrier.cuh"

template <int SLOTS> struct RingBarriers {
  Barrier full[SLOTS], empty[SLOTS];

  INLINE void init(u32 producers, u32 consumers) {
    for (int slot = 0; slot < SLOTS; slot++) full[slot].init(producers), empty[slot].init(consumers);
  }
};

// One party's place in the ring.
template <int SLOTS> struct Ring {
  RingBarriers<SLOTS>& barriers;
  u32 slot = 0, lap = 0;

  INLINE Barrier& full() const { return barriers.full[slot]; }
  INLINE Barrier& empty() const { return barriers.empty[slot]; }

  INLINE void wait_until_full() const { full().wait(lap); }
  // A new barrier counts the phase before its first as over, so the first lap does not wait.
  INLINE void wait_until_empty() const { empty().wait(lap ^ 1); }

  INLINE void advance() {
    if (++slot == SLOTS) slot = 0, lap ^= 1;
  }

  // For a warp that has read the slot, and counts as one consumer.
  INLINE void release() {
    if (lane_index() == 0) empty().arrive();
    advance();
  }

  INLINE void skip(u32 slots) {
    lap ^= (slot + slots) / SLOTS % 2;
    slot = (slot + slots) % SLOTS;
  }
};
