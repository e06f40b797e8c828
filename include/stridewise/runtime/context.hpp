// The first argument of every verb: where it runs.
#pragma once

#include <driver_types.h>

#include "../plan/explanation.hpp"

// What stream 0 means to this file. As a default argument it is read where the context is made, whereas in the body of
// an inline function it would be the setting of whichever file the linker took that from.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define STRIDEWISE_DETAIL_NULL_STREAM cudaStreamPerThread
#else
#define STRIDEWISE_DETAIL_NULL_STREAM cudaStreamLegacy
#endif

namespace stridewise {
namespace detail {

class launch_recorder;
class STRIDEWISE_DETAIL_LOCAL stream_sink;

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

  /// Lets our kernels be scheduled while the one before them finishes (sm_90 and newer).
  bool dependent_launch = true;

  /// Refuses memory that belongs to the host or to another GPU.
  bool check_pointers = true;

  /// Gives each result of `reduce` and `rowwise` the same bits in any batch, and at any address.
  bool batch_invariant = false;

  context(cudaStream_t handle, cudaStream_t if_null = STRIDEWISE_DETAIL_NULL_STREAM)
      : stream(handle), if_null_(if_null) {}

  template <class StreamRef, class = ::cuda::std::enable_if_t<::cuda::std::is_same_v<
                                 decltype(::cuda::std::declval<const StreamRef&>().get()), cudaStream_t>>>
  context(const StreamRef& ref, cudaStream_t if_null = STRIDEWISE_DETAIL_NULL_STREAM) : context(ref.get(), if_null) {}

  /// Never 0, so it means the same in every file.
  friend cudaStream_t stream_of(const context& where) { return where.stream ? where.stream : where.if_null_; }

 private:
  friend class detail::launch_recorder;
  friend class detail::stream_sink;

  cudaStream_t if_null_;
  detail::launch_recorder* recorder_ = nullptr;  // takes the stream's place
};

struct host_t {
  bool batch_invariant = false;
};

/// Runs the call on the CPU, and returns when it is done.
inline constexpr host_t host{};

struct explain_t {
  gpu device;
  bool batch_invariant = false;

  /// Explains what another GPU would launch, in place of an H100.
  constexpr explain_t on(const gpu& other) const { return {other, batch_invariant}; }
};

/// Runs nothing: the call checks its arguments, and returns an `explanation` of what a stream would launch.
inline constexpr explain_t explain{};

}  // namespace stridewise
