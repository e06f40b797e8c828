// What a launch needs to know of the current device, and of the pointers that it is given.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <memory>

#include "../plan/explanation.hpp"
#include "../plan/operand.hpp"

namespace stridewise::detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_in_cuda(cudaError_t code, const char* action) {
  cudaGetLastError();  // reported here, it must not fail someone else's next check
  throw cuda_error(
      code, text("Stridewise: ", action, " failed: ", cudaGetErrorString(code), " (", cudaGetErrorName(code), ")"));
}

inline void check_cuda(cudaError_t code, const char* action) {
  if (code != cudaSuccess) fail_in_cuda(code, action);
}

/// For a call whose refusal has a remedy, and so is no error.
inline bool succeeds(cudaError_t code) {
  if (code != cudaSuccess) cudaGetLastError();
  return code == cudaSuccess;
}

[[gnu::noinline]] inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return device;
}

/// While any thread captures a graph, CUDA refuses calls that it cannot record. Ours need no recording.
class relaxed_capture {
 public:
  relaxed_capture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~relaxed_capture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  relaxed_capture(const relaxed_capture&) = delete;
  relaxed_capture& operator=(const relaxed_capture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <class Handle, cudaError_t (*Destroy)(Handle)>
struct destroyer {
  void operator()(Handle handle) const {
    const relaxed_capture relaxed;
    Destroy(handle);
  }
};

template <class Handle, cudaError_t (*Destroy)(Handle)>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, destroyer<Handle, Destroy>>;

using owned_event = owned<cudaEvent_t, cudaEventDestroy>;

inline owned_event make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return owned_event(event);
}

struct loaded_kernel {
  const void* kernel;
  int device;

  /// Whether the code that this device runs was built for sm_90 or newer. Older code does not wait for its predecessor
  /// or know of clusters, even where the driver compiles it for a newer GPU.
  bool is_built_for_hopper;
  cudaKernel_t handle;  // once a launch has looked it up
};

[[gnu::noinline]] STRIDEWISE_DETAIL_LOCAL inline loaded_kernel& find_loaded(const void* kernel, int device) {
  constexpr size_t capacity = 251;
  thread_local loaded_kernel cache[capacity] = {};
  loaded_kernel& known = cache[(reinterpret_cast<uintptr_t>(kernel) + static_cast<uintptr_t>(device)) % capacity];
  if (known.kernel != kernel || known.device != device) {
    const relaxed_capture relaxed;
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
    known = {kernel, device, attributes.ptxVersion >= 90, nullptr};
  }
  return known;
}

[[gnu::noinline]] inline int device_attribute(cudaDeviceAttr which, int device = current_device()) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, device), "querying the GPU");
  return value;
}

STRIDEWISE_DETAIL_LOCAL inline gpu facts_of_gpu(int device) {
  thread_local std::pair<int, gpu> last{-1, {}};
  if (last.first != device) {
    const int64_t khz = device_attribute(cudaDevAttrMemoryClockRate, device);
    const int64_t bytes_a_clock = 2 * device_attribute(cudaDevAttrGlobalMemoryBusWidth, device) / 8;
    last = {device,
            {device_attribute(cudaDevAttrMultiProcessorCount, device),
             device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
             device_attribute(cudaDevAttrComputeCapabilityMajor, device) >= 9 ? int{max_cluster} : 1,
             static_cast<int>(khz * bytes_a_clock / 1000000)}};
  }
  return last.second;
}

#if CUDART_VERSION >= 13000
inline constexpr auto get_capture_info = cudaStreamGetCaptureInfo;
#else
inline constexpr auto get_capture_info = cudaStreamGetCaptureInfo_v3;
#endif

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "querying the stream");
  return status != cudaStreamCaptureStatusNone;
}

inline cudaPointerAttributes memory_at(const void* pointer) {
  cudaPointerAttributes memory{};
  check_cuda(cudaPointerGetAttributes(&memory, pointer), "checking a pointer");
  return memory;
}

/// The usual case, which the driver tells in half the time of `memory_at`. Its library need not be linked.
inline bool is_own_memory(const void* pointer, int device) {
  static const auto get_attributes = [] {
    void* address = nullptr;
    check_cuda(cudaGetDriverEntryPointByVersion("cuPointerGetAttributes", &address, 12000, cudaEnableDefault),
               "finding the driver");
    return reinterpret_cast<decltype(&cuPointerGetAttributes)>(address);
  }();
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int owner = 0;
  void* answers[] = {&type, &owner};
  return get_attributes && get_attributes(2, asked, answers, reinterpret_cast<CUdeviceptr>(pointer)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_DEVICE && owner == device;
}

/// Refuses memory that the device cannot be counted on to reach.
/// Memory that a graph allocates looks like the host's until the graph runs, so `is_from_graph()` may excuse that.
template <class IsFromGraph>
[[gnu::cold]] void check_foreign_memory(const void* pointer, int device, printable name, IsFromGraph is_from_graph) {
  const cudaPointerAttributes memory = memory_at(pointer);
  constexpr const char* otherwise =
      "; where the GPU can reach it all the same, turn off check_pointers in the sw::context or sw::graph";
  if (memory.type == cudaMemoryTypeUnregistered && !is_from_graph())
    fail(name, " is in host memory, but the call is on a GPU; use sw::host or device memory", otherwise);
  if (memory.type == cudaMemoryTypeDevice && memory.device != device)
    fail(name, " is on GPU ", memory.device, ", but the current one is GPU ", device, otherwise);
}

[[gnu::noinline]] inline void check_reachable(const void* pointer, int device, cudaStream_t stream, printable name) {
  if (!is_own_memory(pointer, device))
    check_foreign_memory(pointer, device, name, [stream] { return is_capturing(stream); });
}

}  // namespace stridewise::detail
