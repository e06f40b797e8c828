// The CUDA nodes behind one of ours: a row of links, of which the current arguments use some.
//
// An executable graph cannot gain nodes or change a cluster size, and one that allocates can never lose a node or an
// edge. So a link keeps its cluster size, a link that is not needed idles, and a chain grows only at its front.
// The last link, on which other nodes depend, is thus the same for ever.
#pragma once

#include <utility>

#include "step.hpp"

namespace stridewise::detail {

class chain {
 public:
  /// For work that is always one step.
  chain(cudaGraph_t graph, node_list after, step only) : graph_(graph), after_(std::move(after)) {
    prepend(only);
    steps_.push_back(std::move(only));
  }

  /// For any number of kernels. The links start out idle, so a failure leaves nothing that has an effect.
  chain(cudaGraph_t graph, node_list after, step_list steps, size_t links, const void* idle_kernel)
      : graph_(graph), idle_kernel_(idle_kernel) {
    make_room(steps);
    while (links_.size() < links) prepend(idle(1));
    after_ = std::move(after);  // only now, so that a line of chains is a line of nodes, which CUDA launches fastest
    for (cudaGraphNode_t earlier : after_) add_edge(graph_, earlier, links_.back().node);
    replace(std::move(steps));
  }

  cudaGraphNode_t last() const { return links_.front().node; }

  /// Changes the graph, or throws and leaves it doing what it did. Returns the steps that it had.
  step_list replace(step_list steps) {
    make_room(steps);
    std::swap(steps, steps_);
    const cudaError_t code = write();
    if (code != cudaSuccess) {
      std::swap(steps, steps_);
      write();
    }
    check_cuda(code, "setting a node's parameters");
    return steps;
  }

  /// Call this on each new executable of the graph.
  void instantiated_as(cudaGraphExec_t executable) {
    instantiated_links_ = links_.size();
    check_cuda(disable_idle_links(executable), "disabling a spare node");
  }

  /// Brings the executable in line with the graph. If CUDA cannot, it is left half changed and must be replaced.
  bool try_update(cudaGraphExec_t executable) const {
    return links_.size() == instantiated_links_ && succeeds(write(executable)) &&
           succeeds(disable_idle_links(executable));
  }

 private:
  struct link {
    cudaGraphNode_t node;
    unsigned cluster;
  };

  struct assignment {
    std::vector<const step*> by_link;  // null where it idles
    size_t left_over;                  // the first steps, for which there is no link
  };

  /// From the last step backwards, each takes the next link of its cluster size.
  assignment assign_links(const step_list& steps) const {
    assignment assigned{{}, steps.size()};
    for (const link& each : links_) {
      const bool fits = assigned.left_over > 0 && cluster_of(steps[assigned.left_over - 1]) == each.cluster;
      assigned.by_link.push_back(fits ? &steps[--assigned.left_over] : nullptr);
    }
    return assigned;
  }

  void make_room(const step_list& steps) {
    for (size_t i = assign_links(steps).left_over; i-- > 0;) {
      const unsigned cluster = cluster_of(steps[i]);
      if (cluster > portable_cluster) {
        check_cuda(cudaFuncSetAttribute(idle_kernel_, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
                   "allowing a large cluster");
      }
      prepend(idle(cluster));
    }
  }

  void prepend(const step& work) {
    cudaGraphNode_t node = nullptr;
    check_cuda(std::visit([&](const auto& each) { return each.add(&node, graph_, after_); }, work), "adding a node");
    if (!links_.empty()) add_edge(graph_, node, links_.back().node);
    links_.push_back({node, cluster_of(work)});
  }

  step idle(unsigned cluster) const { return kernel_step{idle_kernel_, cluster, 32, 0, cluster, {}}; }

  /// To the graph, or to an executable if one is given.
  template <class... Executable>
  cudaError_t write(Executable... executable) const {
    const assignment assigned = assign_links(steps_);
    cudaError_t code = cudaSuccess;
    for (size_t i = 0; i < links_.size() && code == cudaSuccess; ++i) {
      const auto write_link = [&](const auto& work) { return work.write(links_[i].node, executable...); };
      code = assigned.by_link[i] ? std::visit(write_link, *assigned.by_link[i])
                                 : std::visit(write_link, idle(links_[i].cluster));
    }
    return code;
  }

  /// Never the last: a capture may hang a programmatic edge on it, which CUDA defines only between kernels.
  /// Nor one with clusters, for which the driver reports cudaErrorInvalidClusterSize.
  cudaError_t disable_idle_links(cudaGraphExec_t executable) const {
    const assignment assigned = assign_links(steps_);
    cudaError_t code = cudaSuccess;
    for (size_t i = 1; i < links_.size() && code == cudaSuccess; ++i) {
      if (links_[i].cluster == 1)
        code = cudaGraphNodeSetEnabled(executable, links_[i].node, assigned.by_link[i] ? 1 : 0);
    }
    return code;
  }

  cudaGraph_t graph_;
  node_list after_;
  const void* idle_kernel_ = nullptr;
  std::vector<link> links_;  // from the last to run to the first
  size_t instantiated_links_ = 0;
  step_list steps_;
};

}  // namespace stridewise::detail
