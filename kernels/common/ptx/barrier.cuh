// Hopper's barriers: mbarriers with phase parity, named barriers and the cluster barrier.
#pragma once
#include "common/ptx/shared.cuh"

constexpr int WARPGROUP = 4 * WARP;

struct Barrier {
  u64 state;

  INLINE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives once this thread's asynchronous copies have landed, without waiting for them.
  INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  // Arrives at this barrier's twin in another block of the cluster.
  INLINE void arrive_in_block(u32 rank) {
    asm volatile(
        "{ .reg .b32 twin;\n"
        "mapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  // Arrives, and holds the phase open until TMA has delivered `bytes`.
  INLINE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // Writes to the twin of `target` in another block, and counts the bytes at this barrier's twin.
  INLINE void send_to_block(u32 rank, float4* target, float4 value) {
    asm volatile(
        "{ .reg .b32 target, twin;\n"
        "mapa.shared::cluster.u32 target, %0, %2;\n"
        "mapa.shared::cluster.u32 twin, %1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [target], {%3, %4, %5, %6}, [twin]; }" ::
            "r"(shared_address(target)),
        "r"(shared_address(this)), "r"(rank), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
        : "memory");
  }

  INLINE bool is_over(u32 parity) {
    u32 over;
    asm volatile(
        "{ .reg .pred over;\n"
        "mbarrier.test_wait.parity.shared::cta.b64 over, [%1], %2;\nselp.b32 %0, 1, 0, over; }"
        : "=r"(over)
        : "r"(shared_address(this)), "r"(parity)
        : "memory");
    return over;
  }

  // Waits until the phase of this parity is over.
  INLINE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred over;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// Barrier 0 belongs to __syncthreads.
INLINE void sync_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(warpgroup + 1), "n"(WARPGROUP) : "memory");
}

// The same, and whether any of its threads `says` so.
INLINE bool any_in_warpgroup(int warpgroup, bool says) {
  u32 any;
  asm volatile(
      "{ .reg .pred says, any;\nsetp.ne.b32 says, %3, 0;\n"
      "bar.red.or.pred any, %1, %2, says;\nselp.b32 %0, 1, 0, any; }"
      : "=r"(any)
      : "r"(warpgroup + 1), "n"(WARPGROUP), "r"(int(says))
      : "memory");
  return any;
}

// Makes freshly initialised barriers usable by every thread of the cluster, and by TMA.
template <int BLOCKS> INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (BLOCKS > 1) {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
  }
}

// Orders ordinary accesses to shared memory before those of TMA or the tensor cores.
INLINE void fence_shared_for_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True in one lane of a converged warp.
INLINE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p;\nelect.sync _|p, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

template <int REGISTERS> INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> INLINE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
