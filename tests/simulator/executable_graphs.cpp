// Executable graphs: copies of a graph's nodes, which take only the changes that CUDA promises to.
#include <algorithm>
#include <cstdlib>

#include "graphs.hpp"

using namespace simulator;

struct CUgraphExec_st {
  std::vector<node_work> nodes;
  std::shared_ptr<user_objects> source;
  bool frees_on_launch;
  task_ptr last_launch;
  bool goes_backwards = false;
};

namespace {

std::vector<node_work> copy_nodes(cudaGraph_t graph) {
  std::vector<node_work> nodes;
  nodes.reserve(graph->nodes.size());
  for (const CUgraphNode_st& node : graph->nodes) nodes.push_back(node.work);
  return nodes;
}

bool is_memory_node(const node_work& node) {
  return node.type == cudaGraphNodeTypeMemAlloc || node.type == cudaGraphNodeTypeMemFree;
}

/// CUDA promises to free only what the same executable left, and a real driver loses track of the rest now and then.
void check_nothing_is_left(const std::vector<node_work>& nodes) {
  for (const node_work& node : nodes) {
    if (node.type == cudaGraphNodeTypeMemAlloc && is_on_device(node.to)) std::abort();
  }
}

/// Launches take the nodes forwards and backwards in turn, so that two of them show a missing edge.
void run_nodes(const std::vector<node_work>& nodes, bool backwards) {
  std::vector<bool> has_run(nodes.size());
  const std::function<void(size_t)> run = [&](size_t i) {
    if (has_run[i]) return;
    has_run[i] = true;
    for (const size_t earlier : nodes[i].after) run(earlier);
    nodes[i].run();
  };
  for (size_t i = 0; i < nodes.size(); ++i) run(backwards ? nodes.size() - 1 - i : i);
}

bool may_become(const node_work& old, const node_work& next) {
  return old.type == next.type && old.after == next.after && !is_memory_node(old) &&
         old.is_on_device == next.is_on_device &&
         (old.type != cudaGraphNodeTypeMemset || (old.bytes == next.bytes && old.word_bytes == next.word_bytes));
}

/// The node must be one of those that were instantiated, even after an update from another graph.
template <class Change>
cudaError_t change_node(cudaGraphExec_t executable, cudaGraphNode_t node, const Change& change) {
  if (node->graph->identity != executable->source || node->position >= executable->nodes.size())
    return cudaErrorInvalidValue;
  node_work& work = executable->nodes[node->position];
  node_work changed = work;
  if (const cudaError_t code = change(changed)) return code;
  if (!may_become(work, changed)) return cudaErrorInvalidValue;
  work = changed;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  if (const cudaError_t code = check_unsafe_call()) return code;
  std::vector<node_work> nodes = copy_nodes(graph);
  if (graph->identity.use_count() > 1 && std::any_of(nodes.begin(), nodes.end(), is_memory_node))
    return cudaErrorNotSupported;
  *executable = new CUgraphExec_st{std::move(nodes), graph->identity,
                                   (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0, nullptr};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (const cudaError_t code = forbid_capture(stream)) return code;
  const auto is_unfreed = [&nodes = executable->nodes](const node_work& node) {
    const auto frees_it = [&](const node_work& each) {
      return each.type == cudaGraphNodeTypeMemFree && each.to == node.to;
    };
    return node.type == cudaGraphNodeTypeMemAlloc && std::none_of(nodes.begin(), nodes.end(), frees_it);
  };
  if (executable->last_launch && !executable->frees_on_launch &&
      std::any_of(executable->nodes.begin(), executable->nodes.end(), is_unfreed)) {
    return cudaErrorInvalidValue;
  }
  // The launch has its own copy of the nodes, and counts as an executable of the graph until it has run.
  const bool backwards = std::exchange(executable->goes_backwards, !executable->goes_backwards);
  const bool is_first = !executable->last_launch;
  const auto launch = [nodes = executable->nodes, source = executable->source, backwards, is_first] {
    if (is_first) check_nothing_is_left(nodes);
    run_nodes(nodes, backwards);
  };
  executable->last_launch = enqueue(stream, launch, pace::lazy, executable->last_launch);
  return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* params) {
  return change_node(executable, node, [&](node_work& work) { return work.set_kernel(*params); });
}

cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t executable, cudaGraphNode_t node, void* to,
                                               const void* from, size_t bytes, cudaMemcpyKind kind) {
  return change_node(executable, node, [&](node_work& work) { return work.set_copy(to, from, bytes, kind); });
}

cudaError_t cudaGraphExecMemsetNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaMemsetParams* params) {
  return change_node(executable, node, [&](node_work& work) { return work.set_memset(*params); });
}

cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node, unsigned is_enabled) {
  return change_node(executable, node, [&](node_work& work) {
    work.is_enabled = is_enabled != 0;
    if (!work.is_enabled && work.launch.shape.cluster > 1) return cudaErrorInvalidClusterSize;  // as an H100 does
    return work.type == cudaGraphNodeTypeEmpty ? cudaErrorInvalidValue : cudaSuccess;
  });
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* info) {
  std::vector<node_work> nodes = copy_nodes(graph);
  const bool fits =
      std::equal(executable->nodes.begin(), executable->nodes.end(), nodes.begin(), nodes.end(), may_become);
  *info = {fits ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateError, nullptr, nullptr};
  if (!fits) return cudaErrorGraphExecUpdateFailure;
  for (size_t i = 0; i < nodes.size(); ++i) {
    nodes[i].is_enabled = executable->nodes[i].is_enabled;
    nodes[i].launch.shape.cluster = executable->nodes[i].launch.shape.cluster;  // as real drivers are reported to
  }
  executable->nodes = std::move(nodes);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
