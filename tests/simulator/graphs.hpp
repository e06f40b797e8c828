// What CUDA's graph handles point to. They are on the heap, so that ASan reports one that is used after its end.
#pragma once

#include <deque>

#include "runtime.hpp"

namespace simulator {

/// All that an executable graph copies of a node.
struct node_work {
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  std::vector<size_t> after;  // positions in the graph

  kernel_launch launch;
  void* to = nullptr;  // of a copy or a memset; an allocation's or a free's address
  const void* from = nullptr;
  size_t bytes = 0;
  std::pair<bool, bool> is_on_device;  // `to` and `from`, when they were given
  unsigned word = 0;
  unsigned word_bytes = 0;
  std::shared_ptr<void> block;
  bool is_enabled = true;

  /// Each leaves the node as it was if it fails.
  cudaError_t set_kernel(const cudaKernelNodeParams& params);
  cudaError_t set_copy(void* destination, const void* source, size_t count, cudaMemcpyKind kind);
  cudaError_t set_memset(const cudaMemsetParams& params);

  void run() const;
};

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                     node_work work);

using user_objects = std::vector<std::shared_ptr<void>>;

}  // namespace simulator

struct CUgraphNode_st {
  cudaGraph_t graph;
  size_t position;
  simulator::node_work work;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;

  /// Its executables share these user objects, and so the pointer both counts them and says whose they are.
  std::shared_ptr<simulator::user_objects> identity = std::make_shared<simulator::user_objects>();
  bool is_being_captured = false;
};
