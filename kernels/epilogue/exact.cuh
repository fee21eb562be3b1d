// The integer epilogue: the sums are the result.
#pragma once
#include "fragment.cuh"

INLINE void apply_epilogue(Fragment&, const Params&, const Work&, const Patch&) {}
