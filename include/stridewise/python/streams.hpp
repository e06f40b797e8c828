// Streams as Python names them, and the order between them.
#pragma once

#include <nanobind/nanobind.h>

#include "../runtime/device.hpp"
#include "values.hpp"

namespace stridewise::detail::py {

/// The default stream always goes by this handle, since 0 means another in code built for per-thread streams.
inline cudaStream_t default_stream() {
  return pointer_from<cudaStream_t>(1);
}

/// A handle, or anything with `__cuda_stream__`.
inline cudaStream_t stream_from(nb::handle given, const argument_name& name) {
  nb::object number = nb::borrow(given);
  if (nb::hasattr(given, "__cuda_stream__")) {
    const nb::object reply = given.attr("__cuda_stream__")();
    if (!is_pair(reply) || integer_from(reply[0]) != 0)
      refuse_value(name, ".__cuda_stream__() gave ", repr_of(reply), "; expected (0, handle)");
    number = reply[1];
  }
  const int64_t handle = integer_from(number).value_or(-1);
  if (handle < 0) refuse_type(name, " is ", repr_of(number), "; expected a handle, or an object with __cuda_stream__");
  return handle == 0 ? default_stream() : pointer_from<cudaStream_t>(handle);
}

/// The default stream never is, and even to ask fails during some captures.
inline bool is_captured(cudaStream_t stream) {
  return stream != default_stream() && is_capturing(stream);
}

/// It is not while a blocking stream is being captured, and to use it then would ruin that capture.
inline bool is_default_stream_usable() {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return succeeds(cudaStreamIsCapturing(default_stream(), &status));
}

/// cudaDeviceSynchronize ruins any thread's capture, and CUDA cannot be asked whether there is one. cudaFree waits for
/// the same work, and a relaxed thread may call it beside a capture.
inline bool wait_for_all_streams() {
  const relaxed_capture relaxed;
  void* byte = nullptr;
  return succeeds(succeeds(cudaMalloc(&byte, 1)) ? cudaFree(byte) : cudaDeviceSynchronize());
}

/// An event that follows all that the stream has been given.
inline owned_event event_after(cudaStream_t stream) {
  owned_event event = make_event();
  check_cuda(cudaEventRecord(event.get(), stream), "recording an event");
  return event;
}

inline void order_streams(cudaStream_t earlier, cudaStream_t later) {
  check_cuda(cudaStreamWaitEvent(later, event_after(earlier).get(), 0), "ordering two streams");
}

/// Makes a GPU current for a while. Destructors use it too, so it leaves throwing to `check`.
class device_scope {
 public:
  explicit device_scope(int device) : status_(cudaGetDevice(&before_)), is_changed_(before_ != device) {
    if (is_changed_) status_ = cudaSetDevice(device);
  }
  ~device_scope() {
    if (is_changed_) cudaSetDevice(before_);
  }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;

  void check() const { check_cuda(status_, "choosing the arrays' GPU"); }

 private:
  int before_ = 0;
  cudaError_t status_;
  bool is_changed_;
};

}  // namespace stridewise::detail::py
