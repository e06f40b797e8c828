// A CUDA graph with all that its nodes need: their arguments and their scratch.
#pragma once

#include <deque>

#include "chain.hpp"
#include "scratch.hpp"

namespace stridewise::detail {

/// What a handle stands for.
struct graph_entry {
  node_scratch scratch;
  std::shared_ptr<const void> arguments;  // a tuple, whose type the handle knows
  std::unique_ptr<chain> work;            // null where nothing can be changed
  cudaGraphNode_t last;                   // what dependents wait for
};

class graph_definition {
 public:
  const int device = current_device();
  bool check_pointers = true;
  graph_scratch scratch{device};
  std::deque<graph_entry> entries;

  graph_definition() {
    const relaxed_capture relaxed;
    cudaGraph_t graph = nullptr;
    check_cuda(cudaGraphCreate(&graph, 0), "creating a graph");
    graph_.reset(graph);
  }

  /// Begins a capture. CUDA owns the graph until `end_capture` or `abandon_capture`, one of which must follow.
  graph_definition(cudaStream_t stream, cudaStreamCaptureMode mode) : stream_(stream) {
    if (detail::is_capturing(stream)) fail("the stream is already being captured");
    const bool is_default = stream == nullptr || stream == cudaStreamLegacy;
    check_cuda(cudaStreamBeginCapture(stream, mode),
               is_default ? "capturing the default stream (create another for this)" : "beginning a capture");
    is_capturing_ = true;
  }

  void end_capture() {
    check_cuda(leave_capture(), "capturing (was the stream synchronised, or a fork left unjoined?)");
  }

  void abandon_capture() noexcept {
    if (is_capturing_) succeeds(leave_capture());
    graph_.reset();
  }

  bool is_capturing() const { return is_capturing_; }

  /// Null if the capture has gone wrong, since CUDA may then destroy the graph at once.
  cudaGraph_t graph() const { return is_capturing_ ? front_of(stream_).graph : graph_.get(); }

  void check_usable() const {
    if (const int current = current_device(); current != device)
      fail("the graph is for GPU ", device, ", but the current one is GPU ", current);
    if (!graph()) fail("the graph's capture has failed");
  }

  void check_reachable(const void* pointer, printable name) const {
    if (check_pointers && !is_own_memory(pointer, device))
      check_foreign_memory(pointer, device, name, [&] { return allocates(pointer); });
  }

  /// It asks CUDA, which also knows of the allocations that were captured.
  bool allocates(const void* pointer) const {
    for (cudaGraphNode_t node : nodes_of(graph())) {
      if (type_of(node) != cudaGraphNodeTypeMemAlloc) continue;
      const cudaMemAllocNodeParams params = allocation_of(node);
      if (reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(params.dptr) < params.bytesize)
        return true;
    }
    return false;
  }

 private:
  cudaError_t leave_capture() noexcept {
    is_capturing_ = false;
    cudaGraph_t graph = nullptr;
    const cudaError_t code = cudaStreamEndCapture(stream_, &graph);
    if (code == cudaSuccess) graph_.reset(graph);
    return code;
  }

  owned<cudaGraph_t, cudaGraphDestroy> graph_;
  cudaStream_t stream_ = nullptr;
  bool is_capturing_ = false;
};

}  // namespace stridewise::detail
