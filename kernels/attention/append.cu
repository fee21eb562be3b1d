// Copies a tile's new keys and values to the cache. Each thread takes a piece of both at a time.
#include "attention/tile.cuh"
#include "common/piece.cuh"
#include "common/ptx/launch.cuh"

constexpr int THREADS = 128;

template <bool ALIGNED> INLINE void copy_tile(const Params& params, const Tile& tile) {
  const u32 size = params.tiling.size, pieces = size / PIECE;
  const Type type = params.keys.type;
  for (u32 at = threadIdx.x; at < tile.rows * pieces; at += THREADS) {
    const Seat seat = tile.seat(at / pieces);
    const Range own = tile.seen_by(seat);
    Place place;
    if (own.length() == 0 || !tile.locate_key(params, own.begin, place)) continue;
    const u32 column = at % pieces * PIECE;
    const Piece key = Piece::load<ALIGNED>(type, params.keys.at(seat.place, seat.head), column, size);
    const Piece value = Piece::load<ALIGNED>(type, params.values.at(seat.place, seat.head), column, size);
    key.store<ALIGNED>(type, params.cached_keys.at(place, seat.head), column, size);
    value.store<ALIGNED>(type, params.cached_values.at(place, seat.head), column, size);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) append(const __grid_constant__ Params params) {
  const Tile tile(params, blockIdx.x, [&] { follow_and_check_lengths(params); });
  follow_earlier_kernels();
  params.is_aligned ? copy_tile<true>(params, tile) : copy_tile<false>(params, tile);
}
