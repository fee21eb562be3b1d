// What becomes of a warp's sums: the output or, if its rows have other parts, a part to merge.
#pragma once
#include "attention/softmax.cuh"
#include "common/piece.cuh"

// The padding puts four rows in turn in different banks.
struct alignas(16) PartRow {
  float sums[SIZE], peak, total, padding[6];
};

INLINE PartRow* part_in_workspace(const Params& params, u32 number) {
  return reinterpret_cast<PartRow*>(params.workspace) + number * TILE_ROWS;
}

INLINE void leave_part(Sums& sums, const Tally& tally, const Params& params, PartRow* rows) {
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    PartRow& own = rows[row_in_warp(row)];
    sums.along(row, [&](float sum, int column) { own.sums[column_in_warp(column)] = sum; });
    const float total = sum_across(4, tally.totals[row]);
    if (lane_index() % 4 == 0) own.peak = tally.peaks[row] * deferred_scale(params), own.total = total;
  }
}

// Turns the sums of a whole row into its output. A sink is one more logit, which has no value.
class Ending {
  float peak, total;

 public:
  float factor;
  bool is_empty;

  Ending() = default;

  INLINE Ending(const Params& params, const Seat& seat, float own_peak, float own_total) {
    const Tensor& sinks = params.sinks;
    const float given = load_float_if(sinks.start, sinks.type, sinks.start, seat.head);
    const float sink = sinks.start ? given : negative_infinity();
    peak = fmaxf(fmaxf(own_peak, sink), NO_PEAK);
    const float weight = fast_exp(own_peak - peak);
    total = fmaf(weight, own_total, fast_exp(sink - peak));
    factor = __fdividef(weight, total), is_empty = !seat.is_live || total == 0.0f;
  }

  INLINE float mean(float sum) const { return is_empty ? 0.0f : sum * factor; }

  INLINE void store_logsumexp(const Params& params, const Seat& seat) const {
    *reinterpret_cast<float*>(params.logsumexp.at({seat.place.matrix, seat.head}, seat.place.row)) =
        is_empty ? negative_infinity() : peak + logf(total);
  }
};

// Four lanes trade their pairs, so that each stores whole chunks. All of a warp must call this.
INLINE void store_chunks(Sums& means, int row, char* target, u32 size) {
#pragma unroll
  for (int first = 0; first < SIZE; first += 4 * PIECE) {
    u32 pairs[4];
#pragma unroll
    for (int at = 0; at < 4; at++)
      pairs[at] = pack_pair<INPUT>(means.at(row, first / 4 + 2 * at), means.at(row, first / 4 + 2 * at + 1));
    transpose_among_four(pairs);
    const u32 column = first + lane_index() % 4 * PIECE;
    if (column < size)
      *reinterpret_cast<uint4*>(target + column * ELEMENT) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

template <Type TYPE> INLINE void store_elements(Sums& means, int row, char* target, u32 size) {
  means.along(row, [&](float mean, int column) {
    if (column / 2 * PIECE < size) store_element<TYPE>(target, column_in_warp(column), mean);
  });
}

// For a warp that has seen all the keys of its rows' part.
INLINE void finish_rows(Sums& sums, const Tally& tally, const Params& params, const Part& part,
                        u32 first_row) {
  if (params.tiling.parts > 1)
    return leave_part(sums, tally, params, part_in_workspace(params, part.number) + first_row);
  // Each pass takes all rows, so that their latencies overlap.
  Seat seats[LANE_ROWS];
  Ending endings[LANE_ROWS];
  u32 sizes[LANE_ROWS];
  bool stores_empty = false;
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    seats[row] = part.tile.seat(first_row + row_in_warp(row));
    sizes[row] = first_row + row_in_warp(row) < part.tile.rows ? params.tiling.size : 0;
    endings[row] = {params, seats[row], tally.peaks[row] * deferred_scale(params),
                    sum_across(4, tally.totals[row])};
    sums.along(row, [&](float& sum, int) { sum *= endings[row].factor; });
    stores_empty |= endings[row].is_empty && sizes[row] > 0;
  }
  if (__any_sync(WHOLE_WARP, stores_empty)) {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++)
      sums.along(row, [&](float& mean, int) { mean = endings[row].is_empty ? 0.0f : mean; });
  }
  auto store_each = [&](auto store) {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++)
      store(sums, row, params.output.at(seats[row].place, seats[row].head), sizes[row]);
  };
  const Type type = params.output.type;
  if (bits(INPUT) == 16 && type == INPUT && params.is_aligned)
    store_each(store_chunks);
  else if (type == Type::F32)
    store_each(store_elements<Type::F32>);
  else if (type == Type::F16)
    store_each(store_elements<Type::F16>);
  else
    store_each(store_elements<Type::BF16>);
  if (!params.logsumexp.start || lane_index() % 4 > 0) return;
#pragma unroll
  for (int row = 0; row < LANE_ROWS; row++) {
    if (sizes[row] > 0) endings[row].store_logsumexp(params, seats[row]);
  }
}
