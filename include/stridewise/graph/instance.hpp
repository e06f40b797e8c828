// An executable graph, kept in line with its definition.
#pragma once

#include "definition.hpp"

namespace stridewise::detail {

/// Whether cudaGraphExecUpdate can be trusted with a node. It has been seen to accept a new cluster size and keep the
/// old one, a nested graph may hide a cluster, and it promises nothing about allocations.
inline bool is_updatable(cudaGraphNode_t node) {
  switch (type_of(node)) {
    case cudaGraphNodeTypeKernel: {
      cudaLaunchAttributeValue value{};
      return succeeds(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeClusterDimension, &value)) &&
             value.clusterDim.x <= 1 && value.clusterDim.y <= 1 && value.clusterDim.z <= 1;
    }
    case cudaGraphNodeTypeMemcpy:
    case cudaGraphNodeTypeMemset:
    case cudaGraphNodeTypeHost:
    case cudaGraphNodeTypeEmpty:
    case cudaGraphNodeTypeEventRecord:
    case cudaGraphNodeTypeWaitEvent:
      return true;
    default:
      return false;
  }
}

/// An updated executable still knows its nodes by the first graph's names, so a handle that sets one would miss.
inline bool is_updatable(const graph_definition& definition) {
  const auto can_be_set = [](const graph_entry& entry) { return entry.work != nullptr; };
  if (any_of(definition.entries, can_be_set)) return false;
  const node_list nodes = nodes_of(definition.graph());
  return all_of(nodes, [](cudaGraphNode_t node) { return is_updatable(node); });
}

class graph_instance {
 public:
  explicit graph_instance(std::shared_ptr<graph_definition> definition) : definition_(std::move(definition)) {
    const relaxed_capture relaxed;
    finished_ = make_event();
    instantiate(*definition_);
  }

  ~graph_instance() { definition_->scratch.keep_until(finished_.get()); }

  graph_instance(const graph_instance&) = delete;
  graph_instance& operator=(const graph_instance&) = delete;

  graph_definition& definition() const { return *definition_; }
  int64_t instantiations() const { return instantiations_; }

  void launch(cudaStream_t stream) {
    const relaxed_capture relaxed;
    definition_->check_usable();
    if (is_capturing(stream)) fail("a graph cannot be launched on a stream that is being captured");
    if (!executable_) instantiate(*definition_);
    if (last_launched_ != 0 && last_launched_ != instantiations_) free_kept_allocations(stream);
    last_launched_ = instantiations_;
    check_cuda(cudaGraphLaunch(executable_.get(), stream), "launching a graph");
    check_cuda(cudaEventRecord(finished_.get(), stream), "recording a graph's launch");
  }

  void replace(chain& work, step_list steps) {
    step_list before = work.replace(std::move(steps));
    if (executable_ && work.try_update(executable_.get())) return;
    try {
      // A graph that allocates may have only one executable, so the old one must be quite gone first.
      wait_for_launches();
      executable_.reset();
      instantiate(*definition_);
    } catch (...) {
      executable_.reset();
      work.replace(std::move(before));  // the next launch instantiates this
      throw;
    }
  }

  void update(const std::shared_ptr<graph_definition>& next) {
    const relaxed_capture relaxed;
    definition_->check_usable();
    cudaGraphExecUpdateResultInfo result{};
    const bool is_updated = executable_ && is_updatable(*definition_) && is_updatable(*next) &&
                            succeeds(cudaGraphExecUpdate(executable_.get(), next->graph(), &result));
    if (!is_updated) {
      wait_for_launches();
      instantiate(*next);
    }
    definition_->scratch.keep_until(finished_.get());
    definition_ = next;
    last_launched_ = 0;
  }

 private:
  /// CUDA orders the launches of one executable, but not those of its successor behind them.
  void wait_for_launches() const {
    check_cuda(cudaEventSynchronize(finished_.get()), "waiting for a graph's launches");
  }

  /// A launch frees what its own executable left. Over what an earlier one left, the driver can lose track of the
  /// address, and then refuses to free it.
  void free_kept_allocations(cudaStream_t stream) const {
    for (void* const address : kept_allocations(definition_->graph()))
      succeeds(cudaFreeAsync(address, stream));  // the user may have freed it already
  }

  void instantiate(graph_definition& definition) {
    cudaGraphExec_t handle = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&handle, definition.graph(), cudaGraphInstantiateFlagAutoFreeOnLaunch),
               "instantiating a graph");
    owned<cudaGraphExec_t, cudaGraphExecDestroy> executable(handle);
    for (const graph_entry& entry : definition.entries) {
      if (entry.work) entry.work->instantiated_as(handle);
    }
    executable_ = std::move(executable);
    ++instantiations_;
  }

  std::shared_ptr<graph_definition> definition_;
  owned_event finished_;  // follows the latest launch, and so all of them
  owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  int64_t instantiations_ = 0;
  int64_t last_launched_ = 0;  // the instantiation, or 0 if this definition has had no launch
};

}  // namespace stridewise::detail
