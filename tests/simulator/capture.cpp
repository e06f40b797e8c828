// Stream capture, for one thread and without forks.
#include <map>

#include "graphs.hpp"

namespace simulator {
namespace {

struct capture {
  cudaGraph_t graph;  // destroyed as soon as the capture is ruined
  cudaStreamCaptureMode mode;
  std::vector<cudaGraphNode_t> front;

  cudaError_t ruin() {
    delete std::exchange(graph, nullptr);
    return cudaErrorStreamCaptureUnsupported;
  }
};

std::map<cudaStream_t, capture>& captures() {
  static std::map<cudaStream_t, capture> all;
  return all;
}

cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool is_legacy_in_capture(cudaStream_t stream) {
  return (!stream || stream == cudaStreamLegacy) && is_capturing(cudaStreamPerThread);
}

/// `add` is one of CUDA's functions that add a node, and `last` its last argument.
template <class Add, class Last>
cudaError_t append(cudaStream_t stream, Add add, const Last& last) {
  capture& current = captures().at(stream);
  if (!current.graph) return cudaErrorStreamCaptureInvalidated;
  cudaGraphNode_t node = nullptr;
  const cudaError_t code = add(&node, current.graph, current.front.data(), current.front.size(), last);
  if (code == cudaSuccess) current.front = {node};
  else current.ruin();
  return code;
}

}  // namespace

cudaError_t check_unsafe_call() {
  cudaError_t code = cudaSuccess;
  for (auto& [stream, each] : captures()) {
    if (thread_mode != cudaStreamCaptureModeRelaxed && each.mode != cudaStreamCaptureModeRelaxed) code = each.ruin();
  }
  return code;
}

cudaError_t forbid_capture(cudaStream_t stream) {
  return is_capturing(stream) ? captures().at(stream).ruin() : cudaSuccess;
}

cudaError_t forbid_captures() {
  cudaError_t code = cudaSuccess;
  for (auto& [stream, each] : captures()) code = each.ruin();
  return code;
}

cudaError_t check_legacy_use(cudaStream_t stream) {
  return is_legacy_in_capture(stream) ? forbid_capture(cudaStreamPerThread) : cudaSuccess;
}

bool is_capturing(cudaStream_t stream) {
  return captures().count(stream) > 0;
}

cudaError_t capture_launch(cudaStream_t stream, const kernel_launch& launch) {
  node_work work;
  work.type = cudaGraphNodeTypeKernel;
  work.launch = launch;
  return append(stream, add_node, work);
}

cudaError_t capture_allocation(cudaStream_t stream, void** pointer, size_t bytes) {
  cudaMemAllocNodeParams params{};
  params.poolProps.allocType = cudaMemAllocationTypePinned;
  params.poolProps.location.type = cudaMemLocationTypeDevice;
  params.bytesize = bytes;
  const cudaError_t code = append(stream, cudaGraphAddMemAllocNode, &params);
  *pointer = params.dptr;
  return code;
}

cudaError_t capture_free(cudaStream_t stream, void* pointer) {
  return append(stream, cudaGraphAddMemFreeNode, pointer);
}

}  // namespace simulator

using namespace simulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (!stream || stream == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
  if (is_capturing(stream)) return cudaErrorIllegalState;
  captures()[stream] = {new CUgraph_st, mode, {}};
  captures()[stream].graph->is_being_captured = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_capturing(stream)) return cudaErrorIllegalState;
  *graph = captures().extract(stream).mapped().graph;
  if (!*graph) return cudaErrorStreamCaptureInvalidated;
  (*graph)->is_being_captured = false;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (is_legacy_in_capture(stream)) return cudaErrorStreamCaptureImplicit;
  if (!is_capturing(stream)) *status = cudaStreamCaptureStatusNone;
  else *status = captures().at(stream).graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusInvalidated;
  return cudaSuccess;
}

#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#endif

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t* graph, const cudaGraphNode_t** front, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  cudaStreamIsCapturing(stream, status);
  if (*status != cudaStreamCaptureStatusActive) return cudaSuccess;
  const capture& current = captures().at(stream);
  *graph = current.graph;
  if (!front) return cudaSuccess;
  if (!edges) return cudaErrorLossyQuery;
  *front = current.front.data();
  *count = current.front.size();
  return cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
#if CUDART_VERSION >= 13000
                                                const cudaGraphEdgeData*,
#endif
                                                size_t count, unsigned flags) {
  if (!is_capturing(stream)) return cudaErrorIllegalState;
  capture& current = captures().at(stream);
  if (flags == cudaStreamSetCaptureDependencies) current.front.clear();
  current.front.insert(current.front.end(), nodes, nodes + count);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
