// Stream-ordered memory from cudaMalloc and events, for a GPU that has no memory pools, as some vGPUs have none.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "device.hpp"

namespace stridewise::detail {

/// What a pool keeps for later calls.
inline constexpr uint64_t kept_pool_bytes = 128 << 20;

/// It must outlive every graph that has captured one of its blocks.
class block_cache {
 public:
  [[gnu::cold]] void* allocate(size_t bytes, cudaStream_t stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool is_captured = is_capturing(stream);  // and so cannot wait for work outside the graph
    for (block& each : blocks_) {
      const bool suits = each.bytes >= bytes && each.bytes / 2 <= bytes;
      if (!suits || each.is_taken || (is_captured && !each.is_idle())) continue;
      if (!is_captured) check_cuda(cudaStreamWaitEvent(stream, each.released.get(), 0), "reusing memory");
      each.is_taken = true;
      return each.data.get();
    }
    trim();
    owned_event released = make_event();
    void* data = nullptr;
    check_cuda(cudaMalloc(&data, bytes), "allocating memory");
    block& added = blocks_.emplace_back();
    added.data.reset(data);
    added.bytes = bytes;
    added.released = std::move(released);
    return data;
  }

  /// In a capture the block comes back when the graph and its executables are gone.
  [[gnu::cold]] void release(void* data, cudaStream_t stream) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    block& own =
        *std::find_if(blocks_.begin(), blocks_.end(), [&](const block& each) { return each.data.get() == data; });
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    succeeds(get_capture_info(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr));
    if (status != cudaStreamCaptureStatusActive) {
      succeeds(cudaEventRecord(own.released.get(), stream));
      own.is_taken = false;
      return;
    }
    cudaUserObject_t owner = nullptr;
    const auto give_back = [](void* taken) { static_cast<block*>(taken)->is_taken = false; };
    if (succeeds(cudaUserObjectCreate(&owner, &own, give_back, 1, cudaUserObjectNoDestructorSync)))
      succeeds(cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove));
  }

 private:
  struct block {
    owned<void*, cudaFree> data;
    size_t bytes = 0;
    owned_event released;
    std::atomic<bool> is_taken{true};  // CUDA's own thread clears it for a graph

    bool is_idle() const { return !is_taken && succeeds(cudaEventQuery(released.get())); }
  };

  /// cudaFree waits for the GPU, so this is done only when a call must allocate anyway.
  void trim() {
    size_t idle_bytes = 0;
    blocks_.remove_if(
        [&](const block& each) { return each.is_idle() && (idle_bytes += each.bytes) > kept_pool_bytes; });
  }

  std::mutex mutex_;
  std::list<block> blocks_;
};

}  // namespace stridewise::detail
