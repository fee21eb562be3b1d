// Programmatic dependent launch: a kernel may start while the one before it is still running.
#pragma once
#include "element.cuh"

// Every kernel calls this before it touches global memory. The next one is let in only afterwards,
// so a kernel that has started knows that all but its direct predecessor are complete.
INLINE void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
