// The kernel's half of programmatic dependent launch.
#pragma once

#include "../scalar/config.hpp"

namespace stridewise::detail {

/// Every thread calls this before its first global access or call of a functor, and the later the better: what
/// precedes it overlaps the kernel before. It waits for that one, then lets the next be scheduled, which in turn waits
/// for this one to finish. Unless it `admits_next`, the next is scheduled as this one ends.
__device__ inline void await_predecessor([[maybe_unused]] bool admits_next = true) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (admits_next) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace stridewise::detail
