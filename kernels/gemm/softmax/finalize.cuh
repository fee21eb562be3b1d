// Softmax in three steps. The epilogue leaves each logit relative to its span's maximum in D, so
// logits never pass through 16 bits. `combine_rows` finds each span's adjustment, and `rescale`
// applies it, starting from the tiles that were written last and are still in the L2 cache.
#pragma once
#include "gemm/softmax/combine.cuh"
#include "gemm/softmax/logits.cuh"

struct Epilogue : SoftmaxEpilogue {
  INLINE bool apply(Values& logits, const Params& params, const Work& work, const Patch& patch) {
    complete_logits(logits, params, work, patch);
    reduce_rows_to_workspace(logits, params, work, patch);
    return true;
  }
};

extern "C" __global__ void __launch_bounds__(PASS_THREADS)
    combine_rows(const __grid_constant__ Params params) {
  combine_into_adjustments(params);
}

INLINE void adjust_in_place(u16& half, float by) {
  half = pack_pair<OUTPUT>(adjusted(widen_half(OUTPUT, half), by), 0.0f);
}

INLINE void adjust_in_place(u32& word, float by) {
  word = OUTPUT == Type::F32 ? bits_of(adjusted(__uint_as_float(word), by))
                             : pack_pair<OUTPUT>(adjusted(widen_half(OUTPUT, word), by),
                                                 adjusted(widen_half(OUTPUT, word >> 16), by));
}

INLINE void adjust_in_place(uint4& words, float by) {
  adjust_in_place(words.x, by), adjust_in_place(words.y, by), adjust_in_place(words.z, by),
      adjust_in_place(words.w, by);
}

constexpr int OUTPUT_BYTES = bits(OUTPUT) / 8, VECTOR = sizeof(uint4) / OUTPUT_BYTES;

INLINE char* element_of(const Params& params, const Work& work, int row, int column) {
  return params.d +
         work.group.d.index(work.tile.batch, work.first_row() + row, work.first_column() + column) *
             OUTPUT_BYTES;
}

// Adjusts up to `SLOTS` pieces of each row of a tile, at `column_of(row, slot)` if that lies within it.
template <class Piece, int SLOTS, class ColumnOf>
INLINE void rescale_pieces(const Params& params, const Work& work, ColumnOf column_of) {
  // Loading several rows before storing any keeps that many loads in flight.
  constexpr int AT_ONCE = 4, ROW_STEP = PASS_THREADS / SLOTS;
  const int rows = work.rows(), last_column = work.columns() - int(sizeof(Piece)) / OUTPUT_BYTES;
  for (int first = threadIdx.x / SLOTS; first < rows; first += AT_ONCE * ROW_STEP) {
    Piece pieces[AT_ONCE], *places[AT_ONCE];
    float adjustments[AT_ONCE];
#pragma unroll
    for (int at = 0, row = first; at < AT_ONCE; at++, row += ROW_STEP) {
      const int column = column_of(row, threadIdx.x % SLOTS);
      places[at] = row < rows && column <= last_column
                       ? reinterpret_cast<Piece*>(element_of(params, work, row, column))
                       : nullptr;
      if (!places[at]) continue;
      pieces[at] = __ldcg(places[at]);
      adjustments[at] =
          partials_of(params, work.group, work.tile.batch, work.first_row() + row)[work.tile.column].sum;
    }
#pragma unroll
    for (int at = 0; at < AT_ONCE; at++) {
      if (!places[at]) continue;
      adjust_in_place(pieces[at], adjustments[at]);
      __stcg(places[at], pieces[at]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(PASS_THREADS) rescale(const __grid_constant__ Params params) {
  using Element = Choose<OUTPUT_BYTES == 2, u16, u32>;
  for_each_tile(params, [&](const Work& work) {
    const int columns = work.columns();
    if (work.tile.split > 0 || columns <= 0) return;
    if (params.d_layout == StoreLayout::Strided)
      return rescale_pieces<Element, TILE_N>(params, work, [](int, int slot) { return slot; });
    // A contiguous row is a head up to the next 16 bytes, whole vectors, and a tail.
    auto head = [&](int row) {
      return min(int(-u64(element_of(params, work, row, 0)) % sizeof(uint4)) / OUTPUT_BYTES, columns);
    };
    rescale_pieces<uint4, TILE_N / VECTOR>(params, work,
                                           [&](int row, int slot) { return head(row) + slot * VECTOR; });
    if (params.d_layout == StoreLayout::AlignedRows && columns % VECTOR == 0) return;
    rescale_pieces<Element, 2 * VECTOR>(params, work, [&](int row, int slot) {
      return slot < head(row) ? slot : slot + (columns - head(row)) / VECTOR * VECTOR;
    });
  });
}
