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
static_assert(TRANSPOSED && WARPS == 1 && HIGH_BITS == 0 && (!HAS_WEIGHTS || SCALE_SPAN % CHUNK_DEPTH == 0));

// A lane's share of one piece.
struct Piece {
  uint4 a[TILE_M / 8][RUNS], b[Fragment::XS];
  u32 scales[Fragment::XS], zeros[Fragment::XS];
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
  const char *scales, *zeros;
  int rows_left;

  // With a `STUB`, K may end within a chunk, whose rest could be anything.
  template <bool STUB> INLINE uint4 within_k(uint4 chunk, u32 k) const {
    return STUB ? LooseChunk{chunk, {}, 0, bits_in_chunk<INPUT>(end - k)}.realigned() : chunk;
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
      scales = section + in_band * 2;
      zeros = section + group_rows_of(params, last_group_of(params, work.group)) * (BAND * 2) +
              in_band * zero_bytes(params) / 2 * 2;
    }
  }

  INLINE void load_b(Piece& piece, u32 k) const {
    const u32 row = HAS_WEIGHTS ? k / params.group_size * BAND : 0, zero_size = zero_bytes(params);
    auto half_if = [](bool wanted, const char* place) {
      return wanted ? *reinterpret_cast<const u16*>(place) : 0;
    };
#pragma unroll
    for (int i = 0; i < Fragment::XS; i++) {
      piece.b[i] = load_chunk_if<true>(k < end, b_lines[i] + k / CHUNK_DEPTH * CHUNK);
      if constexpr (HAS_WEIGHTS) {
        const u32 entry = row + Fragment::x_offset(i);
        piece.scales[i] = half_if(k < end, scales + entry * 2);
        piece.zeros[i] = half_if(k < end && zero_size > 0, zeros + entry * zero_size);
      }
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
      const u32 values =
          decode_pair(word_of(piece.b[i], word), run, 0, zero_reader.subtrahend(piece.zeros[i]));
      return fma_pairs<INPUT>(values, repeat_half(piece.scales[i]), zero_reader.offset_pair(piece.zeros[i]));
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
