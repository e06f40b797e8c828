// The part of the CUDA runtime that the library and its tests call, for one device whose memory is the heap:
// here memory and kernels.
#include "runtime.hpp"

#include <cuda.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

namespace simulator {
namespace {

struct allocation {
  size_t bytes;
  std::shared_ptr<void> graph_block;
};

std::map<const char*, allocation, std::greater<>>& allocations() {
  static std::map<const char*, allocation, std::greater<>> all;
  return all;
}

struct kernel_facts {
  signature takes;
  size_t shared_limit = 48 << 10;
  unsigned cluster_limit = 8;
};

kernel_facts& facts_of(const void* kernel) {
  static std::map<const void*, kernel_facts> all;
  return all[kernel];
}

}  // namespace

const void* register_kernel(const void* kernel, const signature& takes) {
  facts_of(kernel).takes = takes;
  return kernel;
}

cudaError_t kernel_launch::bind(const void* function, const grid_shape& given, void* const* params) {
  const kernel_facts& facts = facts_of(function);
  if (!facts.takes.invoke) return cudaErrorInvalidDeviceFunction;
  const bool is_flat = given.grid.y * given.grid.z * given.block.y * given.block.z == 1;
  if (!is_flat || given.grid.x == 0 || given.block.x == 0 || given.block.x % 32 != 0 || given.block.x > max_threads)
    return cudaErrorInvalidConfiguration;
  if (given.shared_bytes > facts.shared_limit) return cudaErrorInvalidValue;
  if (given.cluster > std::min(facts.cluster_limit, largest_cluster) || given.grid.x % given.cluster != 0)
    return cudaErrorInvalidClusterSize;
  std::vector<std::vector<unsigned char>> copies;
  for (const size_t bytes : facts.takes.param_bytes) {
    const auto* const first = static_cast<const unsigned char*>(*params++);
    copies.emplace_back(first, first + bytes);
  }
  *this = {function, given, std::move(copies)};
  return cudaSuccess;
}

void kernel_launch::run() const {
  std::vector<void*> params(arguments.size());
  for (size_t i = 0; i < params.size(); ++i) {
    if (posix_memalign(&params[i], 256, arguments[i].size()) != 0) std::abort();  // for any type's alignment
    std::memcpy(params[i], arguments[i].data(), arguments[i].size());
  }
  const auto invoke = facts_of(kernel).takes.invoke;
  run_grid(shape, [&] { invoke(kernel, params.data()); });
  for (void* const param : params) std::free(param);
}

bool is_on_device(const void* pointer) {
  const auto* const address = static_cast<const char*>(pointer);
  const auto below = allocations().lower_bound(address);
  return below != allocations().end() && address < below->first + below->second.bytes;
}

void map_block(const std::shared_ptr<void>& block, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(block.get(), bytes);
  std::memset(block.get(), 0xff, bytes);
  allocations()[static_cast<const char*>(block.get())] = {bytes, block};
}

cudaError_t release(void* pointer) {
  const auto found = allocations().find(static_cast<const char*>(pointer));
  if (found == allocations().end()) return pointer ? cudaErrorInvalidValue : cudaSuccess;
  if (found->second.graph_block) ASAN_POISON_MEMORY_REGION(pointer, found->second.bytes);
  else std::free(pointer);
  allocations().erase(found);
  return cudaSuccess;
}

}  // namespace simulator

using namespace simulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) *value = max_shared_bytes;
  else if (attribute == cudaDevAttrMultiProcessorCount) *value = 132;
  else if (attribute == cudaDevAttrMemoryClockRate) *value = 2619000;
  else if (attribute == cudaDevAttrGlobalMemoryBusWidth) *value = 5120;
  else if (attribute == cudaDevAttrComputeCapabilityMajor) *value = 9;
  else if (attribute == cudaDevAttrComputeCapabilityMinor) *value = 0;
  else if (attribute == cudaDevAttrMemoryPoolsSupported) *value = has_memory_pools ? 1 : 0;
  else return cudaErrorNotSupported;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  if (posix_memalign(pointer, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  allocations()[static_cast<const char*>(*pointer)] = {bytes, nullptr};
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  finish_all();
  return release(pointer);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  enqueue(nullptr, [=] { std::memcpy(to, from, bytes); });
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  if (is_capturing(stream)) return cudaErrorNotSupported;
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (is_capturing(stream)) return cudaErrorNotSupported;
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t, cudaStream_t stream) {
  if (!has_memory_pools) return cudaErrorNotSupported;
  if (is_capturing(stream)) return capture_allocation(stream, pointer, bytes);
  const cudaError_t code = cudaMalloc(pointer, bytes);
  if (code == cudaSuccess) std::memset(*pointer, 0xff, bytes);
  return code;
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  if (!has_memory_pools) return cudaErrorNotSupported;
  if (is_capturing(stream)) return capture_free(stream, pointer);
  if (const cudaError_t code = check_legacy_use(stream)) return code;
  if (const cudaError_t code = check_unsafe_call()) return code;
  enqueue(stream, [pointer] { release(pointer); });
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  attributes->type = is_on_device(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  attributes->device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  if (std::strcmp(symbol, "cuPointerGetAttributes") != 0) return cudaErrorInvalidValue;
  const decltype(&cuPointerGetAttributes) get = [](unsigned count, auto* asked, void** answers, CUdeviceptr address) {
    const bool is_ours = is_on_device(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
    for (unsigned i = 0; i < count; ++i)
      *static_cast<int*>(answers[i]) =
          is_ours && asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
    return CUDA_SUCCESS;
  };
  *function = reinterpret_cast<void*>(get);
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = static_cast<cudaKernel_t>(const_cast<void*>(kernel));
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** params) {
  grid_shape shape{config->gridDim, config->blockDim, config->dynamicSmemBytes};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    if (config->attrs[i].id == cudaLaunchAttributeClusterDimension) shape.cluster = config->attrs[i].val.clusterDim.x;
  }
  kernel_launch launch;
  if (const cudaError_t code = launch.bind(kernel, shape, params)) return code;
  if (is_capturing(config->stream)) return capture_launch(config->stream, launch);
  enqueue(config->stream, [launch = std::move(launch)] { launch.run(); });
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    if (static_cast<size_t>(value) > max_shared_bytes) return cudaErrorInvalidValue;
    facts_of(kernel).shared_limit = value;
  }
  if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) facts_of(kernel).cluster_limit = value ? 16 : 8;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, const void* kernel, const cudaLaunchConfig_t*) {
  *blocks = static_cast<int>(std::min(facts_of(kernel).cluster_limit, largest_cluster));
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  if (!has_memory_pools) return cudaErrorNotSupported;
  *pool = reinterpret_cast<cudaMemPool_t>(&has_memory_pools);  // any address will do
  return check_unsafe_call();
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->ptxVersion = 90;
  return cudaSuccess;
}
cudaError_t cudaGetLastError() {
  return cudaSuccess;
}
const char* cudaGetErrorName(cudaError_t) {
  return "simulated";
}
const char* cudaGetErrorString(cudaError_t) {
  return "the simulator refused";
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
