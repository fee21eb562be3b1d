// What a multiplier is. Each defines `struct Multiplier`, made once for each tile, with
//
//   void fetch(u32 stage)
//   template <int WIDTH> void multiply(Fragment&, u32 stage, bool add, Meanwhile meanwhile)
//
// The first reads what it needs of the stage at that shared address into registers. The second
// multiplies the stage for the first WIDTH y. With `add` false it may overwrite the sums. It calls
// `meanwhile()` once, where a wait would otherwise go unused. In the mma family that refills the stage, so
// it must have read all of it by then.
#pragma once
#include "gemm/fragment.cuh"
#include "gemm/load/operand.cuh"

struct PlainMultiplier {
  // How many stages the tensor cores may still be reading when `multiply` returns.
  static constexpr int STAGES_IN_FLIGHT = 0;
  // Whether `add` is obeyed, so that the sums need no clearing.
  static constexpr bool OVERWRITES = false;
  // Whether `meanwhile` should fetch the next stage.
  static constexpr bool FETCHES_AHEAD = false;

  const int warp;

  INLINE PlainMultiplier(const Params&, const Work&, int warp) : warp(warp) {}

  INLINE void fetch(u32) {}
  static INLINE void finish(Fragment&) {}
};
