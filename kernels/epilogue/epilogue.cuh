// What an epilogue is. Each defines `struct Epilogue` with
//
//   bool apply(Values&, const Params&, const Work&, const Patch&)
//
// which turns alpha times the product into D's values, and returns whether to store them.
#pragma once
#include "fragment.cuh"

// The base of an epilogue that keeps nothing in shared memory.
struct StatelessEpilogue {
  struct Shared {
    INLINE void init() {}
  };

  INLINE void attach(Shared&) {}
};
