// Brings the block scales of narrow operands into a stage as f32, and reads them from there.
//
// Scales may have any strides, which TMA cannot follow, so a team of threads carries them. A stage
// holds one for each row of A and column of B, ordered so that four of a thread's y are adjacent.
#pragma once
#include "common/narrow.cuh"
#include "common/ptx/shared.cuh"
#include "gemm/fragment.cuh"
#include "gemm/load/operand.cuh"

INLINE u32 scale_offset(u32 line) { return sizeof(float) * ((line & ~14) + (line & 6) * 2 + (line & 8) / 4); }

// One operand's scales for a tile of `EXTENT` lines, as one of `TEAM` threads carries them, so many spans at
// once.
template <int EXTENT, int TEAM, int SPANS_AT_ONCE> struct OperandScales {
  static constexpr int TURNS = divide_up(EXTENT, TEAM);

  const Scaling& scaling;
  const char* base;
  i64 first;
  u32 line_stride, k_stride, thread, blocks[TURNS];
  float scales[SPANS_AT_ONCE][TURNS];

  // Lines past the last take its scales.
  template <class LineAt> INLINE void choose_lines(LineAt line_at, u32 lines) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
      blocks[turn] = min(line_at(turn * TEAM + thread), lines - 1) / scaling.lines;
  }

  INLINE float load(i64 index) const {
    if (!DECODES || scaling.type == Type::F32) return load_float(Type::F32, base, index);
    const u32 code = reinterpret_cast<const unsigned char*>(base)[index];
    return scaling.type == Type::UE8M0 ? decode_ue8m0(code) : Narrow<Type::E4M3>::decode(code);
  }

  // Returns whether each line's scales are adjacent and aligned.
  INLINE bool fetch_vectors(u32 first_span, u32 last_k) {
    const float* floats = reinterpret_cast<const float*>(base) + first + first_span;
    const bool are_vectors = base && k_stride == 1 && scaling.length == SCALE_SPAN && line_stride % 4 == 0 &&
                             u64(floats) % sizeof(float4) == 0 && (first_span + 3) * SCALE_SPAN <= last_k;
    if (!are_vectors) return false;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      const float4 four = *reinterpret_cast<const float4*>(floats + u64(blocks[turn]) * line_stride);
      scales[0][turn] = four.x, scales[1][turn] = four.y, scales[2][turn] = four.z, scales[3][turn] = four.w;
    }
    return true;
  }

  // Spans past the end of K take the last one's scales.
  INLINE void fetch(u32 first_span, u32 last_k) {
    if constexpr (SPANS_AT_ONCE == 4 && !DECODES) {
      if (fetch_vectors(first_span, last_k)) return;
    }
#pragma unroll
    for (int span = 0; span < SPANS_AT_ONCE; span++) {
      const i64 along_k =
          first + u64(min((first_span + span) * SCALE_SPAN, last_k) / scaling.length) * k_stride;
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++)
        scales[span][turn] = base ? load(along_k + u64(blocks[turn]) * line_stride) : 1.0f;
    }
  }

  INLINE void deposit(u32 row, int span, float factor) const {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      if (turn * TEAM + thread < EXTENT)
        store_shared(row + scale_offset(turn * TEAM + thread), bits_of(scales[span][turn] * factor));
    }
  }
};

// Blocks of B that are many columns wide spare a multiplication for each product. On x, one must
// cover the tile, and A's scales then arrive multiplied by it. None covers both gates and ups.
constexpr int WIDE_BLOCK = TRANSPOSED ? TILE_N : GATED ? GATE_RUN : 64;

INLINE bool has_wide_blocks(const Params& params) {
  return !(GATED && TRANSPOSED) && params.b_scaling.lines % WIDE_BLOCK == 0;
}

template <int TEAM, int SPANS_AT_ONCE> struct BlockScales {
  OperandScales<TILE_M, TEAM, SPANS_AT_ONCE> a;
  OperandScales<TILE_N, TEAM, SPANS_AT_ONCE> b;
  const u32 last_k;
  const bool folds;

  INLINE BlockScales(const Params& params, const Work& work, u32 thread)
      : a{params.a_scaling,
          params.extras[Role::AScales],
          work.group.extras[Role::AScales].index(work.tile.batch, 0, 0),
          work.group.extras[Role::AScales].row_stride,
          work.group.extras[Role::AScales].column_stride,
          thread},
        b{params.b_scaling,
          params.extras[Role::BScales],
          work.group.extras[Role::BScales].index(work.tile.batch, 0, 0),
          work.group.extras[Role::BScales].column_stride,
          work.group.extras[Role::BScales].row_stride,
          thread},
        last_k(work.group.k - 1),
        folds(TRANSPOSED && has_wide_blocks(params)) {
    a.choose_lines([&](u32 place) { return work.first_row() + place; }, work.group.m);
    b.choose_lines([&](u32 place) { return work.column_at(place); }, work.group.n);
  }

  // Spans count from the start of K.
  INLINE void fetch(u32 first_span) { a.fetch(first_span, last_k), b.fetch(first_span, last_k); }

  INLINE void deposit(u32 rows, int span) const {
    a.deposit(rows, span, folds ? b.scales[span][0] : 1.0f);
    if (!folds) b.deposit(rows + ScaleTile::ROW_BYTES, span, 1.0f);
  }
};

// The scales of a thread's fragment for one span of a stage.
struct FragmentScales {
  const char *xs, *ys;

  INLINE FragmentScales(u32 stage, int span, int warp) {
    const u32 row = stage + ScaleTile::OFFSET + span * ScaleTile::SPAN_BYTES;
    const char* rows = static_cast<const char*>(__cvta_shared_to_generic(row));
    xs = rows + TRANSPOSED * ScaleTile::ROW_BYTES + scale_offset(Patch::first_x(warp) + lane_index() / 4);
    ys =
        rows + !TRANSPOSED * ScaleTile::ROW_BYTES + scale_offset(Patch::first_y(warp) + lane_index() % 4 * 2);
  }

  INLINE float of_x(int i) const {
    return *reinterpret_cast<const float*>(xs + scale_offset(Fragment::x_offset(i)));
  }

  INLINE float of_y(int y) const { return *reinterpret_cast<const float*>(ys + scale_offset(y)); }

  // Adds a block's 16 x by the 16 y from `y` on.
  template <bool SCALES_X>
  INLINE void add(Fragment& fragment, int block, int y, const float* products) const {
    const float4 four = *reinterpret_cast<const float4*>(ys + scale_offset(y));
    const float of_ys[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int at = 0; at < 8; at++) {
      float& sum = fragment.sums[block][y / 2 + at];
      const float scale = of_ys[at / 4 * 2 + at % 2];
      sum = fmaf(products[at], SCALES_X ? scale * of_x(2 * block + at / 2 % 2) : scale, sum);
    }
  }
};
