// Fills stages with all the threads of a block, between their multiplications.
//
// `begin` starts a step's loads and `end` completes what passes through registers, so that the wait
// for memory falls between the two.
#pragma once
#include "gemm/load/block_scales.cuh"
#include "gemm/load/cursor.cuh"
#include "gemm/load/weight_scales.cuh"

template <int THREADS> struct CopyingRefill {
  Cursors<THREADS> from;
  const WeightScales scales;

  INLINE CopyingRefill(const Params& params, const Work& work)
      : from(params, work, threadIdx.x), scales(params, work) {}

  INLINE void begin(u32 stage, u32 step) {
    if constexpr (ALIGNED) {
      from.a.copy_asynchronously(stage), from.b.copy_asynchronously(stage + TileA::BYTES);
    } else {
      from.a.copy_through_registers(stage), from.b.copy_through_registers(stage + TileA::BYTES);
    }
    scales.load(stage, step, [](u32 target, const char* source, u32 bytes) {
#pragma unroll 1
      for (u32 own = threadIdx.x * CHUNK; own < bytes; own += THREADS * CHUNK)
        copy_async(target + own, source + own);
    });
    from.advance();
  }

  INLINE void end(u32) {}
};

template <int THREADS> struct DecodingRefill {
  static_assert(ScaleTile::SPANS == SPANS_AT_ONCE || !DECODES);

  Cursors<THREADS> from;
  BlockScales<THREADS> scales;
  LooseChunk a[decltype(from.a)::TURNS], b[decltype(from.b)::TURNS];

  INLINE DecodingRefill(const Params& params, const Work& work)
      : from(params, work, threadIdx.x), scales(params, work, threadIdx.x) {}

  INLINE void begin(u32, u32 step) {
    from.a.fetch(a), from.b.fetch(b), scales.fetch(step * SPANS_AT_ONCE);
    from.advance();
  }

  INLINE void end(u32 stage) {
    from.a.deposit(stage, a), from.b.deposit(stage + TileA::BYTES, b);
#pragma unroll
    for (int span = 0; span < SPANS_AT_ONCE; span++)
      scales.deposit(stage + ScaleTile::OFFSET + span * ScaleTile::SPAN_BYTES, span);
  }
};
