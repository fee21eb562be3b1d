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
  Cursors<THREADS> from;
  LooseChunk a[decltype(from.a)::TURNS], b[decltype(from.b)::TURNS];

  INLINE DecodingRefill(const Params& params, const Work& work) : from(params, work, threadIdx.x) {}

  INLINE void begin(u32, u32) { from.a.fetch(a), from.b.fetch(b), from.advance(); }
  INLINE void end(u32 stage) { from.a.deposit(stage, a), from.b.deposit(stage + TileA::BYTES, b); }
};

// Brings a step's block scales along.
template <int THREADS, class Operands> struct ScaledRefill : Operands {
  BlockScales<THREADS, ScaleTile::SPANS> block_scales;

  INLINE ScaledRefill(const Params& params, const Work& work)
      : Operands(params, work), block_scales(params, work, threadIdx.x) {}

  INLINE void begin(u32 stage, u32 step) {
    Operands::begin(stage, step), block_scales.fetch(step * ScaleTile::SPANS);
  }

  INLINE void end(u32 stage) {
    Operands::end(stage);
#pragma unroll
    for (int span = 0; span < ScaleTile::SPANS; span++)
      block_scales.deposit(stage + ScaleTile::OFFSET + span * ScaleTile::SPAN_BYTES, span);
  }
};

template <int THREADS> using OperandRefill = Choose<DECODES, DecodingRefill<THREADS>, CopyingRefill<THREADS>>;
template <int THREADS>
using Refill = Choose<BLOCK_SCALED, ScaledRefill<THREADS, OperandRefill<THREADS>>, OperandRefill<THREADS>>;
