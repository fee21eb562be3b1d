// Reads of global memory that say how they use the caches.
#pragma once
#include "common/element.cuh"

// 16 bytes, or zeros unless they are `wanted`. What is READ_ONCE stays out of the L1 cache.
template <bool READ_ONCE> INLINE uint4 load_chunk_if(bool wanted, const void* source) {
  uint4 chunk = {};
#define LOAD(hints)                                                                        \
  asm volatile("{ .reg .pred wanted;\nsetp.ne.b32 wanted, %5, 0;\n@wanted ld.global" hints \
               ".v4.b32 {%0, %1, %2, %3}, [%4]; }"                                         \
               : "+r"(chunk.x), "+r"(chunk.y), "+r"(chunk.z), "+r"(chunk.w)                \
               : "l"(source), "r"(int(wanted)))
  if constexpr (READ_ONCE)
    LOAD(".L1::no_allocate.L2::128B");
  else
    LOAD("");
#undef LOAD
  return chunk;
}
