// Graphs and their nodes. Where CUDA's documentation allows a refusal, the simulator refuses.
#include "graphs.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace simulator {

cudaError_t node_work::set_kernel(const cudaKernelNodeParams& params) {
  if (type != cudaGraphNodeTypeKernel || params.extra) return cudaErrorInvalidValue;
  return launch.bind(params.func, {params.gridDim, params.blockDim, params.sharedMemBytes, launch.shape.cluster},
                     params.kernelParams);
}

cudaError_t node_work::set_copy(void* destination, const void* source, size_t count, cudaMemcpyKind kind) {
  if (type != cudaGraphNodeTypeMemcpy || count == 0) return cudaErrorInvalidValue;
  to = destination;
  from = source;
  bytes = count;
  is_on_device = {simulator::is_on_device(to), simulator::is_on_device(from)};
  if (kind == cudaMemcpyDefault) return cudaSuccess;
  const bool says_to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool says_from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  if ((is_on_device.first && !says_to_device) || (is_on_device.second && !says_from_device))
    return cudaErrorInvalidMemcpyDirection;
  is_on_device = {says_to_device, says_from_device};
  return cudaSuccess;
}

cudaError_t node_work::set_memset(const cudaMemsetParams& params) {
  const unsigned size = params.elementSize;
  if (type != cudaGraphNodeTypeMemset || params.width == 0 || params.height != 1 ||
      (size != 1 && size != 2 && size != 4) || reinterpret_cast<uintptr_t>(params.dst) % size != 0) {
    return cudaErrorInvalidValue;
  }
  to = params.dst;
  bytes = params.width * size;
  is_on_device = {simulator::is_on_device(to), false};
  word = params.value;
  word_bytes = size;
  return cudaSuccess;
}

void node_work::run() const {
  if (!is_enabled) return;
  if (type == cudaGraphNodeTypeKernel) launch.run();
  if (type == cudaGraphNodeTypeMemcpy) std::memcpy(to, from, bytes);
  if (type == cudaGraphNodeTypeMemAlloc) map_block(block, bytes);
  if (type == cudaGraphNodeTypeMemFree && release(to) != cudaSuccess) std::abort();  // it ran before its allocation
  if (type == cudaGraphNodeTypeMemset) {
    for (size_t i = 0; i < bytes; i += word_bytes) std::memcpy(static_cast<char*>(to) + i, &word, word_bytes);
  }
}

namespace {

cudaError_t add_dependency(node_work& work, cudaGraph_t graph, cudaGraphNode_t on) {
  if (on->graph != graph || std::count(work.after.begin(), work.after.end(), on->position) > 0)
    return cudaErrorInvalidValue;
  work.after.push_back(on->position);
  return cudaSuccess;
}

node_work work_of_type(cudaGraphNodeType type) {
  node_work work;
  work.type = type;
  return work;
}

}  // namespace

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                     node_work work) {
  for (size_t i = 0; i < count; ++i) {
    if (const cudaError_t code = add_dependency(work, graph, after[i])) return code;
  }
  *node = &graph->nodes.emplace_back(CUgraphNode_st{graph, graph->nodes.size(), std::move(work)});
  return cudaSuccess;
}

}  // namespace simulator

using namespace simulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  *graph = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (graph->is_being_captured) return cudaErrorIllegalState;
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned count, unsigned) {
  if (count != 1) return cudaErrorNotSupported;
  *object = reinterpret_cast<cudaUserObject_t>(new std::shared_ptr<void>(data, destroy));
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags) {
  if (count != 1 || flags != cudaGraphUserObjectMove) return cudaErrorNotSupported;
  const std::unique_ptr<std::shared_ptr<void>> moved(reinterpret_cast<std::shared_ptr<void>*>(object));
  graph->identity->push_back(*moved);
  return cudaSuccess;
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                  size_t count) {
  return add_node(node, graph, after, count, {});
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                                   const cudaKernelNodeParams* params) {
  node_work work = work_of_type(cudaGraphNodeTypeKernel);
  if (const cudaError_t code = work.set_kernel(*params)) return code;
  return add_node(node, graph, after, count, work);
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                     size_t count, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  node_work work = work_of_type(cudaGraphNodeTypeMemcpy);
  if (const cudaError_t code = work.set_copy(to, from, bytes, kind)) return code;
  return add_node(node, graph, after, count, work);
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                                   const cudaMemsetParams* params) {
  node_work work = work_of_type(cudaGraphNodeTypeMemset);
  if (const cudaError_t code = work.set_memset(*params)) return code;
  return add_node(node, graph, after, count, work);
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                     size_t count, cudaMemAllocNodeParams* params) {
  if (params->bytesize == 0 || params->poolProps.allocType != cudaMemAllocationTypePinned ||
      params->poolProps.location.type != cudaMemLocationTypeDevice) {
    return cudaErrorInvalidValue;
  }
  node_work work = work_of_type(cudaGraphNodeTypeMemAlloc);
  work.bytes = params->bytesize;
  if (posix_memalign(&work.to, 256, work.bytes) != 0) return cudaErrorMemoryAllocation;
  work.block.reset(work.to, std::free);
  ASAN_POISON_MEMORY_REGION(work.to, work.bytes);
  params->dptr = work.to;
  return add_node(node, graph, after, count, work);
}

cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                    size_t count, void* address) {
  const auto has = [&](cudaGraphNodeType type) {
    return std::any_of(graph->nodes.begin(), graph->nodes.end(),
                       [&](const CUgraphNode_st& each) { return each.work.type == type && each.work.to == address; });
  };
  if (!has(cudaGraphNodeTypeMemAlloc) || has(cudaGraphNodeTypeMemFree)) return cudaErrorInvalidValue;
  node_work work = work_of_type(cudaGraphNodeTypeMemFree);
  work.to = address;
  return add_node(node, graph, after, count, work);
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData*,
#endif
                                     size_t count) {
  return count == 1 && (*to)->graph == graph ? add_dependency((*to)->work, graph, *from) : cudaErrorInvalidValue;
}

cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node, const cudaKernelNodeParams* params) {
  return node->work.set_kernel(*params);
}

cudaError_t cudaGraphMemcpyNodeSetParams1D(cudaGraphNode_t node, void* to, const void* from, size_t bytes,
                                           cudaMemcpyKind kind) {
  return node->work.set_copy(to, from, bytes, kind);
}

cudaError_t cudaGraphMemsetNodeSetParams(cudaGraphNode_t node, const cudaMemsetParams* params) {
  return node->work.set_memset(*params);
}

cudaError_t cudaGraphKernelNodeSetAttribute(cudaGraphNode_t node, cudaLaunchAttributeID id,
                                            const cudaLaunchAttributeValue* value) {
  if (node->work.type != cudaGraphNodeTypeKernel || id != cudaLaunchAttributeClusterDimension)
    return cudaErrorInvalidValue;
  if (node->work.launch.shape.grid.x % value->clusterDim.x != 0) return cudaErrorInvalidClusterSize;
  node->work.launch.shape.cluster = value->clusterDim.x;
  return cudaSuccess;
}

cudaError_t cudaGraphKernelNodeGetAttribute(cudaGraphNode_t node, cudaLaunchAttributeID id,
                                            cudaLaunchAttributeValue* value) {
  if (node->work.type != cudaGraphNodeTypeKernel || id != cudaLaunchAttributeClusterDimension)
    return cudaErrorInvalidValue;
  value->clusterDim = {node->work.launch.shape.cluster, 1, 1};
  return cudaSuccess;
}

cudaError_t cudaGraphMemAllocNodeGetParams(cudaGraphNode_t node, cudaMemAllocNodeParams* params) {
  if (node->work.type != cudaGraphNodeTypeMemAlloc) return cudaErrorInvalidValue;
  params->dptr = node->work.to;
  params->bytesize = node->work.bytes;
  return cudaSuccess;
}

cudaError_t cudaGraphMemFreeNodeGetParams(cudaGraphNode_t node, void* address) {
  if (node->work.type != cudaGraphNodeTypeMemFree) return cudaErrorInvalidValue;
  *static_cast<void**>(address) = node->work.to;
  return cudaSuccess;
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  *type = node->work.type;
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = &graph->nodes[i];
  return cudaSuccess;
}

cudaError_t cudaGraphDebugDotPrint(cudaGraph_t graph, const char* path, unsigned) {
  std::ofstream file(path);
  file << "digraph dot {\n";
  for (const CUgraphNode_st& node : graph->nodes) {
    file << node.position << ";\n";
    for (const size_t earlier : node.work.after) file << earlier << " -> " << node.position << ";\n";
  }
  file << "}\n";
  return file ? cudaSuccess : cudaErrorOperatingSystem;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
