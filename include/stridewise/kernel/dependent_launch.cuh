// The kernel's half of programmatic dependent launch.
#pragma once

#include "../scalar/config.hpp"

namespace stridewise::detail {

/// Every thread calls this before its first global access or call of a functor, and the later the better: what
/// precedes it overlaps the kernel before.
/// A kernel lets its successor start early only if a merge of its own call is still to come, so that the successor is
/// ours and waits. Other libraries' kernels may ask for dependent launch and never wait, as CUB's do when they are
/// built for an older GPU.
__device__ inline void await_predecessor([[maybe_unused]] bool merge_follows = false) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (merge_follows) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace stridewise::detail
