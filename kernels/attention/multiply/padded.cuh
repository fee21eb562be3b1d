// How rows lie in shared memory for the multipliers that load their own operands.
#pragma once
#include "attention/fragment.cuh"

// A row is padded to an odd number of chunks, so that eight rows in turn lie in different banks.
constexpr int PITCH = (ROW_CHUNKS + 1) * CHUNK;

template <int ROWS> struct Staged {
  static constexpr int BYTES = ROWS * PITCH;
  static constexpr bool IS_ALWAYS_ALIGNED = false;

  static INLINE u32 offset(u32 row, u32 chunk) { return row * PITCH + chunk * CHUNK; }
};
