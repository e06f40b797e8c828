// The instructions with which the blocks of a cluster reach one another's shared memory.
#pragma once

#include "params.hpp"
#include "staging.cuh"

// The tests' simulator has its own. Other code is never launched in clusters.
#if __CUDA_ARCH__ >= 900
#define STRIDEWISE_DETAIL_HAS_CLUSTERS

namespace stridewise::detail {

/// The mbarriers lie where shared memory starts.
__device__ inline uint32_t mbarrier_address(uint32_t number) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory())) + number * mbarrier_bytes;
}

/// Where shared memory starts in a block of the cluster.
__device__ inline uint32_t cluster_address(uint32_t block) {
  uint32_t remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(mbarrier_address(0)), "r"(block));
  return remote;
}

/// Makes an mbarrier, which completes when so many bytes have been stored.
__device__ inline void mbarrier_expect(uint32_t number, uint32_t bytes) {
  const uint32_t address = mbarrier_address(number);
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void mbarrier_wait(uint32_t number) {
  for (uint32_t is_complete = 0; is_complete == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(is_complete)
        : "r"(mbarrier_address(number))
        : "memory");
  }
}

/// Stores a word in any block of the cluster, and counts its bytes at that block's mbarrier.
__device__ inline void store_async(uint32_t address, uint32_t bits, uint32_t mbarrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(address), "r"(bits),
               "r"(mbarrier)
               : "memory");
}

}  // namespace stridewise::detail

#endif
