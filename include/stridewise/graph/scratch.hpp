// Scratch that lives as long as a graph, and as its launches.
#pragma once

#include "../runtime/scratch.hpp"
#include "runtime.hpp"

namespace stridewise::detail {

/// It comes and goes on a stream of its own, so that neither waits for the device or disturbs a capture.
class graph_scratch final : public scratch_allocator {
 public:
  explicit graph_scratch(int device) : pool_(memory_pool::of(device)) {}

  ~graph_scratch() {
    for (void* const block : blocks_) pool_.release(block, stream_.get());
  }

  graph_scratch(const graph_scratch&) = delete;
  graph_scratch& operator=(const graph_scratch&) = delete;

  /// A new block each time, since any two calls in a graph may run at once.
  void* allocate(size_t bytes) override {
    const relaxed_capture relaxed;
    if (!stream_) {
      cudaStream_t stream = nullptr;
      check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
      stream_.reset(stream);
    }
    void* const block = pool_.allocate(bytes, stream_.get());
    blocks_.push_back(block);
    check_cuda(cudaStreamSynchronize(stream_.get()), "allocating scratch");
    return block;
  }

  /// Holds the blocks back from the pool until `event` has happened. If CUDA cannot promise that, it is for good.
  void keep_until(cudaEvent_t event) noexcept {
    const relaxed_capture relaxed;
    if (stream_ && !succeeds(cudaStreamWaitEvent(stream_.get(), event, 0))) blocks_.clear();
  }

 private:
  memory_pool& pool_;
  owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::vector<void*> blocks_;
};

/// One node's share. A block that it outgrows stays with the graph, as a launch may be using it; doubling keeps all
/// of those smaller than the current one.
class node_scratch final : public scratch_allocator {
 public:
  explicit node_scratch(graph_scratch& source) : source_(&source) {}

  void* allocate(size_t bytes) override {
    if (bytes > bytes_) {
      const size_t larger = std::max(bytes, 2 * bytes_);
      block_ = source_->allocate(larger);
      bytes_ = larger;
    }
    return block_;
  }

 private:
  graph_scratch* source_;
  void* block_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace stridewise::detail
