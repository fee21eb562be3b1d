// Counting in global memory, among the blocks of a launch.
#pragma once
#include "common/element.cuh"

// Returns the count before, and wraps after `last`. Whatever a thread stored or synchronised with
// before it was counted is visible to those counted later.
INLINE u32 count_in(u32* count, u32 last) {
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(count), "r"(last)
               : "memory");
  return before;
}

// Reads such a count, and sees what those in it stored.
INLINE u32 read_count(const u32* count) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(count) : "memory");
  return value;
}
