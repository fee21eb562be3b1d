// Warp MMA: sums[16, 8] += A[16, 32 bytes of K] B[8, 32 bytes of K], all in registers.
#pragma once
#include "common/element.cuh"

constexpr int MMA_DEPTH_BYTES = 32;

// Only 8-bit floats may differ in type. They need sm_89.
template <Type TYPE, Type B_TYPE = TYPE, class Sum>
INLINE void mma(Sum* sums, const u32 (&a)[4], u32 b_first, u32 b_second) {
#define MMA(shape_and_types, kind)                                                                           \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_first), "r"(b_second))
  if constexpr (TYPE == Type::F16) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (TYPE == Type::BF16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (TYPE == Type::S8) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  if constexpr (TYPE == Type::S4) MMA("m16n8k64.row.col.s32.s4.s4.s32", "+r");
  if constexpr (TYPE == Type::E4M3 && B_TYPE == Type::E4M3) MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  if constexpr (TYPE == Type::E4M3 && B_TYPE == Type::E5M2) MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  if constexpr (TYPE == Type::E5M2 && B_TYPE == Type::E4M3) MMA("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
  if constexpr (TYPE == Type::E5M2 && B_TYPE == Type::E5M2) MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
#undef MMA
}
