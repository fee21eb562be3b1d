// The element-wise steps of a kernel that takes none.
#pragma once
#include "gemm/fragment.cuh"

INLINE void map_values(Values&, const Params&, const Work&, const Patch&) {}
