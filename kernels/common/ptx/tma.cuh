// The tensor memory accelerator. A plain map has three axes: along a line, lines, and the batch.
#pragma once
#include "common/ptx/barrier.cuh"
#include "common/tensor_map.cuh"

struct BoxCorner {
  u32 along, line, batch;
};

// For a map that cuts its lines into three axes: within a run, the two halves of all lines, and the runs of a
// half. A box takes whole runs from each half in turn.
struct RunsCorner {
  u32 along, run, batch;
};

// For a map of attention, which has one axis more.
struct HeadCorner {
  u32 along, line, head, batch;
};

// What is read once should leave the L2 cache before what is read again. The rest takes no hint at
// all: even the normal policy slows down blocks that read the same lines at the same time.
// clang-format off
#define TMA_COPY(axes) "cp.async.bulk.tensor." axes ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define TMA_LOAD(axes, inner, outer, multicast, blocks)                                                \
  "{ .reg .pred once;\n.reg .b64 policy;\nsetp.ne.b32 once, %6, 0;\n"                                  \
  "createpolicy.fractional.L2::evict_first.b64 policy;\n"                                              \
  "@once " TMA_COPY(axes) multicast ".L2::cache_hint [%0], [%1, {%2, " inner "%3, %4}], [%5]" blocks ", policy;\n" \
  "@!once " TMA_COPY(axes) multicast " [%0], [%1, {%2, " inner "%3, %4}], [%5]" blocks "; }"           \
  :: "r"(target), "l"(map), "r"(corner.along), "r"(outer), "r"(corner.batch),                          \
     "r"(shared_address(&full)), "r"(int(is_read_once))
// clang-format on

INLINE void tma_load(u32 target, const TensorMap* map, BoxCorner corner, Barrier& full, bool is_read_once) {
  asm volatile(TMA_LOAD("3d", "", corner.line, "", "") : "memory");
}

INLINE void tma_load(u32 target, const TensorMap* map, RunsCorner corner, Barrier& full, bool is_read_once) {
  asm volatile(TMA_LOAD("5d", "0, 0, ", corner.run, "", "") : "memory");
}

INLINE void tma_load(u32 target, const TensorMap* map, HeadCorner corner, Barrier& full) {
  asm volatile(TMA_COPY("4d") " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(target), "l"(map),
               "r"(corner.along), "r"(corner.line), "r"(corner.head), "r"(corner.batch),
               "r"(shared_address(&full))
               : "memory");
}

// These deliver the box, and the count of its bytes, to the same addresses in each of `blocks`.
INLINE void tma_multicast(u32 target, const TensorMap* map, BoxCorner corner, Barrier& full,
                          bool is_read_once, u16 blocks) {
  asm volatile(TMA_LOAD("3d", "", corner.line, ".multicast::cluster", ", %7"), "h"(blocks) : "memory");
}

INLINE void tma_multicast(u32 target, const TensorMap* map, RunsCorner corner, Barrier& full,
                          bool is_read_once, u16 blocks) {
  asm volatile(TMA_LOAD("5d", "0, 0, ", corner.run, ".multicast::cluster", ", %7"), "h"(blocks) : "memory");
}

// Whole chunks, with no map.
INLINE void bulk_load(u32 target, const void* source, u32 bytes, Barrier& full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "r"(bytes), "r"(shared_address(&full))
      : "memory");
}

INLINE void tma_store(const TensorMap* map, BoxCorner corner, u32 source) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(map),
               "r"(corner.along), "r"(corner.line), "r"(corner.batch), "r"(source)
               : "memory");
}

INLINE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but the last `PENDING` commits have read their shared memory.
template <int PENDING> INLINE void wait_for_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

INLINE void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// TMA caches maps by address, so one that a kernel wrote needs these two fences.
INLINE void release_maps() { asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory"); }

INLINE void acquire_map(const TensorMap* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

// Edits a map that lies in shared memory.
struct MapEditor {
  u32 map;

  INLINE void set_address(const void* start) {
    asm volatile("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;" ::"r"(map),
                 "l"(start)
                 : "memory");
  }

  template <int AXIS> INLINE void set_extent(u32 extent) {
    asm volatile("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], %1, %2;" ::"r"(map),
                 "n"(AXIS), "r"(extent)
                 : "memory");
  }

  template <int AXIS> INLINE void set_stride(u64 bytes) {
    asm volatile("tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], %1, %2;" ::"r"(map),
                 "n"(AXIS - 1), "l"(bytes)
                 : "memory");
  }

  template <int AXIS> INLINE void set_box(u32 extent) {
    asm volatile("tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], %1, %2;" ::"r"(map), "n"(AXIS),
                 "r"(extent)
                 : "memory");
  }
};
