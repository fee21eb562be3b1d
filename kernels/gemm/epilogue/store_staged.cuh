// Stores a warpgroup's fragments through shared memory and TMA, which drains them while the next
// tile is multiplied and clips them at D's edges.
//
// A box is 16 rows of D by 128 bytes or, with a gate, by 32 columns. Each round fills four boxes, one for
// each warp to send, and rounds take turns in STAGING_BUFFERS buffers. Where TMA cannot address D's rows, the
// warp sends its box itself, still a whole row at a time. Here x and y count only what is stored, which
// leaves out the ups.
#pragma once
#include "common/ptx/tma.cuh"
#include "gemm/epilogue/store.cuh"
#include "gemm/load/operand.cuh"

struct StagedStore {
  static constexpr int BOX_ROWS = 16, BOX_BYTES = BOX_ROWS * 128, ROUND_BYTES = 4 * BOX_BYTES;
  static constexpr int BYTES = STAGING_BUFFERS * ROUND_BYTES;
  static constexpr int BOX_COLUMNS = GATED ? 32 : 128 * 8 / bits(OUTPUT);
  static constexpr int LINE_BYTES = BOX_COLUMNS * bits(OUTPUT) / 8;
  // What a warp stores of one of its blocks.
  static constexpr int WARP_XS = GATED && TRANSPOSED ? 8 : 16;
  static constexpr int WARP_YS = GATED && !TRANSPOSED ? WARP_Y / 2 : WARP_Y;
  static constexpr int BOXES_ACROSS = TRANSPOSED ? 4 * WARP_XS / BOX_COLUMNS : 1;
  // A round covers the warpgroup's x by this many y, whichever of them is the rows.
  static constexpr int ROUND_YS = TRANSPOSED ? 4 * BOX_ROWS / BOXES_ACROSS : BOX_COLUMNS;
  // Four squares of 8 x by 8 y are staged at a time, so many of them side by side along x.
  static constexpr int X_SQUARES = WARP_XS / 8, STAGED_YS = 4 / X_SQUARES * 8;

  u32 buffers;
  u32 next_buffer = 0;

  // TMA clips a row only at whole chunks, so it would write past one that ends within a chunk.
  static INLINE bool suits_tma(const Params& params, const Work& work) {
    return params.d_layout == StoreLayout::AlignedRows &&
           stored_columns(work.group.n) % (CHUNK * 8 / bits(OUTPUT)) == 0;
  }

  static constexpr INLINE int y_in_fragment(int y) { return GATED && !TRANSPOSED ? y + y / RUN * RUN : y; }

  // The place of an element among a round's boxes.
  static INLINE u32 offset(u32 x, u32 y) {
    const u32 row = TRANSPOSED ? y : x, column = TRANSPOSED ? x : y;
    const u32 box = row / BOX_ROWS * BOXES_ACROSS + column / BOX_COLUMNS;
    const u32 byte = column % BOX_COLUMNS * (bits(OUTPUT) / 8);
    return box * BOX_BYTES + swizzled<LINE_BYTES>(row % BOX_ROWS, byte / CHUNK) + byte % CHUNK;
  }

  // Writes four squares of a block's `sums`, from `y` of the round on.
  static INLINE void stage(u32 buffer, const Value* sums, u32 warp_x, int round_y, int y) {
    const u32 lane = lane_index();
    auto x_of = [&](u32 square) { return warp_x + square % X_SQUARES * 8; };
    auto y_of = [&](u32 square) { return y + square / X_SQUARES * 8; };
    auto pair_of = [&](int square) {
      return sums + y_in_fragment(round_y + y_of(square)) / 2 + square % X_SQUARES * 2;
    };
    if constexpr (bits(OUTPUT) == 16) {
      u32 matrices[4];
#pragma unroll
      for (int at = 0; at < 4; at++) matrices[at] = pack_pair<OUTPUT>(pair_of(at)[0], pair_of(at)[1]);
      const u32 matrix_x = x_of(lane / 8), matrix_y = y_of(lane / 8);
      const u32 place =
          TRANSPOSED ? offset(matrix_x, matrix_y + lane % 8) : offset(matrix_x + lane % 8, matrix_y);
      store_matrices<TRANSPOSED>(buffer + place, matrices);
    } else {
#pragma unroll
      for (int at = 0; at < 4; at++) {
        const u32 own_x = x_of(at) + lane / 4, own_y = y_of(at) + lane % 4 * 2;
        const u32 first = bits_of(pair_of(at)[0]), second = bits_of(pair_of(at)[1]);
        if constexpr (TRANSPOSED) {
          store_shared(buffer + offset(own_x, own_y), first),
              store_shared(buffer + offset(own_x, own_y + 1), second);
        } else {
          store_shared(buffer + offset(own_x, own_y), first, second);
        }
      }
    }
  }

  // Untransposed, a warp fills its own box and need not wait for the others.
  static INLINE void sync_writers(int warp) {
    if constexpr (TRANSPOSED)
      sync_warpgroup(warp / 4);
    else
      __syncwarp();
  }

  static INLINE void send_by_lanes(u32 box, const Params& params, const Group& group, BoxCorner corner,
                                   int rows) {
    using Element = Choose<bits(OUTPUT) == 16, u16, u32>;
    const char* source = static_cast<const char*>(__cvta_shared_to_generic(box));
    Element* target =
        reinterpret_cast<Element*>(params.d) + group.d.index(corner.batch, corner.line, corner.along);
    const u32 row_stride = group.d.row_stride;
    const int columns = stored_columns(group.n) - corner.along;
#pragma unroll 1
    for (int column = lane_index(); column < BOX_COLUMNS; column += WARP) {
      const u32 byte = column * sizeof(Element);
      Element elements[BOX_ROWS];
#pragma unroll
      for (int row = 0; row < BOX_ROWS; row++) {
        elements[row] = *reinterpret_cast<const Element*>(source + swizzled<LINE_BYTES>(row, byte / CHUNK) +
                                                          byte % CHUNK);
      }
#pragma unroll
      for (int row = 0; row < BOX_ROWS; row++) {
        if (row < rows && column < columns) target[u64(row) * row_stride + column] = elements[row];
      }
    }
  }

  template <bool BY_TMA>
  INLINE void store_rounds(Values& values, const Params& params, const Work& work, int warp, int ys) {
    const TensorMap* map = params.maps_of(work.tile.group) + MAP_D;
    const u32 first_row = work.first_row(), first_column = stored_columns(work.first_column()),
              batch = work.tile.batch;
    const int rows = work.rows(), box = warp % 4;
#pragma unroll
    for (int block = 0; block < X_BLOCKS; block++) {
#pragma unroll
      for (int round_y = 0; round_y < WARP_YS; round_y += ROUND_YS) {
        if (y_in_fragment(round_y) >= ys) break;
        const u32 buffer = buffers + next_buffer;
        if constexpr (STAGING_BUFFERS == 2) next_buffer ^= ROUND_BYTES;
        wait_for_tma_stores<STAGING_BUFFERS == 2>();
        sync_writers(warp);
#pragma unroll
        for (int y = 0; y < ROUND_YS && round_y + y < WARP_YS; y += STAGED_YS) {
          stage(buffer, values.sums[block], box * WARP_XS, round_y, y);
        }
        fence_shared_for_async_units();
        sync_writers(warp);
        const int round_x = (block * WARPS_X + warp / 4 * 4) * WARP_XS;
        const int row = (TRANSPOSED ? round_y : round_x) + box / BOXES_ACROSS * BOX_ROWS;
        const int column = (TRANSPOSED ? round_x : round_y) + box % BOXES_ACROSS * BOX_COLUMNS;
        const BoxCorner corner = {first_column + column, first_row + row, batch};
        // Rows past a flexible tile's height belong to the next tile.
        if constexpr (!BY_TMA) {
          send_by_lanes(buffer + box * BOX_BYTES, params, work.group, corner, rows - row);
        } else if (row < rows && elect_one()) {
          tma_store(map, corner, buffer + box * BOX_BYTES);
        }
        commit_tma_stores();
      }
    }
  }

  // A branch in each round would scatter the usual way's code, which then misses the instruction cache.
  INLINE void store(Values& values, const Params& params, const Work& work, int warp, int ys) {
    suits_tma(params, work) ? store_rounds<true>(values, params, work, warp, ys)
                            : store_rounds<false>(values, params, work, warp, ys);
  }
};
