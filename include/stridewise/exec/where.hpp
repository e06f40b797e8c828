// The first argument of every verb: where it runs.
#pragma once

#include <driver_types.h>

#include "../scalar/config.hpp"

namespace stridewise {
namespace detail {

class launch_recorder;
struct stream_launcher;

}  // namespace detail

/// A source of scratch for calls whose needs are not known beforehand, such as a framework's allocator.
class scratch_allocator {
 public:
  /// Device memory aligned to 16 bytes, which no other stream uses until the context's has passed the call.
  /// A call asks once at most, before it launches anything.
  virtual void* allocate(detail::size_t bytes) = 0;

 protected:
  ~scratch_allocator() = default;
};

/// A stream, with options. A `cudaStream_t` or a `cuda::stream_ref` converts to one.
struct context {
  cudaStream_t stream;

  /// Device memory for reductions, aligned to 16 bytes, which no other stream uses meanwhile.
  /// Without it they ask `allocator`, or else a stream-ordered pool. `sw::explain` gives the size.
  void* scratch = nullptr;
  detail::size_t scratch_bytes = 0;
  scratch_allocator* allocator = nullptr;

  /// Lets a kernel be scheduled while the one before it finishes (sm_90 and newer).
  bool dependent_launch = true;

  /// Refuses memory that belongs to the host or to another GPU.
  bool check_pointers = true;

  context(cudaStream_t handle) : stream(handle) {}

  template <class StreamRef, class = ::cuda::std::enable_if_t<::cuda::std::is_same_v<
                                 decltype(::cuda::std::declval<const StreamRef&>().get()), cudaStream_t>>>
  context(const StreamRef& ref) : stream(ref.get()) {}

 private:
  friend class detail::launch_recorder;
  friend struct detail::stream_launcher;

  detail::launch_recorder* recorder_ = nullptr;  // takes the stream's place
};

struct host_t {};

/// Runs the call on the CPU, and returns when it is done.
inline constexpr host_t host{};

struct explain_t {};

/// Runs nothing: the call checks its arguments, and returns an `explanation` of what a stream would launch.
inline constexpr explain_t explain{};

}  // namespace stridewise
