// The plain epilogue: D = alpha A B + beta C.
#pragma once
#include "gemm/epilogue/add_c.cuh"
#include "gemm/epilogue/epilogue.cuh"

struct Epilogue : PlainEpilogue {
  INLINE bool apply(Values& values, const Params& params, const Work& work, const Patch& patch) {
    add_c(values, params, work.group, patch);
    return true;
  }
};
