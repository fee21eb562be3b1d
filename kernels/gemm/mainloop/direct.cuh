// The mainloop for few rows, on sm_80 and later. Its tiles are so narrow that a small layer fills the card
// with no cutting of K among blocks.
//
// A block's warps take the pieces of each step in turn, and each has STAGES pieces on their way to its
// registers. Shared memory only carries the warps' sums to the first, which adds them in order and stores D.
#pragma once
#include "common/ptx/launch.cuh"
#include "gemm/epilogue/finish.cuh"
#include "gemm/epilogue/store.cuh"

constexpr int K_WARPS = TILE_K / PIECE_DEPTH, THREADS = K_WARPS * WARP, SUMS = Fragment::XS * Fragment::YS;
static_assert(THREADS * SUMS * sizeof(float) == SHARED_BYTES,
              "the manifest must size shared memory as the kernel does");

// It uses no tensor maps.
INLINE void describe_operand(const Params&, const Group&, u32, TensorMap*) {}

template <bool STUB>
INLINE void accumulate(Fragment& fragment, const Params& params, const Work& work, int warp) {
  const Multiplier multiplier(params, work);
  const u32 in_piece = lane_index() % 4 * CHUNK_DEPTH, first = multiplier.begin + warp * PIECE_DEPTH;
  Piece pieces[STAGES];
  // With a short K, working out loads that have nothing to read would take a good part of the time.
  auto exists = [&](u32 k) { return !HAS_WEIGHTS || k < multiplier.end; };
  // B can load while the kernel before ends, if that leaves it alone. No kernel writes packed weights.
  if (!HAS_WEIGHTS && !params.follows_a) wait_for_earlier_kernels();
#pragma unroll
  for (int at = 0; at < STAGES; at++)
    if (exists(first + at * TILE_K)) multiplier.load_b(pieces[at], first + in_piece + at * TILE_K);
  follow_earlier_kernels();
#pragma unroll
  for (int at = 0; at < STAGES; at++)
    if (exists(first + at * TILE_K)) multiplier.load_a(pieces[at], first + in_piece + at * TILE_K);
  fragment.clear();
#pragma unroll 1
  for (u32 k = first;;) {
#pragma unroll
    for (Piece& piece : pieces) {
      if (k >= multiplier.end) return;
      multiplier.multiply<STUB>(fragment, piece, k + in_piece);
      const u32 later = k + in_piece + STAGES * TILE_K;
      if (exists(later - in_piece)) multiplier.load_b(piece, later), multiplier.load_a(piece, later);
      k += TILE_K;
    }
  }
}

// All of a block must call this. Its first warp gets the result.
INLINE void add_up_warps(Fragment& fragment, int warp) {
  extern __shared__ float4 of_warps[][SUMS / 4][WARP];
  float* sums = fragment.sums[0];
#pragma unroll
  for (int at = 0; at < SUMS; at += 4)
    of_warps[warp][at / 4][lane_index()] = {sums[at], sums[at + 1], sums[at + 2], sums[at + 3]};
  __syncthreads();
  if (warp == 0) {
#pragma unroll
    for (int at = SUMS; at < K_WARPS * SUMS; at += 4) {
      const float4 more = of_warps[at / SUMS][at % SUMS / 4][lane_index()];
      float* own = sums + at % SUMS;
      own[0] += more.x, own[1] += more.y, own[2] += more.z, own[3] += more.w;
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_UNIT)
    gemm(const __grid_constant__ Params params) {
  const int warp = warp_index();
  wait_for_sizes(params);
  for (u32 index = blockIdx.x; index < params.tile_count(); index += gridDim.x) {
    const Work work = locate_work(params, {index});
    Epilogue epilogue;
    if (warp == 0) epilogue.prefetch(params, work, 0);
    Fragment fragment;
    if (work.group.k % 8 == 0)
      accumulate<false>(fragment, params, work, warp);
    else
      accumulate<true>(fragment, params, work, warp);
    add_up_warps(fragment, warp);
    if (warp > 0) continue;
    finish_tile(fragment, epilogue, params, work, 0,
                [&](Values& values, const Patch& patch) { store_directly(values, params, work, patch); });
  }
  follow_earlier_kernels();
}
