// Warpgroup MMA: sums[64, WIDTH] += X[64, 32 bytes of K] Y[WIDTH, 32 bytes of K], asynchronously.
// Y lies in shared memory, and X there or in registers.
#pragma once
#include "common/element.cuh"
#include "common/ptx/wgmma_widths.cuh"

constexpr int WGMMA_ROWS = 64;
constexpr int WGMMA_DEPTH_BYTES = 32;

// Describes lines of 128 swizzled bytes. `panel_bytes` matters only when lines run across K.
INLINE u64 describe_matrix(u32 address, u32 panel_bytes) {
  constexpr u64 EIGHT_LINES = 8 * 128, SWIZZLE_128 = 1;
  return u64((address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16) | EIGHT_LINES >> 4 << 32 | SWIZZLE_128 << 62;
}

// One instruction, where describing the later address anew would take several.
INLINE u64 advance_matrix(u64 matrix, u32 bytes) { return matrix >> 32 << 32 | (u32(matrix) + (bytes >> 4)); }

// Comes before the first wgmma that reads a register which ordinary code has written.
INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the register across a wait.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
INLINE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

// With `add` false, the sums are overwritten.
template <int WIDTH> struct Wgmma;

// clang-format off
#define WGMMA(width, shape_and_types, add, operands)                                            \
  "{ .reg .pred add;\nsetp.ne.b32 add, " add ", 0;\n"                                           \
  "wgmma.mma_async.sync.aligned.m64n" #width shape_and_types " {" NAMES_##width "}, " operands "; }"

#define WGMMA_FROM_SHARED(width, types, tail, p0, p1, p2)                                       \
  asm volatile(WGMMA(width, types, p2, p0 ", " p1 ", add, 1, 1" tail)                           \
               : SUMS_##width("+f")                                                             \
               : "l"(x), "l"(y), "r"(int(add)), "n"(int(X_ACROSS_K)), "n"(int(Y_ACROSS_K)))

#define WGMMA_FROM_REGISTERS(width, types, kind, tail, p0, p1, p2, p3, p4, p5)                  \
  asm volatile(WGMMA(width, types, p5, "{" p0 ", " p1 ", " p2 ", " p3 "}, " p4 ", add" tail)    \
               : SUMS_##width(kind)                                                             \
               : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(y), "r"(int(add)))

#define DEFINE_WGMMA(width, p0, p1, p2, p3, p4, p5)                                             \
  template <> struct Wgmma<width> {                                                             \
    template <Type X, Type Y, bool X_ACROSS_K = false, bool Y_ACROSS_K = false>                 \
    static INLINE void from_shared(float* sums, u64 x, u64 y, bool add) {                       \
      if constexpr (X == Type::F16) {                                                           \
        WGMMA_FROM_SHARED(width, "k16.f32.f16.f16", ", " p3 ", " p4, p0, p1, p2);               \
      } else if constexpr (X == Type::BF16) {                                                   \
        WGMMA_FROM_SHARED(width, "k16.f32.bf16.bf16", ", " p3 ", " p4, p0, p1, p2);             \
      } else if constexpr (X == Type::E4M3 && Y == Type::E4M3) {                                \
        WGMMA_FROM_SHARED(width, "k32.f32.e4m3.e4m3", "", p0, p1, p2);                          \
      } else if constexpr (X == Type::E4M3) {                                                   \
        WGMMA_FROM_SHARED(width, "k32.f32.e4m3.e5m2", "", p0, p1, p2);                          \
      } else if constexpr (Y == Type::E4M3) {                                                   \
        WGMMA_FROM_SHARED(width, "k32.f32.e5m2.e4m3", "", p0, p1, p2);                          \
      } else {                                                                                  \
        WGMMA_FROM_SHARED(width, "k32.f32.e5m2.e5m2", "", p0, p1, p2);                          \
      }                                                                                         \
    }                                                                                           \
    template <Type TYPE, bool Y_ACROSS_K = false, class Sum>                                    \
    static INLINE void from_registers(Sum* sums, const u32 (&x)[4], u64 y, bool add) {          \
      if constexpr (TYPE == Type::S8) {                                                         \
        WGMMA_FROM_REGISTERS(width, "k32.s32.s8.s8", "+r", "", p0, p1, p2, p3, p4, p5);         \
      } else if constexpr (Y_ACROSS_K && TYPE == Type::F16) {                                   \
        WGMMA_FROM_REGISTERS(width, "k16.f32.f16.f16", "+f", ", 1, 1, 1", p0, p1, p2, p3, p4, p5);   \
      } else if constexpr (Y_ACROSS_K) {                                                        \
        WGMMA_FROM_REGISTERS(width, "k16.f32.bf16.bf16", "+f", ", 1, 1, 1", p0, p1, p2, p3, p4, p5); \
      } else if constexpr (TYPE == Type::F16) {                                                 \
        WGMMA_FROM_REGISTERS(width, "k16.f32.f16.f16", "+f", ", 1, 1, 0", p0, p1, p2, p3, p4, p5);   \
      } else {                                                                                  \
        WGMMA_FROM_REGISTERS(width, "k16.f32.bf16.bf16", "+f", ", 1, 1, 0", p0, p1, p2, p3, p4, p5); \
      }                                                                                         \
    }                                                                                           \
  };

FOR_EACH_WIDTH(DEFINE_WGMMA)
