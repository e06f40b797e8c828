// What one CUDA node does, as a value, and how to give it to a graph or to an executable one.
#pragma once

#include <variant>

#include "runtime.hpp"

namespace stridewise::detail {

using byte_string = std::vector<unsigned char>;

inline byte_string bytes_of(const void* object, size_t size) {
  const auto* const first = static_cast<const unsigned char*>(object);
  return {first, first + size};
}

template <class T>
byte_string bytes_of(const T& object) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): it may well be a pointer
  return detail::bytes_of(static_cast<const void*>(std::addressof(object)), sizeof(T));
}

struct kernel_step {
  const void* kernel;
  dim3 grid;
  dim3 block;
  unsigned shared_bytes;
  unsigned cluster;
  std::vector<byte_string> arguments;

  cudaError_t add(cudaGraphNode_t* node, cudaGraph_t graph, const node_list& after) const {
    const cudaError_t code = with_params(
        [&](auto* params) { return cudaGraphAddKernelNode(node, graph, after.data(), after.size(), params); });
    return code == cudaSuccess ? set_cluster(*node) : code;
  }

  cudaError_t write(cudaGraphNode_t node) const {
    const cudaError_t code = with_params([&](auto* params) { return cudaGraphKernelNodeSetParams(node, params); });
    return code == cudaSuccess ? set_cluster(node) : code;
  }

  /// The node must already have this cluster size, which CUDA cannot change here.
  cudaError_t write(cudaGraphNode_t node, cudaGraphExec_t executable) const {
    return with_params([&](auto* params) { return cudaGraphExecKernelNodeSetParams(executable, node, params); });
  }

 private:
  template <class Call>
  cudaError_t with_params(const Call& call) const {
    std::vector<void*> pointers;
    pointers.reserve(arguments.size());
    for (const byte_string& argument : arguments) pointers.push_back(const_cast<unsigned char*>(argument.data()));
    const cudaKernelNodeParams params{const_cast<void*>(kernel), grid, block, shared_bytes, pointers.data(), nullptr};
    return call(&params);
  }

  cudaError_t set_cluster(cudaGraphNode_t node) const {
    if (cluster == 1) return cudaSuccess;
    cudaLaunchAttributeValue value{};
    value.clusterDim = {cluster, 1, 1};
    return cudaGraphKernelNodeSetAttribute(node, cudaLaunchAttributeClusterDimension, &value);
  }
};

struct copy_step {
  void* to;
  const void* from;
  size_t bytes;
  cudaMemcpyKind kind;

  cudaError_t add(cudaGraphNode_t* node, cudaGraph_t graph, const node_list& after) const {
    return cudaGraphAddMemcpyNode1D(node, graph, after.data(), after.size(), to, from, bytes, kind);
  }

  cudaError_t write(cudaGraphNode_t node) const { return cudaGraphMemcpyNodeSetParams1D(node, to, from, bytes, kind); }

  cudaError_t write(cudaGraphNode_t node, cudaGraphExec_t executable) const {
    return cudaGraphExecMemcpyNodeSetParams1D(executable, node, to, from, bytes, kind);
  }
};

struct memset_step {
  cudaMemsetParams params;

  cudaError_t add(cudaGraphNode_t* node, cudaGraph_t graph, const node_list& after) const {
    return cudaGraphAddMemsetNode(node, graph, after.data(), after.size(), &params);
  }

  cudaError_t write(cudaGraphNode_t node) const { return cudaGraphMemsetNodeSetParams(node, &params); }

  cudaError_t write(cudaGraphNode_t node, cudaGraphExec_t executable) const {
    return cudaGraphExecMemsetNodeSetParams(executable, node, &params);
  }
};

using step = std::variant<kernel_step, copy_step, memset_step>;

/// In the order in which they run.
using step_list = std::vector<step>;

inline unsigned cluster_of(const step& work) {
  const auto* const kernel = std::get_if<kernel_step>(&work);
  return kernel ? kernel->cluster : 1;
}

}  // namespace stridewise::detail
