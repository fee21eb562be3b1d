// How a task tells the host that an index on the device was out of range.
#pragma once
#include "common/element.cuh"

// Where it reports the row or the sequence at fault, and what it calls that fault.
struct Refusal {
  u64 *word, cause;

  INLINE void report(u32 place) const { *word = cause << 32 | place; }
};
