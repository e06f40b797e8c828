// Keeps arrays alive until the GPU is done with them, where no stream is known on which their memory is reused.
#pragma once

#include <nanobind/ndarray.h>

#include <deque>
#include <mutex>

#include "streams.hpp"

namespace stridewise::detail::py {

struct array_owner {
  nb::object object;
  nb::ndarray<nb::ro> tensor;  // if it came through DLPack
};

/// Releasing an array runs Python, which may come back here, so that happens outside the lock.
class in_flight {
 public:
  /// It is never destroyed, since Python is gone by then.
  static in_flight& calls() {
    static auto* const all = new in_flight;
    return *all;
  }

  void keep(std::vector<array_owner> owners, cudaStream_t stream) {
    call next{event_after(stream), std::move(owners)};
    const std::lock_guard<std::mutex> lock(mutex_);
    calls_.push_back(std::move(next));
  }

  void release_finished() {
    const relaxed_capture relaxed;
    std::vector<call> finished;
    const std::lock_guard<std::mutex> lock(mutex_);
    for (; !calls_.empty() && !is_running(calls_.front()); calls_.pop_front())
      finished.push_back(std::move(calls_.front()));
  }

  void release_all() {
    std::deque<call> all;
    const std::lock_guard<std::mutex> lock(mutex_);
    all.swap(calls_);
  }

 private:
  struct call {
    owned_event done;
    std::vector<array_owner> owners;
  };

  static bool is_running(const call& each) {
    const cudaError_t code = cudaEventQuery(each.done.get());
    return !succeeds(code) && code == cudaErrorNotReady;
  }

  std::mutex mutex_;
  std::deque<call> calls_;
};

}  // namespace stridewise::detail::py
