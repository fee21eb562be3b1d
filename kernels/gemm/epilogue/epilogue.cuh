// What an epilogue is. Each defines `struct Epilogue` with
//
//   bool apply(Values&, const Params&, const Work&, const Patch&)
//
// which turns alpha times the product into D's values, and returns whether to store them.
#pragma once
#include "gemm/fragment.cuh"

struct PlainEpilogue {
  // The blocks of a cluster that must finish their tiles together.
  static constexpr int ROW_SHARERS = 1;

  // What it keeps in shared memory.
  struct Shared {
    INLINE void init() {}
  };

  INLINE void attach(Shared&) {}

  // Whether `apply` wants the product without alpha, as it may if that is 1.
  static INLINE bool takes_on_alpha(const Group& group) { return group.alpha == 1.0f; }

  // Starts the loads that `apply` will need, if it can before the mainloop.
  INLINE void prefetch(const Params&, const Work&, int) {}

  // Whether this warp of any of those blocks `says` so.
  INLINE bool any_in_row(bool says, int) { return says; }
};
