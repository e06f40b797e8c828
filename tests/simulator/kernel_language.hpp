// What a kernel needs of CUDA C++, for a host compiler. With runtime.cpp it runs the real kernels
// on the CPU, so that a machine with no GPU checks their indexing under ASan and UBSan.
#pragma once

#include <cuda_runtime.h>

#include <functional>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define STRIDEWISE_DETAIL_HAS_KERNELS
#undef __launch_bounds__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __grid_constant__

extern uint3 threadIdx;
extern uint3 blockIdx;
extern uint3 blockDim;
extern uint3 gridDim;

void __syncthreads();

/// The whole warp must call it together.
unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned distance);
unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width);
// NOLINTEND(bugprone-reserved-identifier)

cudaError_t simulate_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

/// A better match than the toolkit's variadic template.
template <class Params>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params), const Params& params) {
  return simulate_grid(*config, [&] { kernel(params); });
}
