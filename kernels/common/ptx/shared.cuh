// Shared memory by 32-bit address: plain accesses, matrix accesses and asynchronous copies.
#pragma once
#include "common/element.cuh"

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

INLINE u32 load_shared_half(u32 address) {
  u32 half;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(half) : "r"(address) : "memory");
  return half;
}

INLINE u32 load_shared_word(u32 address) {
  u32 word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

INLINE void store_shared(u32 address, u32 word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}

INLINE void store_shared(u32 address, u32 first, u32 second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second) : "memory");
}

INLINE void store_shared(u32 address, uint4 words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
}

// Four 8x8 matrices of 16-bit cells. Lane l gives the address of row l % 8 of matrix l / 8.
template <bool TRANSPOSE> INLINE void load_matrices(u32 (&matrices)[4], u32 address) {
#define LDMATRIX(mode)                                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) \
               : "r"(address)                                                               \
               : "memory")
  if constexpr (TRANSPOSE)
    LDMATRIX(".trans");
  else
    LDMATRIX("");
#undef LDMATRIX
}

template <bool TRANSPOSE> INLINE void store_matrices(u32 address, const u32 (&matrices)[4]) {
#define STMATRIX(mode)                                                                                    \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), \
               "r"(matrices[0]), "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])                     \
               : "memory")
  if constexpr (TRANSPOSE)
    STMATRIX(".trans");
  else
    STMATRIX("");
#undef STMATRIX
}

INLINE void copy_async(u32 address, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(address), "l"(source) : "memory");
}

// Fills 16 bytes with the first `bytes` of `source`, then zeros.
INLINE void copy_async(u32 address, const void* source, u32 bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
               "r"(bytes)
               : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
