// Arithmetic on two 16-bit floats in a word, and the other small steps of decoding weights.
#pragma once
#include "common/element.cuh"

constexpr u32 BOTH_HALVES = 0x10001;

template <Type TYPE> INLINE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (TYPE == Type::F16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// Before Hopper, bf16 has no addition of its own.
template <Type TYPE> INLINE u32 add_pairs(u32 a, u32 b) {
  constexpr u32 ONES = TYPE == Type::F16 ? 0x3C003C00 : 0x3F803F80;
  return fma_pairs<TYPE>(a, ONES, b);
}

// (word & mask) | bits in one instruction, where the compiler would use two.
INLINE u32 mask_then_or(u32 word, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

// (word & mask) ^ bits, likewise.
INLINE u32 mask_then_xor(u32 word, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

// Written so, it is free: an instruction on pairs can take one half twice.
INLINE u32 repeat_half(u16 half) {
  u32 pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
  return pair;
}

// `__byte_perm` for a selector that is known only at run time, which that would mask first.
INLINE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}
