// Programmatic dependent launch: a kernel may start while the one before it is still running.
#pragma once
#include "common/element.cuh"

INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Every kernel calls this, before it touches what an earlier one may write. The next one is let in
// only afterwards, so a kernel that has started knows that all but its direct predecessor are complete.
INLINE void follow_earlier_kernels() {
  wait_for_earlier_kernels();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
