// Stream-ordered device memory.
#pragma once

#include "block_cache.hpp"

namespace stridewise::detail {

/// A pool of our own, because the default one hands its memory back at every synchronisation.
/// Each shared library has its own, which costs only memory.
class memory_pool {
 public:
  /// Pools are never destroyed, since CUDA may have shut down by the time that statics are.
  STRIDEWISE_DETAIL_LOCAL static memory_pool& of(int device) {
    static std::mutex mutex;
    static auto& pools = *new std::list<memory_pool>;
    const std::lock_guard<std::mutex> lock(mutex);
    for (memory_pool& each : pools) {
      if (each.device_ == device) return each;
    }
    return pools.emplace_back(device);
  }

  [[gnu::cold]] explicit memory_pool(int device) : device_(device) {
    const relaxed_capture relaxed;
    if (device_attribute(cudaDevAttrMemoryPoolsSupported, device) == 0) return;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check_cuda(cudaMemPoolCreate(&handle_, &properties), "creating a memory pool");
    uint64_t kept_bytes = kept_pool_bytes;
    check_cuda(cudaMemPoolSetAttribute(handle_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
               "setting up a memory pool");
  }

  /// Null on a GPU without memory pools.
  cudaMemPool_t handle() const { return handle_; }

  void* allocate(size_t bytes, cudaStream_t stream) {
    const relaxed_capture relaxed;
    if (!handle_) return cache_.allocate(bytes, stream);
    void* data = nullptr;
    check_cuda(cudaMallocFromPoolAsync(&data, bytes, handle_, stream), "allocating memory");
    return data;
  }

  /// The memory may be used again once the stream has passed what it has been given so far.
  void release(void* data, cudaStream_t stream) noexcept {
    const relaxed_capture relaxed;
    if (handle_) cudaFreeAsync(data, stream);
    else cache_.release(data, stream);
  }

 private:
  int device_;
  cudaMemPool_t handle_ = nullptr;
  block_cache cache_;
};

}  // namespace stridewise::detail
