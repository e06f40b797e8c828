// Handles to a graph's nodes, and what they are good for: ordering other nodes, and getting and setting arguments.
#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "work.hpp"

namespace stridewise {

class graph;

namespace detail {

template <class Self>
class node_owner;

}  // namespace detail

/// Names a node of any kind. It owns nothing, and knows when its graph is gone.
class node {
 public:
  /// Names nothing, until it is assigned to.
  node() = default;

 private:
  friend class graph;
  template <class Self>
  friend class detail::node_owner;

  detail::graph_entry& entry_in(detail::graph_definition& definition) const {
    if (!entry_) detail::fail("the handle is empty; it names no node");
    const auto own = definition_.lock();
    if (!own) detail::fail("the handle has outlived its graph");
    if (own.get() != &definition) detail::fail("the handle is from another graph");
    return *entry_;
  }

  std::weak_ptr<detail::graph_definition> definition_;
  detail::graph_entry* entry_ = nullptr;
};

/// What a new node waits for: some nodes, or all that a stream has captured so far.
class dependencies {
 public:
  dependencies() = default;
  dependencies(const node& only) : nodes_{only} {}
  dependencies(std::initializer_list<node> nodes) : nodes_(nodes) {}
  dependencies(std::vector<node> nodes) : nodes_(std::move(nodes)) {}

  /// The node joins the capture in progress: what the stream captures next waits for it.
  dependencies(cudaStream_t stream, cudaStream_t if_null = STRIDEWISE_DETAIL_NULL_STREAM)
      : dependencies(context(stream, if_null)) {}
  dependencies(const context& where) : stream_(stream_of(where)) {}

 private:
  friend class graph;

  std::vector<node> nodes_;
  std::optional<cudaStream_t> stream_;
};

namespace detail {

template <class Work, class... Arguments>
class typed_node : public node {};

/// Keeps a parameter out of deduction, so that its argument converts.
template <class T>
using as_given = typename type_tag<T>::type;

/// What graphs and executable graphs have in common. `Self` has `definition()` and `replace(chain, steps)`.
template <class Self>
class node_owner {
 public:
  /// A tuple of the node's arguments, in the order that they were given; or the argument, if there is only one.
  template <class Work, class... Arguments>
  auto get(const typed_node<Work, Arguments...>& handle) const {
    if constexpr (sizeof...(Arguments) == 1) return std::get<0>(arguments_of(handle));
    else return arguments_of(handle);
  }

  /// Replaces all of the node's arguments, or throws and changes nothing.
  template <class Work, class... Arguments>
  void set(const typed_node<Work, Arguments...>& handle, const as_given<Arguments>&... arguments) {
    if constexpr (std::is_same_v<Work, fixed_work>) {
      static_assert(never<Work>, "Stridewise: CUDA cannot change an allocation or a free node; build another graph");
    } else {
      const relaxed_capture relaxed;
      graph_definition& definition = self().definition();
      graph_entry& entry = handle.entry_in(definition);
      definition.check_usable();
      auto copies = std::make_shared<std::tuple<Arguments...>>(arguments...);
      self().replace(*entry.work, detail::steps_for<Work>(definition, entry.scratch, *copies));
      entry.arguments = std::move(copies);
    }
  }

  /// Replaces the argument that `get` has at position `I`.
  template <size_t I, class Work, class... Arguments>
  void set_argument(const typed_node<Work, Arguments...>& handle,
                    const std::tuple_element_t<I, std::tuple<Arguments...>>& argument) {
    set_one<I>(handle, argument, std::index_sequence_for<Arguments...>{});
  }

  /// Writes the graph for Graphviz. `flags` are CUDA's `cudaGraphDebugDotFlags`.
  void write_dot(const std::string& path, unsigned flags = 0) const {
    const relaxed_capture relaxed;
    const graph_definition& definition = self().definition();
    definition.check_usable();
    check_cuda(cudaGraphDebugDotPrint(definition.graph(), path.c_str(), flags), ("writing " + path).c_str());
  }

 private:
  Self& self() { return static_cast<Self&>(*this); }
  const Self& self() const { return static_cast<const Self&>(*this); }

  template <class Work, class... Arguments>
  const std::tuple<Arguments...>& arguments_of(const typed_node<Work, Arguments...>& handle) const {
    return *static_cast<const std::tuple<Arguments...>*>(handle.entry_in(self().definition()).arguments.get());
  }

  // By way of references, since a lambda or a const member cannot be assigned to.
  template <size_t I, class Handle, class Argument, size_t... All>
  void set_one(const Handle& handle, const Argument& argument, std::index_sequence<All...>) {
    const auto& old = arguments_of(handle);
    set(handle, std::get<(All == I ? 1 : 0)>(std::tie(std::get<All>(old), argument))...);
  }
};

}  // namespace detail
}  // namespace stridewise
