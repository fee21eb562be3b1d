// Brings what lies beside the codes of packed weights into a stage, from the bands of `WeightLayout`.
#pragma once
#include "gemm/load/operand.cuh"

// The sizes of a launch's entries. Only f32 activations leave the scales' type open.
INLINE bool has_block_factors(const Params& params) { return INPUT == Type::F32 && params.has_block_factors; }
INLINE Zeros zeros_of(const Params& params) { return TAKES_ZEROS ? params.zeros : Zeros::Symmetric; }
INLINE u32 scale_bytes(const Params& params) { return has_block_factors(params) ? 2 : BandTile::FLOAT_BYTES; }

INLINE u32 zero_bytes(const Params& params) {
  return zeros_of(params) == Zeros::Offsets ? scale_bytes(params) : zeros_of(params) == Zeros::Points;
}

// A gated tile's gates lie in one band, and its ups in another.
static_assert(!GATED || !HAS_WEIGHTS || TILE_N <= 2 * BAND);
constexpr INLINE u32 place_in_bands(u32 x) { return columns_to(x, BAND); }

// The band that holds one of a tile's columns. It starts with the row factors.
INLINE const char* band_of(const Params& params, const Work& work, u32 x) {
  const Placement& bands = work.group.extras[Role::WeightScales];
  return params.extras[Role::WeightScales] +
         sizeof(u32) * bands.index(work.tile.batch, work.column_at(x) / BAND, 0);
}

INLINE u32 last_group_of(const Params& params, const Group& group) {
  return (max(group.k, 1) - 1) / max(params.group_size, 1);
}

// The rows of a section that has one for each group.
INLINE u32 group_rows_of(const Params& params, u32 last_group) {
  const u32 per_block = max(BLOCK / max(params.group_size, 1), 1);
  return last_group == 0 ? 1 : (last_group / per_block + 1) * per_block;
}

// How the spans of a step share the rows of a section. Usually a step's groups are whole, or it lies within
// one, and their rows come in one copy. For other sizes of group, each span gets a copy of its row.
struct SpanRows {
  // Span s has the row s >> shift of the stage.
  u32 shift, rows_at_once, copies;

  INLINE SpanRows(const Params& params, const Group& group) {
    const u32 size = params.group_size;
    const bool has_one = BandTile::SPANS == 1 || group.k <= size || size % TILE_K == 0;
    const bool is_regular = has_one || __popc(size) == 1;
    shift = has_one ? 31 : is_regular ? __ffs(size / SCALE_SPAN) - 1 : 0;
    rows_at_once = is_regular ? max(BandTile::SPANS >> shift, 1) : 1;
    copies = is_regular ? 1 : BandTile::SPANS;
  }
};

class WeightScales {
  static constexpr u32 FACTOR_BYTES = sizeof(float);

  const Params& params;
  const SpanRows spans;
  const char* first_band;
  u32 band_words, bands, last_group;
  // The rows of a section that has one for each group, or for each block.
  u32 group_rows, block_rows;

  INLINE u32 factor_sections() const {
    return has_block_factors(params) ? 1 + (zeros_of(params) == Zeros::Offsets) : 0;
  }

 public:
  INLINE WeightScales(const Params& params, const Work& work)
      : params(params), spans(params, work.group), first_band(band_of(params, work, 0)) {
    band_words = work.group.extras[Role::WeightScales].row_stride * (GATED ? work.group.n / TILE_N : 1);
    bands = divide_up(max(work.columns(), 0), BAND);
    last_group = last_group_of(params, work.group), group_rows = group_rows_of(params, last_group);
    block_rows = divide_up(max(work.group.k, 1), BLOCK);
  }

  INLINE u32 stage_bytes() const {
    const u32 per_row = scale_bytes(params) + BandTile::HIGH_BYTES + zero_bytes(params);
    const u32 per_output = spans.copies * spans.rows_at_once * per_row + factor_sections() * FACTOR_BYTES;
    return HAS_WEIGHTS ? bands * BAND * per_output : 0;
  }

  // Calls `copy(target, source, bytes)` on whole chunks. Past the last group it stays there: those
  // weights only meet zeros.
  template <class Copy> INLINE void load(u32 stage, u32 step, Copy copy) const {
    if constexpr (HAS_WEIGHTS) {
      // `start` counts the bytes that one output has before the section.
      auto copy_rows = [&](u32 target, u32 start, u32 entry_bytes, u32 first, u32 count) {
        const char* source = first_band + u64(start + first * entry_bytes) * BAND;
#pragma unroll
        for (u32 band = 0; band < BandTile::COUNT; band++) {
          if (band >= bands || entry_bytes == 0) break;
          copy(stage + BandTile::OFFSET + band * BandTile::BYTES + target,
               source + sizeof(u32) * band * band_words, count * entry_bytes * BAND);
        }
      };
      u32 start = FACTOR_BYTES;
      for (u32 at = 0; at < factor_sections(); at++, start += block_rows * FACTOR_BYTES)
        copy_rows(BandTile::FACTORS + at * FACTOR_BYTES * BAND, start, FACTOR_BYTES, step * TILE_K / BLOCK,
                  1);
#pragma unroll 1
      for (u32 span = 0; span < spans.copies; span++) {
        const u32 group = min((step * TILE_K + span * SCALE_SPAN) / params.group_size, last_group);
        u32 next = start;
        auto copy_section = [&](u32 target, u32 entry_bytes) {
          copy_rows(target + span * entry_bytes * BAND, next, entry_bytes, group, spans.rows_at_once);
          next += group_rows * entry_bytes;
        };
        copy_section(BandTile::SCALES, scale_bytes(params));
        copy_section(BandTile::HIGHS, BandTile::HIGH_BYTES);
        copy_section(BandTile::ZEROS, zero_bytes(params));
      }
    }
  }
};
