// Where a call runs, and how its stream is ordered with those of its arrays.
#pragma once

#include "array_argument.hpp"

namespace stridewise::detail::py {

inline int common_device(const std::vector<array_argument>& arrays) {
  std::optional<int> device;
  for (const array_argument& each : arrays) {
    const std::optional<int> own = each.device();
    if (own && device && own != device)
      refuse_value(each.name(), " is on GPU ", *own, ", but the arrays before it are on GPU ", *device);
    if (own) device = own;
  }
  return device ? *device : current_device();
}

/// The first side stream that an array names, so that a call follows its library's current one.
inline cudaStream_t usual_stream(const std::vector<array_argument>& arrays) {
  for (const array_argument& each : arrays) {
    if (const cudaStream_t own = each.stream().value_or(default_stream()); own != default_stream()) return own;
  }
  return default_stream();
}

/// Puts work on a stream as if it were on each array's own: after what is there, and before what comes.
class stream_order {
 public:
  stream_order(cudaStream_t stream, const std::vector<array_argument>& arrays) : stream_(stream) {
    for (const array_argument& each : arrays) {
      add(producers_, each.stream().value_or(stream));
      if (each.must_be_kept()) kept_.push_back(each.owner());
    }
    // A capture runs nothing now, so only the streams within it have a place in its order.
    is_captured_ = py::is_captured(stream) || any_of(producers_, py::is_captured);
    const auto is_outside = [&](cudaStream_t each) { return is_captured_ && !py::is_captured(each); };
    producers_.erase(std::remove_if(producers_.begin(), producers_.end(), is_outside), producers_.end());
    followers_ = producers_;
  }

  bool is_captured() const { return is_captured_; }

  void add_follower(cudaStream_t stream) { add(followers_, stream); }

  /// Work that throws may have left something on the stream, so the others follow even then.
  template <class Work>
  void run(const Work& work) {
    if (!is_captured_) in_flight::calls().release_finished();
    for (const cudaStream_t each : producers_) order_streams(each, stream_);
    try {
      work();
    } catch (...) {
      finish();
      throw;
    }
    finish();
  }

 private:
  void add(std::vector<cudaStream_t>& to, cudaStream_t other) const {
    if (other != stream_ && std::find(to.begin(), to.end(), other) == to.end()) to.push_back(other);
  }

  void finish() {
    for (const cudaStream_t each : followers_) order_streams(stream_, each);
    if (!is_captured_ && !kept_.empty()) in_flight::calls().keep(std::move(kept_), stream_);
  }

  cudaStream_t stream_;
  std::vector<cudaStream_t> producers_;
  std::vector<cudaStream_t> followers_;
  std::vector<array_owner> kept_;
  bool is_captured_ = false;
};

}  // namespace stridewise::detail::py
