// Stream-ordered memory for the states that a reduction's blocks leave one another.
#pragma once

#include <mutex>
#include <vector>

#include "device.hpp"
#include "where.hpp"

namespace stridewise::detail {

/// A pool of our own, because the default one hands its memory back at every synchronisation.
/// Each shared library may end up with one, which costs only memory.
inline cudaMemPool_t scratch_pool(int device) {
  static std::mutex mutex;
  static std::vector<cudaMemPool_t> pools;
  const std::lock_guard<std::mutex> lock(mutex);
  pools.resize(std::max(pools.size(), static_cast<size_t>(device) + 1));
  cudaMemPool_t& pool = pools[static_cast<size_t>(device)];
  if (!pool) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check_cuda(cudaMemPoolCreate(&pool, &properties), "creating the scratch pool");
    uint64_t kept_bytes = 128 << 20;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
               "setting up the scratch pool");
  }
  return pool;
}

/// The caller's scratch, or the pool's until the stream has passed what is launched meanwhile.
class scratch {
 public:
  scratch(const context& where, int device, int64_t bytes) : stream_(where.stream) {
    if (bytes == 0) return;
    if (where.scratch || where.allocator) {
      if (where.scratch && where.scratch_bytes < static_cast<size_t>(bytes))
        fail("the context's scratch has ", where.scratch_bytes, " bytes; this call needs ", bytes);
      data_ = where.scratch ? where.scratch : where.allocator->allocate(static_cast<size_t>(bytes));
      check_supplied(where, device);
      return;
    }
    const relaxed_capture relaxed;
    check_cuda(cudaMallocFromPoolAsync(&data_, static_cast<size_t>(bytes), scratch_pool(device), stream_),
               "allocating scratch");
    is_ours_ = true;
  }

  ~scratch() {
    if (!is_ours_) return;
    const relaxed_capture relaxed;
    cudaFreeAsync(data_, stream_);
  }

  scratch(const scratch&) = delete;
  scratch& operator=(const scratch&) = delete;

  void* data() const { return data_; }

 private:
  void check_supplied(const context& where, int device) const {
    if (!data_) fail("the context's allocator gave a null pointer");
    if (reinterpret_cast<uintptr_t>(data_) % chunk_bytes != 0)
      fail("the context's scratch is misaligned; expected a multiple of ", chunk_bytes);
    if (where.check_pointers) check_reachable(data_, device, where.stream, [] { return "the context's scratch"; });
  }

  cudaStream_t stream_;
  void* data_ = nullptr;
  bool is_ours_ = false;
};

}  // namespace stridewise::detail
