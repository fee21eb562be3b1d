// From a mainloop's sums to D's values: alpha, the other parts of K, then the kernel's epilogue.
#pragma once
#include "epilogue/split.cuh"

// Returns whether this warp is the one to store them.
INLINE bool finish_sums(Fragment& fragment, const Params& params, const Work& work, const Patch& patch) {
  if constexpr (INPUT != Type::S4) {
    const float alpha = work.group.alpha;
    fragment.for_each([alpha](Sum& sum, int, int) { sum *= alpha; });
  }
  if (SPLITS_K && !add_up_splits(fragment, params, work, patch)) return false;
  apply_epilogue(fragment, params, work, patch);
  return true;
}
