// Integer names, element types, and conversions between them and f32. No kernel includes a
// toolkit header, because users may have none.
#pragma once

#define INLINE __device__ __forceinline__

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP = 32;
constexpr u32 WHOLE_WARP = 0xFFFFFFFF;

// The host numbers `DataType` the same way. S8 is what the widening pass makes of S4.
enum class Type : u32 { F16, BF16, F32, S32, S4, E4M3, E5M2, E3M2, E2M3, E2M1, UE8M0, S8 };

constexpr int bits(Type type) {
  constexpr int BITS[] = {16, 16, 32, 32, 4, 8, 8, 6, 6, 4, 8, 8};
  return BITS[u32(type)];
}

// Rounds down: the host gives an offset into another buffer as the first element at or after it.
template <Type TYPE> INLINE i64 bytes_of(i64 elements) { return elements * bits(TYPE) >> 3; }

template <bool CONDITION, class Then, class Else> struct Choice {
  using type = Then;
};
template <class Then, class Else> struct Choice<false, Then, Else> {
  using type = Else;
};
template <bool CONDITION, class Then, class Else> using Choose = typename Choice<CONDITION, Then, Else>::type;

__host__ __device__ constexpr u32 divide_up(u32 value, u32 by) { return (value + by - 1) / by; }

INLINE int lane_index() { return threadIdx.x % WARP; }

// The shuffle tells the compiler that the value is uniform, which keeps it in uniform registers.
INLINE int warp_index() { return __shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0); }

INLINE float negative_infinity() { return __uint_as_float(0xFF800000); }
INLINE float not_a_number() { return __uint_as_float(0x7FC00000); }

INLINE u32 bits_of(float value) { return __float_as_uint(value); }
INLINE u32 bits_of(int value) { return value; }

// Rounds two values to nearest even, `low` into the low half.
template <Type TYPE> INLINE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (TYPE == Type::F16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

INLINE float widen_half(Type type, u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return type == Type::F16 ? value : __uint_as_float(u32(half) << 16);
}

INLINE float load_float(Type type, const char* base, i64 index) {
  if (type == Type::F32) return reinterpret_cast<const float*>(base)[index];
  return widen_half(type, reinterpret_cast<const u16*>(base)[index]);
}

// An element of a type known only at run time, or 0. It has no branch, so that unrolling it over
// a fragment stays small.
INLINE float load_float_if(bool wanted, Type type, const char* base, i64 index) {
  const bool wide = type == Type::F32;
  u32 word = 0;
  asm volatile(
      "{ .reg .pred wide, narrow;\n"
      "setp.ne.b32 wide, %2, 0;\n@wide ld.global.b32 %0, [%1];\n"
      "setp.ne.b32 narrow, %3, 0;\n@narrow ld.global.u16 %0, [%1]; }"
      : "+r"(word)
      : "l"(base + (index << (1 + wide))), "r"(int(wanted && wide)), "r"(int(wanted && !wide)));
  return type == Type::F16 ? widen_half(Type::F16, word) : __uint_as_float(word << (wide ? 0 : 16));
}

template <Type TYPE, class Value> INLINE void store_element(char* base, i64 index, Value value) {
  if constexpr (bits(TYPE) == 32) {
    reinterpret_cast<u32*>(base)[index] = bits_of(value);
  } else {
    reinterpret_cast<u16*>(base)[index] = pack_pair<TYPE>(value, 0.0f);
  }
}
