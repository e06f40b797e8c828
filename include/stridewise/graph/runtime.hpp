// CUDA's graph calls as the rest of this folder wants them: with owners, and alike in CUDA 12 and 13.
#pragma once

#include <map>
#include <vector>

#include "../runtime/device.hpp"

namespace stridewise::detail {

using node_list = std::vector<cudaGraphNode_t>;

inline node_list nodes_of(cudaGraph_t graph) {
  size_t count = 0;
  check_cuda(cudaGraphGetNodes(graph, nullptr, &count), "counting a graph's nodes");
  node_list nodes(count);
  if (count > 0) check_cuda(cudaGraphGetNodes(graph, nodes.data(), &count), "listing a graph's nodes");
  return nodes;
}

inline cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  check_cuda(cudaGraphNodeGetType(node, &type), "querying a node");
  return type;
}

inline cudaMemAllocNodeParams allocation_of(cudaGraphNode_t node) {
  cudaMemAllocNodeParams params{};
  check_cuda(cudaGraphMemAllocNodeGetParams(node, &params), "querying an allocation");
  return params;
}

/// The addresses that a graph allocates more often than it frees them; an allocation may reuse a freed one's.
inline std::vector<void*> kept_allocations(cudaGraph_t graph) {
  std::map<void*, int> balance;
  for (cudaGraphNode_t node : nodes_of(graph)) {
    const cudaGraphNodeType type = type_of(node);
    if (type == cudaGraphNodeTypeMemAlloc) ++balance[allocation_of(node).dptr];
    if (type != cudaGraphNodeTypeMemFree) continue;
    void* freed = nullptr;
    check_cuda(cudaGraphMemFreeNodeGetParams(node, static_cast<void*>(&freed)), "querying a free");
    --balance[freed];
  }
  std::vector<void*> kept;
  for (const auto& [address, count] : balance) {
    if (count > 0) kept.push_back(address);
  }
  return kept;
}

inline void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
#if CUDART_VERSION >= 13000
  check_cuda(cudaGraphAddDependencies(graph, &from, &to, nullptr, 1), "adding a dependency");
#else
  check_cuda(cudaGraphAddDependencies(graph, &from, &to, 1), "adding a dependency");
#endif
}

/// Where a stream stands in its capture. The graph is null unless a capture is in progress and still valid.
struct capture_front {
  cudaGraph_t graph = nullptr;
  node_list nodes;
};

inline capture_front front_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;  // CUDA insists that we ask, but a plain edge is as strong as any
  size_t count = 0;
  check_cuda(get_capture_info(stream, &status, nullptr, &graph, &nodes, &edges, &count), "querying the capture");
  if (status != cudaStreamCaptureStatusActive) return {};
  return {graph, node_list(nodes, nodes + count)};
}

/// What the stream captures next will follow `node`.
inline void advance_front(cudaStream_t stream, cudaGraphNode_t node) {
#if CUDART_VERSION >= 13000
  const auto code = cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies);
#else
  const auto code = cudaStreamUpdateCaptureDependencies(stream, &node, 1, cudaStreamSetCaptureDependencies);
#endif
  check_cuda(code, "adding a node to the capture");
}

}  // namespace stridewise::detail
