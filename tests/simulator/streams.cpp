// Streams and events. A graph's launch runs as late as CUDA allows and all else as early, so that memory which is
// freed too soon, or work that does not wait, shows.
#include <algorithm>
#include <cstdint>

#include "runtime.hpp"

struct simulator::task {
  std::function<void()> work;  // null once it has run
  std::vector<task_ptr> after;
};

struct CUstream_st {
  simulator::task_ptr last;
};

struct CUevent_st {
  simulator::task_ptr last;
};

namespace simulator {
namespace {

std::vector<task_ptr>& pending() {
  static std::vector<task_ptr> all;
  return all;
}

task_ptr& last_of(cudaStream_t stream) {
  static CUstream_st default_streams[2];  // the legacy one, whose handles are 0 and 1, and the thread's
  const auto handle = reinterpret_cast<uintptr_t>(stream);
  return (handle > 2 ? *stream : default_streams[handle / 2]).last;
}

bool is_finished(const task_ptr& each) {
  return !each || !each->work;
}

void finish(const task_ptr& each) {
  if (is_finished(each)) return;
  for (const task_ptr& earlier : std::exchange(each->after, {})) finish(earlier);
  std::exchange(each->work, nullptr)();
}

}  // namespace

task_ptr enqueue(cudaStream_t stream, std::function<void()> work, pace when, task_ptr after) {
  auto next = std::make_shared<task>(task{std::move(work), {last_of(stream), std::move(after)}});
  if (when == pace::eager && std::all_of(next->after.begin(), next->after.end(), is_finished)) finish(next);
  else pending().push_back(next);
  last_of(stream) = next;
  return next;
}

void finish_all() {
  // The latest first, since only dependencies order them.
  for (; !pending().empty(); pending().pop_back()) finish(pending().back());
}

}  // namespace simulator

using namespace simulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) return cudaErrorNotSupported;
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (const cudaError_t code = forbid_capture(stream)) return code;
  if (const cudaError_t code = check_unsafe_call()) return code;
  finish(last_of(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  if (const cudaError_t code = forbid_captures()) return code;
  finish_all();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (is_capturing(stream)) return cudaErrorNotSupported;  // a simulated capture cannot fork
  if (const cudaError_t code = check_legacy_use(stream)) return code;
  event->last = last_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  return is_finished(event->last) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  finish(event->last);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (is_capturing(stream)) return cudaErrorStreamCaptureIsolation;
  enqueue(stream, [] {}, pace::eager, event->last);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
