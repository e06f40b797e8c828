// Stream-ordered memory for the states that a reduction's blocks leave one another.
#pragma once

#include "context.hpp"
#include "memory_pool.hpp"

namespace stridewise::detail {

/// The caller's scratch, or the pool's until the stream has passed what is launched meanwhile.
class scratch {
 public:
  scratch(const context& where, int device, int64_t bytes) : stream_(stream_of(where)) {
    if (bytes == 0) return;
    if (where.scratch || where.allocator) {
      if (where.scratch && where.scratch_bytes < static_cast<size_t>(bytes))
        fail("the context's scratch has ", where.scratch_bytes, " bytes; this call needs ", bytes);
      data_ = where.scratch ? where.scratch : where.allocator->allocate(static_cast<size_t>(bytes));
      if (!data_) fail("the context's allocator gave a null pointer");
      if (reinterpret_cast<uintptr_t>(data_) % chunk_bytes != 0)
        fail("the context's scratch is misaligned; expected a multiple of ", chunk_bytes);
      if (where.check_pointers) check_reachable(data_, device, stream_, "the context's scratch");
      return;
    }
    pool_ = &memory_pool::of(device);
    data_ = pool_->allocate(static_cast<size_t>(bytes), stream_);
  }

  ~scratch() {
    if (pool_) pool_->release(data_, stream_);
  }

  scratch(const scratch&) = delete;
  scratch& operator=(const scratch&) = delete;

  void* data() const { return data_; }

 private:
  cudaStream_t stream_;
  void* data_ = nullptr;
  memory_pool* pool_ = nullptr;  // if the memory is not the caller's
};

}  // namespace stridewise::detail
