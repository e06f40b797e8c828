// What a kernel needs of CUDA C++, for a host compiler. With the files beside it, it runs the real kernels
// on the CPU, so that a machine with no GPU checks their indexing under ASan and UBSan.
#pragma once

#include <cuda_runtime.h>

#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define STRIDEWISE_DETAIL_HAS_KERNELS
#define STRIDEWISE_DETAIL_HAS_CLUSTERS
#undef __launch_bounds__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __grid_constant__

extern uint3 threadIdx;
extern uint3 blockIdx;
extern uint3 blockDim;
extern uint3 gridDim;

void __syncthreads();

inline int __syncthreads_or(int predicate) {
  static bool holds;
  holds |= predicate != 0;
  __syncthreads();
  const bool result = holds;
  __syncthreads();
  holds = false;
  __syncthreads();
  return result;
}

inline int __clz(int bits) {
  return __builtin_clz(static_cast<unsigned>(bits));
}

inline int __popc(unsigned bits) {
  return __builtin_popcount(bits);
}

/// Threads take turns, so it needs no lock.
inline unsigned atomicMax(unsigned* word, unsigned value) {
  return std::exchange(*word, *word < value ? value : *word);
}

inline unsigned atomicAdd(unsigned* word, unsigned value) {
  return std::exchange(*word, *word + value);
}

unsigned __clusterSizeInBlocks();
void* __cluster_map_shared_rank(const void* own, unsigned rank);

/// The whole block must call these together.
void __cluster_barrier_arrive();
void __cluster_barrier_arrive_relaxed();
void __cluster_barrier_wait();

/// The whole warp must call these together.
void __syncwarp();
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lane_mask);
unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width);

inline unsigned __match_any_sync(unsigned /*mask*/, unsigned value) {
  static unsigned values[1024];
  values[threadIdx.x] = value;
  __syncwarp();
  unsigned peers = 0;
  for (unsigned lane = 0; lane < 32; ++lane) peers |= values[threadIdx.x / 32 * 32 + lane] == value ? 1U << lane : 0;
  __syncwarp();
  return peers;
}
// NOLINTEND(bugprone-reserved-identifier)

namespace simulator {

/// A program that turns this off does so before its first call.
inline bool has_memory_pools = true;

/// Lower it to stand for a part of a GPU, in which larger clusters do not fit.
inline unsigned largest_cluster = 16;

/// What the runtime knows of a kernel, as nvcc's start-up code would tell it.
struct signature {
  std::vector<size_t> param_bytes;
  void (*invoke)(const void* kernel, void* const* params);
};

const void* register_kernel(const void* kernel, const signature& takes);

template <class... Params, size_t... I>
void invoke(void (*kernel)(Params...), [[maybe_unused]] void* const* params, std::index_sequence<I...>) {
  kernel(*static_cast<const Params*>(params[I])...);
}

}  // namespace simulator

namespace stridewise::detail {

// In place of kernel/cluster_instructions.cuh.
unsigned cluster_address(unsigned block);
void mbarrier_expect(unsigned number, unsigned bytes);
void mbarrier_wait(unsigned number);
void store_async(unsigned address, unsigned bits, unsigned mbarrier);

/// A better match than the library's own template, and the last place where a kernel has a type.
template <class... Params>
const void* kernel_address(void (*kernel)(Params...)) {
  const auto invoke = [](const void* address, void* const* params) {
    simulator::invoke(reinterpret_cast<void (*)(Params...)>(const_cast<void*>(address)), params,
                      std::index_sequence_for<Params...>{});
  };
  return simulator::register_kernel(reinterpret_cast<const void*>(kernel), {{sizeof(Params)...}, invoke});
}

}  // namespace stridewise::detail
