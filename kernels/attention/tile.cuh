// A run's operands, and finding a tile, its rows and its keys. `backends/attention.rs` says what they are.
#pragma once
#include "common/element.cuh"
#include "common/ptx/launch.cuh"
#include "common/refusal.cuh"

enum class List : u32 { None, Lengths, Ends };

struct Tiling {
  u32 sequences, tokens, capacity;
  List query_list, key_list;
  u32 page_size, pages, key_heads, group, size, window;
  float scale, softcap;
  u32 tile_rows, blocks, parts;
};

// A matrix and a row of it.
struct Place {
  u32 matrix, row;
};

// An operand, which starts at 0 if it was not given. The strides are in bytes, and 0 along an axis that is
// shared. Where there are no heads, the last is between columns.
struct Tensor {
  char* start;
  i64 matrix_stride, row_stride, head_stride;
  Type type;

  INLINE char* at(Place place, u32 head) const {
    return start + place.matrix * matrix_stride + place.row * row_stride + head * head_stride;
  }

  INLINE u32 entry(u32 row, u32 column = 0) const {
    return *reinterpret_cast<const u32*>(at({0, row}, column));
  }
};

// How blocks share out the tiles.
struct Sharing {
  // So many heads of keys, which the L2 cache can hold, have their tiles taken together.
  u32 tiles, heads_together;
  // The lanes that merge one piece, and the blocks that merge one tile.
  u32 merging_lanes, merging_blocks;
};

struct Params {
  Tiling tiling;
  Sharing sharing;
  Tensor queries, keys, values, output, mask, sinks, logsumexp, query_lengths, key_lengths, pages,
      cached_keys, cached_values;
  Refusal bad_length, bad_page;
  char* workspace;
  // Whether every row of the tensors that move in pieces starts on 16 bytes.
  u32 is_aligned;
};

struct Range {
  u32 begin, end;

  INLINE u32 length() const { return end - begin; }
  INLINE bool holds(u32 index) const { return index - begin < length(); }
};

// Where a sequence's queries and keys lie in their matrices. One with a bad entry has no keys.
struct Sequence {
  Range queries, keys;
  bool is_good;

  Sequence() = default;

  // With ends, the queries after the last are a sequence too, with none that counts.
  INLINE Sequence(const Params& params, u32 number) : queries{}, keys{}, is_good(true) {
    const Tiling& tiling = params.tiling;
    queries =
        tokens_of(params.query_lengths, tiling.query_list, number, tiling.tokens, number < tiling.sequences);
    if (number == tiling.sequences) return;
    keys = tokens_of(params.key_lengths, tiling.key_list, number, tiling.capacity, true);
    is_good &= !params.cached_keys.start || keys.length() >= queries.length();
    if (!is_good) keys.end = keys.begin;
  }

  // The keys that a query sees, counted from the first.
  INLINE Range seen_by(u32 query, u32 window) const {
    if (window == 0) return {0, keys.length()};
    const u32 end = max(query + 1 + keys.length(), queries.length()) - queries.length();
    return {max(end, window) - window, end};
  }

  static INLINE u32 start_of(const Tensor& ends, u32 number) {
    return number > 0 ? ends.entry(number - 1) : 0;
  }

 private:
  INLINE Range tokens_of(const Tensor& entries, List list, u32 number, u32 capacity, bool has_entry) {
    if (list == List::None) return {0, capacity};
    const u32 start = list == List::Ends ? start_of(entries, number) : 0;
    const u32 end = has_entry ? entries.entry(number) : start;
    const bool is_in_range = start <= end && end <= capacity;
    is_good &= is_in_range;
    return {min(start, capacity), is_in_range ? end : min(start, capacity)};
  }
};

// Without lists this does nothing, and tiles can be found while the earlier kernels end. Bad ends may hide a
// sequence from every tile, so each is checked by a thread of its own.
INLINE void follow_and_check_lengths(const Params& params) {
  if (params.tiling.query_list == List::None && params.tiling.key_list == List::None) return;
  follow_earlier_kernels();
  const u64 threads = u64(gridDim.x) * blockDim.x;
  for (u64 number = u64(blockIdx.x) * blockDim.x + threadIdx.x; number < params.tiling.sequences;
       number += threads) {
    if (!Sequence(params, number).is_good) params.bad_length.report(number);
  }
}

// One of a tile's rows. One that is not live only gets zeros.
struct Seat {
  u32 head, query;
  Place place;
  bool is_live;
};

// Where sequences lie end to end. It leaves each enough blocks, with no sum over those before it.
INLINE u32 first_block_of(const Params& params, u32 number) {
  const u32 start = min(Sequence::start_of(params.query_lengths, number), params.tiling.tokens);
  return start * params.tiling.group / params.tiling.tile_rows + number;
}

INLINE u32 owner_of(const Params& params, u32 block) {
  u32 owner = 0;
  for (u32 stride = 1u << (31 - __clz(params.tiling.sequences | 1)); stride > 0; stride /= 2) {
    const u32 later = min(owner + stride, params.tiling.sequences);
    if (first_block_of(params, later) <= block) owner = later;
  }
  return owner;
}

struct Tile {
  u32 matrix, number, key_head, group, window;
  Sequence sequence;
  // Of its sequence's rows for that head.
  u32 first_row, rows;
  // The first row's query and its place in the group, and 2^31 over the group, which spares each row a
  // division.
  u32 first_query, first_member, inverse_group;

  Tile() = default;

  // The last rows come first, since they may see the most keys. It calls `before_lists()` as late as it can.
  template <class Before>
  INLINE Tile(const Params& params, u32 index, Before before_lists)
      : group(params.tiling.group), window(params.tiling.window) {
    const Tiling& tiling = params.tiling;
    const bool is_packed = tiling.query_list == List::Ends;
    const u32 block = tiling.blocks - 1 - index % tiling.blocks, head = index / tiling.blocks;
    matrix = head / tiling.key_heads, key_head = head % tiling.key_heads;
    inverse_group = divide_up(1u << 31, group);
    before_lists();
    number = is_packed ? owner_of(params, block) : matrix;
    sequence = {params, number};
    const u32 end = is_packed && number < tiling.sequences ? sequence.queries.end : tiling.tokens;
    const u32 all_rows = (end - sequence.queries.begin) * group;
    first_row = min((block - (is_packed ? first_block_of(params, number) : 0)) * tiling.tile_rows, all_rows);
    rows = min(all_rows - first_row, tiling.tile_rows);
    first_query = first_row / group, first_member = first_row % group;
  }

  INLINE Seat seat(u32 row) const {
    const u32 later = __umulhi(2 * (first_member + row), inverse_group), query = first_query + later;
    return {(key_head - later) * group + first_member + row,
            query,
            {matrix, sequence.queries.begin + query},
            row < rows && query < sequence.queries.length()};
  }

  INLINE Range seen_by(const Seat& seat) const {
    return seat.is_live ? sequence.seen_by(seat.query, window) : Range{};
  }

  // What its first and its last live rows see, which bound what the others do.
  INLINE Range seen_by_first() const { return seen_by(seat(0)); }
  INLINE Range seen_by_last() const {
    return seen_by(seat(min(rows, sequence.queries.length() * group - first_row) - 1));
  }

  // Finds one of its sequence's keys, unless its page does not exist.
  INLINE bool locate_key(const Params& params, u32 key, Place& place) const {
    const Tiling& tiling = params.tiling;
    place = {tiling.key_list == List::Ends ? 0 : number, sequence.keys.begin + key};
    if (tiling.page_size == 0) return true;
    place = {params.pages.entry(number, key / tiling.page_size), key % tiling.page_size};
    if (place.matrix >= tiling.pages) params.bad_page.report(number);
    return place.matrix < tiling.pages;
  }
};
