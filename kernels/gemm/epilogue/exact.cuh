// The integer epilogue: the sums are the result.
#pragma once
#include "gemm/epilogue/epilogue.cuh"

struct Epilogue : PlainEpilogue {
  INLINE bool apply(Values&, const Params&, const Work&, const Patch&) { return true; }
};
