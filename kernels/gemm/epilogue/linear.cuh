// The plain epilogue: alpha A B + beta C, and then the element-wise steps.
#pragma once
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"

struct Epilogue : PlainEpilogue {
  INLINE bool apply(Values& values, const Params& params, const Work& work, const Patch& patch) {
    add_c(values, params, work.group, patch);
    map_values(values, params, work, patch);
    return true;
  }
};
