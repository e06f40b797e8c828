// A graph under construction: by nodes, by capture, or by both.
#pragma once

#include <set>

#include "calls.hpp"
#include "node.hpp"

namespace stridewise {

// The handles that `get` and `set` take. Each is an `sw::node` too.
template <class F, class Outputs, class... Inputs>
using elementwise_node = detail::typed_node<detail::elementwise_work, F, Outputs, Inputs...>;
template <class Reducer, class Axes, class Outputs, class... Inputs>
using reduce_node = detail::typed_node<detail::reduce_work, Reducer, Axes, Outputs, Inputs...>;
template <class F, class Axes, class Outputs, class... Inputs>
using rowwise_node = detail::typed_node<detail::rowwise_work, F, Axes, Outputs, Inputs...>;
template <class F, class Axes, class Outputs, class... Inputs>
using scan_node = detail::typed_node<detail::scan_work, F, Axes, Outputs, Inputs...>;
template <class Function, class... Arguments>
using call_node = detail::typed_node<detail::function_work, Function, Arguments...>;
template <class... Params>
using kernel_node = detail::typed_node<detail::kernel_work, void (*)(Params...), launch_config, Params...>;
template <class T>
using copy_node = detail::typed_node<detail::copy_work, view<T>, view<const T>>;
template <class T>
using memset_node = detail::typed_node<detail::memset_work, view<T>, T>;
template <class T>
using allocation_node = detail::typed_node<detail::fixed_work, view<T>>;
using free_node = detail::typed_node<detail::fixed_work, void*>;

/// Owns a CUDA graph for the current GPU, a copy of each node's arguments, and the scratch that its calls need.
class graph : public detail::node_owner<graph> {
 public:
  graph() : definition_(std::make_shared<detail::graph_definition>()) {}
  graph(graph&&) = default;
  graph& operator=(graph&&) = default;

  /// The graph of what `calls(where)` or `calls(where, graph)` puts on the stream. The context that it is given takes
  /// scratch from the graph, unless `where` has its own. If `calls` throws, the capture ends and the stream is usable.
  template <class Calls>
  static graph capture(context where, Calls&& calls, cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    const auto definition = std::make_shared<detail::graph_definition>(stream_of(where), mode);
    definition->check_pointers = where.check_pointers;
    if (!where.allocator) where.allocator = &definition->scratch;
    graph result(definition);
    try {
      if constexpr (std::is_invocable_v<Calls&, const context&, graph&>) calls(std::as_const(where), result);
      else calls(std::as_const(where));
      if (result.definition_ != definition) detail::fail("the graph was moved during its capture");
    } catch (...) {
      definition->abandon_capture();
      throw;
    }
    definition->end_capture();
    return result;
  }

  /// As in `sw::context`, for the nodes that are added or set from now on.
  void check_pointers(bool on) { definition().check_pointers = on; }

  template <class F, class Outputs, class... Inputs>
  elementwise_node<F, Outputs, Inputs...> add_elementwise(const dependencies& after, const F& f, const Outputs& outputs,
                                                          const Inputs&... inputs) {
    return add_work<detail::elementwise_work>(after, f, outputs, inputs...);
  }

  template <class Reducer, class Axes, class Outputs, class... Inputs>
  reduce_node<Reducer, Axes, Outputs, Inputs...> add_reduce(const dependencies& after, const Reducer& reducer,
                                                            const Axes& along, const Outputs& outputs,
                                                            const Inputs&... inputs) {
    return add_work<detail::reduce_work>(after, reducer, along, outputs, inputs...);
  }

  template <class F, class Axes, class Outputs, class... Inputs>
  rowwise_node<F, Axes, Outputs, Inputs...> add_rowwise(const dependencies& after, const F& f, const Axes& along,
                                                        const Outputs& outputs, const Inputs&... inputs) {
    return add_work<detail::rowwise_work>(after, f, along, outputs, inputs...);
  }

  template <class F, class Axes, class Outputs, class... Inputs>
  scan_node<F, Axes, Outputs, Inputs...> add_scan(const dependencies& after, const F& f, const Axes& along,
                                                  const Outputs& outputs, const Inputs&... inputs) {
    return add_work<detail::scan_work>(after, f, along, outputs, inputs...);
  }

  /// The verbs that `function(where, arguments...)` calls, in order. It runs now and at each `set`, and may use
  /// `where` for nothing else.
  template <class Function, class... Arguments>
  call_node<Function, Arguments...> add_call(const dependencies& after, Function function,
                                             const Arguments&... arguments) {
    return add_work<detail::function_work>(after, function, arguments...);
  }

  template <class... Params>
  kernel_node<Params...> add_kernel(const dependencies& after, void (*kernel)(Params...), const launch_config& config,
                                    const detail::as_given<Params>&... arguments) {
    return add_work<detail::kernel_work>(after, kernel, config, arguments...);
  }

  /// Between contiguous arrays of one shape, each on the host or on a device.
  template <class T>
  copy_node<T> add_copy(const dependencies& after, const view<T>& to, const detail::as_given<view<const T>>& from) {
    return add_work<detail::copy_work>(after, to, from);
  }

  /// Fills a contiguous array with a value whose bytes repeat every 1, 2 or 4.
  template <class T>
  memset_node<T> add_memset(const dependencies& after, const view<T>& to, const detail::as_given<T>& value) {
    return add_work<detail::memset_work>(after, to, value);
  }

  /// An array in C order, at the same address in every launch. `get` gives its view.
  template <class T>
  allocation_node<T> add_allocation(const dependencies& after, const dims& shape) {
    const int64_t size = view<T>(nullptr, shape).size();
    if (size == 0) detail::fail("the allocation has the shape ", shape, ", but CUDA has no node for zero bytes");
    return add<allocation_node<T>>(
        after, [&](cudaGraph_t to, const detail::node_list& nodes, detail::graph_entry& entry) {
          cudaMemAllocNodeParams params{};
          params.poolProps.allocType = cudaMemAllocationTypePinned;
          params.poolProps.location.type = cudaMemLocationTypeDevice;
          params.poolProps.location.id = definition_->device;
          params.bytesize = static_cast<size_t>(size) * sizeof(T);
          detail::check_cuda(cudaGraphAddMemAllocNode(&entry.last, to, nodes.data(), nodes.size(), &params),
                             "adding an allocation");
          entry.arguments = std::make_shared<std::tuple<view<T>>>(view<T>(static_cast<T*>(params.dptr), shape));
        });
  }

  /// `after` must lead back to the allocation and to every node that uses it.
  free_node add_free(const dependencies& after, void* data) {
    return add<free_node>(after, [&](cudaGraph_t to, const detail::node_list& nodes, detail::graph_entry& entry) {
      detail::check_cuda(cudaGraphAddMemFreeNode(&entry.last, to, nodes.data(), nodes.size(), data),
                         "adding a free (it takes the address of an allocation node, once)");
      entry.arguments = std::make_shared<std::tuple<void*>>(data);
    });
  }

  /// Does nothing: one name for many dependencies, or for a point in a capture.
  node add_empty(const dependencies& after) {
    return add<node>(after, [](cudaGraph_t to, const detail::node_list& nodes, detail::graph_entry& entry) {
      detail::check_cuda(cudaGraphAddEmptyNode(&entry.last, to, nodes.data(), nodes.size()), "adding an empty node");
    });
  }

 private:
  friend class detail::node_owner<graph>;
  friend class executable_graph;

  explicit graph(std::shared_ptr<detail::graph_definition> definition) : definition_(std::move(definition)) {}

  detail::graph_definition& definition() const {
    if (!definition_) detail::fail("the graph has been moved from; once instantiated, use the executable graph");
    return *definition_;
  }

  static void replace(detail::chain& work, detail::step_list steps) { work.replace(std::move(steps)); }

  detail::node_list resolve(const dependencies& after) const {
    detail::node_list nodes;
    if (after.stream_) {
      detail::capture_front front = detail::front_of(*after.stream_);
      if (front.graph != definition_->graph()) detail::fail("the stream is not being captured into this graph");
      nodes = std::move(front.nodes);
    }
    std::set<cudaGraphNode_t> seen(nodes.begin(), nodes.end());  // CUDA refuses one that is named twice
    for (const node& each : after.nodes_) {
      if (const auto last = each.entry_in(*definition_).last; seen.insert(last).second) nodes.push_back(last);
    }
    return nodes;
  }

  /// `fill(graph, dependencies, entry)` adds CUDA's nodes, and notes them in the entry.
  template <class Handle, class Fill>
  Handle add(const dependencies& after, const Fill& fill) {
    const detail::relaxed_capture relaxed;
    definition().check_usable();
    detail::graph_entry entry{detail::node_scratch(definition_->scratch), nullptr, nullptr, nullptr};
    fill(definition_->graph(), resolve(after), entry);
    if (after.stream_) detail::advance_front(*after.stream_, entry.last);
    Handle handle;
    handle.definition_ = definition_;
    handle.entry_ = &definition_->entries.emplace_back(std::move(entry));
    return handle;
  }

  template <class Work, class... Arguments>
  detail::typed_node<Work, Arguments...> add_work(const dependencies& after, const Arguments&... arguments) {
    const auto copies = std::make_shared<std::tuple<Arguments...>>(arguments...);
    const auto fill = [&](cudaGraph_t to, const detail::node_list& nodes, detail::graph_entry& entry) {
      entry.work = Work::template make_chain<Arguments...>(
          to, nodes, detail::steps_for<Work>(*definition_, entry.scratch, *copies));
      entry.last = entry.work->last();
      entry.arguments = copies;
    };
    return add<detail::typed_node<Work, Arguments...>>(after, fill);
  }

  std::shared_ptr<detail::graph_definition> definition_;  // handles hold it weakly
};

}  // namespace stridewise
