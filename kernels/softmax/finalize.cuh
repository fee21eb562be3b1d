// Softmax in three steps. The epilogue leaves each logit relative to its span's maximum in D, so
// logits never pass through 16 bits. `combine_rows` finds each span's adjustment, and `rescale`
// applies it, starting from the tiles that were written last and are still in the L2 cache.
#pragma once
#include "softmax/combine.cuh"
#include "softmax/logits.cuh"

struct Epilogue : StatelessEpilogue {
  INLINE bool apply(Values& logits, const Params& params, const Work& work, const Patch& patch) {
    complete_logits(logits, params, work, patch);
    reduce_rows_to_workspace(logits, params, work, patch);
    return true;
  }
};

extern "C" __global__ void __launch_bounds__(PASS_THREADS) combine_rows(const __grid_constant__ Params params) {
  combine_into_adjustments(params);
}

INLINE void adjust_in_place(u16& half, float by) { half = pack_pair<OUTPUT>(adjusted(widen_half(OUTPUT, half), by), 0.0f); }

INLINE void adjust_in_place(u32& word, float by) {
  word = OUTPUT == Type::F32 ? bits_of(adjusted(__uint_as_float(word), by))
                             : pack_pair<OUTPUT>(adjusted(widen_half(OUTPUT, word), by), adjusted(widen_half(OUTPUT, word >> 16), by));
}

INLINE void adjust_in_place(uint4& words, float by) {
  adjust_in_place(words.x, by), adjust_in_place(words.y, by), adjust_in_place(words.z, by), adjust_in_place(words.w, by);
}

// Adjusts a tile's columns from `begin` to `end`, a `Piece` at a time.
template <class Piece> INLINE void rescale_columns(const Params& params, const Work& work, int begin, int end) {
  constexpr int SIZE = bits(OUTPUT) / 8, WIDTH = sizeof(Piece) / SIZE, ROW_STEP = PASS_THREADS / (TILE_N / WIDTH);
  // Loading several rows before storing any keeps that many loads in flight.
  constexpr int AT_ONCE = 4;
  const int column = begin + threadIdx.x % (TILE_N / WIDTH) * WIDTH, rows = work.rows();
  if (column >= end) return;
  auto place = [&](int row) {
    const i64 index = work.group.d.index(work.tile.batch, work.first_row() + row, work.first_column() + column);
    return reinterpret_cast<Piece*>(params.d + index * SIZE);
  };
  for (int first = threadIdx.x / (TILE_N / WIDTH); first < rows; first += AT_ONCE * ROW_STEP) {
    Piece pieces[AT_ONCE];
    float adjustments[AT_ONCE];
#pragma unroll
    for (int at = 0, row = first; at < AT_ONCE; at++, row += ROW_STEP) {
      if (row >= rows) continue;
      pieces[at] = *place(row);
      adjustments[at] = partials_of(params, work.group, work.tile.batch, work.first_row() + row)[work.tile.column].sum;
    }
#pragma unroll
    for (int at = 0, row = first; at < AT_ONCE; at++, row += ROW_STEP) {
      if (row >= rows) continue;
      adjust_in_place(pieces[at], adjustments[at]);
      *place(row) = pieces[at];
    }
  }
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) rescale(const __grid_constant__ Params params) {
  constexpr int VECTOR = sizeof(uint4) * 8 / bits(OUTPUT);
  for_each_tile(params, [&](const Work& work) {
    const int columns = work.columns();
    if (work.tile.split > 0 || columns <= 0) return;
    const int in_vectors = params.d_form == Form::AlignedRows ? columns / VECTOR * VECTOR : 0;
    rescale_columns<uint4>(params, work, 0, in_vectors);
    rescale_columns<Choose<bits(OUTPUT) == 16, u16, u32>>(params, work, in_vectors, columns);
  });
}
