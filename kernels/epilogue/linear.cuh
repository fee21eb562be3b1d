// The plain epilogue: D = alpha A B + beta C.
#pragma once
#include "epilogue/add_c.cuh"

INLINE void apply_epilogue(Fragment& fragment, const Params& params, const Work& work, const Patch& patch) {
  add_c(fragment, params, work.group, patch);
}
