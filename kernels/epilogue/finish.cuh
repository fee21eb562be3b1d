// From a mainloop's sums to D's values: the other parts of K, alpha, then the kernel's epilogue.
#pragma once
#include "epilogue/split.cuh"

INLINE void scale(Fragment& fragment, float factor) {
  if constexpr (INPUT != Type::S4) fragment.for_each([factor](Sum& sum, int, int) { sum *= factor; });
}

// Returns whether this warp is the one to store them.
INLINE bool finish_sums(Fragment& fragment, const Params& params, const Work& work, const Patch& patch) {
  const bool is_split = SPLITS_K && params.order.splits > 1;
  // Alpha must round only the whole sum. The parts are multiplied by 1 all the same, since that
  // moves them out of wgmma's registers, without which the compiler spills.
  scale(fragment, is_split ? 1.0f : work.group.alpha);
  if (is_split) {
    if (!add_up_splits(fragment, params, work, patch)) return false;
    scale(fragment, work.group.alpha);
  }
  apply_epilogue(fragment, params, work, patch);
  return true;
}
