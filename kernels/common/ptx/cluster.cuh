// The blocks of a cluster, which read each other's shared memory. Before Hopper, every block is alone.
#pragma once
#include "common/element.cuh"

INLINE u32 cluster_size() {
  u32 blocks = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
#endif
  return blocks;
}

// Every thread of the cluster must call these. The first also orders their accesses to memory.
INLINE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  if (cluster_size() > 1) {
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
    return;
  }
#endif
  __syncthreads();
}

INLINE void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  if (cluster_size() > 1)
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
#endif
}

// The twin of something in shared memory, in the block of that rank.
template <class Value> INLINE const Value* in_block(u32 rank, const Value* own) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
#endif
  return own;
}
