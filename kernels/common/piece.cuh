// Eight neighbouring floats of a row, of a type that is known only at run time.
//
// Loading and widening are apart, so that a thread's loads are all in flight before it needs the first.
// IS_ALIGNED promises that pieces are whole and start on 16 bytes. Without it they go element by element.
#pragma once
#include "common/element.cuh"

constexpr int PIECE = 8;

// The elements of a piece that lie before `end`. Columns are under 2^31, and a piece starts not far past
// them.
INLINE int elements_in_piece(u32 column, u32 end) { return end - column; }

// Where this thread's piece of that number starts. A team's threads take turns.
INLINE u32 column_of(int piece) { return (piece * blockDim.x + threadIdx.x) * PIECE; }

struct Piece {
  // Either the bytes of memory, or after `widen` an f32 each.
  u32 words[PIECE];

  INLINE float operator[](int at) const { return __uint_as_float(words[at]); }
  INLINE void set(int at, float value) { words[at] = bits_of(value); }

  // Whatever lies from `end` on reads as 0.
  template <bool IS_ALIGNED> static INLINE Piece load(Type type, const char* row, u32 column, u32 end) {
    const bool is_wide = type == Type::F32;
    const char* source = row + u64(column) * (is_wide ? 4 : 2);
    const int count = elements_in_piece(column, end);
    if constexpr (IS_ALIGNED) {
      const uint4* chunks = reinterpret_cast<const uint4*>(source);
      const uint4 low = count > 0 ? chunks[0] : uint4{}, high = count > 0 && is_wide ? chunks[1] : uint4{};
      return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    Piece piece = {};
#pragma unroll
    for (int at = 0; at < PIECE; at++) {
      if (at < count && is_wide) piece.words[at] = reinterpret_cast<const u32*>(source)[at];
      if (at < count && !is_wide) piece.words[at] = reinterpret_cast<const u16*>(source)[at];
    }
    return piece;
  }

  template <bool IS_ALIGNED> INLINE void store(Type type, char* row, u32 column, u32 end) const {
    const bool is_wide = type == Type::F32;
    char* target = row + u64(column) * (is_wide ? 4 : 2);
    const int count = elements_in_piece(column, end);
    if constexpr (IS_ALIGNED) {
      uint4* chunks = reinterpret_cast<uint4*>(target);
      if (count > 0) chunks[0] = {words[0], words[1], words[2], words[3]};
      if (count > 0 && is_wide) chunks[1] = {words[4], words[5], words[6], words[7]};
    } else {
#pragma unroll
      for (int at = 0; at < PIECE; at++) {
        if (at < count && is_wide) reinterpret_cast<u32*>(target)[at] = words[at];
        if (at < count && !is_wide) reinterpret_cast<u16*>(target)[at] = words[at];
      }
    }
  }

  template <bool IS_ALIGNED> INLINE void widen(Type type) {
    if (type == Type::BF16) widen_from<IS_ALIGNED, Type::BF16>();
    if (type == Type::F16) widen_from<IS_ALIGNED, Type::F16>();
  }

  // Rounds to nearest even, and undoes `widen`.
  template <bool IS_ALIGNED> INLINE void narrow(Type type) {
    if (type == Type::BF16) narrow_to<IS_ALIGNED, Type::BF16>();
    if (type == Type::F16) narrow_to<IS_ALIGNED, Type::F16>();
  }

 private:
  template <bool PAIRED, Type TYPE> INLINE void widen_from() {
#pragma unroll
    for (int at = PIECE - 1; at >= 0; at--) {
      const bool is_high = PAIRED && at % 2;
      const u32 word = words[PAIRED ? at / 2 : at];
      if (TYPE == Type::BF16) words[at] = is_high ? word & 0xFFFF0000 : word << 16;
      if (TYPE == Type::F16) set(at, widen_half(TYPE, is_high ? word >> 16 : word));
    }
  }

  template <bool PAIRED, Type TYPE> INLINE void narrow_to() {
#pragma unroll
    for (int at = 0; at < PIECE; at += 2) {
      const u32 pair = pack_pair<TYPE>((*this)[at], (*this)[at + 1]);
      words[PAIRED ? at / 2 : at] = pair;
      if (!PAIRED) words[at + 1] = pair >> 16;
    }
  }
};
