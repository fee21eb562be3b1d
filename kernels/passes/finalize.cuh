// Finishes a softmax in two light passes: `combine_rows` turns each row's partials into one factor
// per span, and `rescale` multiplies D by them.
#pragma once
#include "epilogue/row_partials.cuh"
#include "passes/tile_rows.cuh"

extern "C" __global__ void __launch_bounds__(PASS_THREADS) combine_rows(const __grid_constant__ Params params) {
  constexpr int LANES = 8;
  for_each_tile(params, [&](const Work& work) {
    const RowShare share(params, work);
    const int rows = share.count(work);
    for (int first = 0; first < rows; first += PASS_THREADS / LANES) {
      // Lanes without a row stay, with no spans, for the shuffles.
      const int nth = first + threadIdx.x / LANES;
      const u32 spans = nth < rows ? spans_per_row(work.group) : 0, first_span = threadIdx.x % LANES;
      RowPartial* partials = partials_of(params, work.group, work.tile.batch, share.row(work, nth));
      float maximum = negative_infinity(), total = 0.0f;
      for (u32 at = first_span; at < spans; at += LANES) maximum = fmaxf(maximum, partials[at].maximum);
      maximum = maximum_across<LANES>(maximum);
      for (u32 at = first_span; at < spans; at += LANES) total += partials[at].sum * exp_below(partials[at].maximum, maximum);
      total = sum_across<LANES>(total);
      for (u32 at = first_span; at < spans; at += LANES) {
        partials[at].sum = total == 0.0f ? 0.0f : exp_below(partials[at].maximum, maximum) / total;
      }
    }
  });
}

INLINE u32 rescale_word(u32 word, float factor) {
  if constexpr (OUTPUT == Type::F32) return bits_of(__uint_as_float(word) * factor);
  return pack_pair<OUTPUT>(widen_half(OUTPUT, word) * factor, widen_half(OUTPUT, word >> 16) * factor);
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) rescale(const __grid_constant__ Params params) {
  constexpr int SIZE = bits(OUTPUT) / 8, VECTOR = sizeof(uint4) / SIZE;
  for_each_tile(params, [&](const Work& work) {
    if (work.tile.split > 0) return;
    const int rows = work.rows(), columns = work.columns();
    // Calls `visit(index in D, factor)` on every `width`-th column, from `begin` to `end`.
    auto for_each = [&](int width, int begin, int end, auto visit) {
      const int column = begin + threadIdx.x % (TILE_N / width) * width;
      if (column >= end) return;
#pragma unroll 4
      for (int row = threadIdx.x / (TILE_N / width); row < rows; row += PASS_THREADS / (TILE_N / width)) {
        const u32 d_row = work.first_row() + row, d_column = work.first_column() + column;
        const float factor = partials_of(params, work.group, work.tile.batch, d_row)[d_column / WARP_Y].sum;
        visit(work.group.d.index(work.tile.batch, d_row, d_column), factor);
      }
    };
    const int in_vectors = params.d_is_aligned && columns > 0 ? columns / VECTOR * VECTOR : 0;
    for_each(VECTOR, 0, in_vectors, [&](i64 index, float factor) {
      uint4& words = *reinterpret_cast<uint4*>(params.d + index * SIZE);
      const uint4 old = words;
      words = {rescale_word(old.x, factor), rescale_word(old.y, factor), rescale_word(old.z, factor), rescale_word(old.w, factor)};
    });
    for_each(1, in_vectors, columns, [&](i64 index, float factor) {
      store_element<OUTPUT>(params.d, index, load_float(OUTPUT, params.d, index) * factor);
    });
  });
}
