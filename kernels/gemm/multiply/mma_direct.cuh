// Multiplies pieces of K with mma.sync, from operands that go straight to registers.
//
// A piece is four chunks of each of a tile's lines of B, and lane l takes chunk l % 4 of its lines whole.
// That shuffles K, which does no harm, since it takes the same k of A.
#pragma once
#include "common/ptx/global.cuh"
#include "common/ptx/mma.cuh"
#include "gemm/fragment.cuh"
#include "gemm/load/weight_scales.cuh"
#include "gemm/load/zeros.cuh"

// A run is the eight k in a chunk of A.
constexpr int RUNS = HAS_WEIGHTS ? 16 / LINE_BITS : 1, CHUNK_DEPTH = 8 * RUNS, PIECE_DEPTH = 4 * CHUNK_DEPTH;
constexpr int SPANS = HAS_WEIGHTS ? CHUNK_DEPTH / SCALE_SPAN : 1, SPAN_RUNS = RUNS / SPANS;
static_assert(TRANSPOSED && WARPS == 1 && (HIGH_BITS == 0 || BandTile::HIGH_BYTES == sizeof(u32)));

// What lies beside the codes of one span of a line.
struct Entries {
  u32 scale, high_bits, zero;
};

// A lane's share of one piece.
struct Piece {
  uint4 a[TILE_M / 8][RUNS], b[Fragment::XS];
  Entries entries[Fragment::XS][SPANS];
};

INLINE u32 word_of(const uint4& chunk, int at) {
  return at == 0 ? chunk.x : at == 1 ? chunk.y : at == 2 ? chunk.z : chunk.w;
}

// Each `k` below is the first of this lane's chunk.
class Multiplier {
  const Params& params;
  const ZeroReader zero_reader;
  // Lines past the last repeat it.
  const char *a_lines[TILE_M / 8], *b_lines[Fragment::XS];
  // The entries of the lane's first column, in the first row of their sections.
  const char *scales, *high_bits, *zeros;
  // From the gates' band to the ups'.
  i64 to_ups;
  int rows_left;

  // With a `STUB`, K may end within a chunk, whose rest could be anything.
  template <bool STUB> INLINE uint4 within_k(uint4 chunk, u32 k) const {
    return STUB ? LooseChunk{chunk, {}, 0, bits_in_chunk<INPUT>(end - k)}.realigned() : chunk;
  }

  // Of the column `x` places after the lane's first. A chunk has several spans only if each is a group.
  INLINE Entries entries_if(bool wanted, u32 group, int x) const {
    auto place = [&](const char* first, u32 bytes) {
      return first + (is_up(x) ? to_ups : 0) + (group * BAND + columns_to(x, 0)) * bytes;
    };
    const u32 zero_size = zero_bytes(params);
    return {wanted ? *reinterpret_cast<const u16*>(place(scales, 2)) : 0u,
            wanted && HIGH_BITS > 0 ? *reinterpret_cast<const u32*>(place(high_bits, 4)) : 0u,
            wanted && zero_size > 0 ? *reinterpret_cast<const u16*>(place(zeros, zero_size)) : 0u};
  }

 public:
  const u32 begin, end;

  INLINE Multiplier(const Params& params, const Work& work)
      : params(params),
        zero_reader(params),
        begin(work.tile.k_begin * TILE_K),
        end(min(work.tile.k_end * TILE_K, work.group.k)) {
    const u32 own = lane_index() / 4;
    auto start_of = [&](const Lines& lines, u32 line) {
      return lines.start + work.tile.batch * lines.batch_stride +
             min(line, lines.count - 1) * lines.line_stride;
    };
    rows_left = work.rows() - own;
#pragma unroll
    for (int y = 0; y < TILE_M / 8; y++)
      a_lines[y] = start_of(lines_of_a(params, work.group), work.first_row() + own + 8 * y);
#pragma unroll
    for (int i = 0; i < Fragment::XS; i++)
      b_lines[i] = start_of(lines_of_b(params, work.group), work.column_at(own + Fragment::x_offset(i)));
    if constexpr (HAS_WEIGHTS) {
      const u32 in_band = work.column_at(own) % BAND;
      const char* section = band_of(params, work, 0) + BAND * sizeof(float);
      const u64 entries = u64(group_rows_of(params, last_group_of(params, work.group))) * BAND;
      scales = section + in_band * 2;
      high_bits = section + entries * 2 + in_band * BandTile::HIGH_BYTES;
      zeros = section + entries * (2 + BandTile::HIGH_BYTES) + in_band * zero_bytes(params) / 2 * 2;
      to_ups = band_of(params, work, GATE_RUN) - band_of(params, work, 0);
    }
  }

  INLINE void load_b(Piece& piece, u32 k) const {
    const u32 group = HAS_WEIGHTS ? k / params.group_size : 0;
#pragma unroll
    for (int i = 0; i < Fragment::XS; i++) {
      piece.b[i] = load_chunk_if<true>(k < end, b_lines[i] + k / CHUNK_DEPTH * CHUNK);
#pragma unroll
      for (int span = 0; HAS_WEIGHTS && span < SPANS; span++)
        piece.entries[i][span] = entries_if(k + span * SCALE_SPAN < end, group + span, Fragment::x_offset(i));
    }
  }

  INLINE void load_a(Piece& piece, u32 k) const {
#pragma unroll
    for (int at = 0; at < TILE_M / 8 * RUNS; at++) {
      const int y = at / RUNS, run = at % RUNS;
      const bool exists = 8 * y < rows_left && k + 8 * run < end;
      piece.a[y][run] = load_chunk_if<false>(exists, a_lines[y] + u64(k) * 2 + run * CHUNK);
    }
  }

  template <bool STUB> INLINE void multiply(Fragment& fragment, const Piece& piece, u32 k) const {
    auto operand = [&](int i, int run, int word) {
      if (!HAS_WEIGHTS) return word_of(within_k<STUB>(piece.b[i], k), word);
      const auto [scale, high_bits, zero] = piece.entries[i][run / SPAN_RUNS];
      const u32 values = decode_pair(word_of(piece.b[i], word), run, align_high_bits(high_bits, word),
                                     zero_reader.subtrahend(zero));
      return fma_pairs<INPUT>(values, repeat_half(scale), zero_reader.offset_pair(zero));
    };
#pragma unroll
    for (int at = 0; at < 2 * RUNS * X_BLOCKS; at++) {
      const int block = at % X_BLOCKS, word = at / X_BLOCKS % 2 * 2, run = at / X_BLOCKS / 2;
      const u32 x[4] = {operand(2 * block, run, word), operand(2 * block + 1, run, word),
                        operand(2 * block, run, word + 1), operand(2 * block + 1, run, word + 1)};
#pragma unroll
      for (int y = 0; y < TILE_M / 8; y++) {
        const uint4 rows = within_k<STUB>(piece.a[y][run], k + 8 * run);
        mma<INPUT>(&fragment.sums[block][4 * y], x, word_of(rows, word), word_of(rows, word + 1));
      }
    }
  }
};
