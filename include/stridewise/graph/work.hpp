// Turns a copy or a memset into a step.
//
// Each kind of work that can be changed is a struct with two functions: `steps` checks the arguments and says what
// they come to, and `make_chain` adds the nodes for those steps.
#pragma once

#include <algorithm>
#include <cstring>
#include <tuple>

#include "../array/view.hpp"
#include "definition.hpp"

namespace stridewise::detail {

/// It takes the graph's own copies, so that whatever those keep alive is what the steps point to.
template <class Work, class... Arguments>
step_list steps_for(const graph_definition& definition, node_scratch& scratch, const std::tuple<Arguments...>& copies) {
  return std::apply([&](const auto&... each) { return Work::steps(definition, scratch, each...); }, copies);
}

struct single_step_work {
  template <class...>
  static std::unique_ptr<chain> make_chain(cudaGraph_t graph, const node_list& after, step_list steps) {
    return std::make_unique<chain>(graph, after, std::move(steps.front()));
  }
};

/// The size of an array that is one run of bytes, which is all that these nodes take.
inline size_t contiguous_bytes(const char* name, const void* data, const layout& place, size_t element_bytes) {
  if (place.size() == 0) fail(name, " has the shape ", place.shape(), ", but CUDA has no node for zero bytes");
  if (!data) fail(name, " is a null pointer");
  int64_t expected = 1;
  for (int axis = place.rank() - 1; axis >= 0; expected *= place.shape()[axis--]) {
    if (place.shape()[axis] == 1 || place.strides()[axis] == expected) continue;
    fail(name, " has the shape ", place.shape(), " and the strides ", place.strides(),
         "; expected C order without gaps, or else use add_elementwise");
  }
  return static_cast<size_t>(place.size()) * element_bytes;
}

/// CUDA can tell the direction from the addresses, except those that the graph allocates, which are not yet mapped.
inline cudaMemcpyKind copy_kind(const graph_definition& definition, const void* to, const void* from) {
  const auto is_on_host = [](const void* pointer) {
    const cudaMemoryType type = memory_at(pointer).type;
    return type == cudaMemoryTypeUnregistered || type == cudaMemoryTypeHost;
  };
  const bool allocates_to = definition.allocates(to);
  const bool allocates_from = definition.allocates(from);
  if (!allocates_to && !allocates_from) return cudaMemcpyDefault;
  if (!allocates_to && is_on_host(to)) return cudaMemcpyDeviceToHost;
  return !allocates_from && is_on_host(from) ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToDevice;
}

struct copy_work : single_step_work {
  template <class T>
  static step_list steps(const graph_definition& definition, node_scratch&, const view<T>& to,
                         const view<const T>& from) {
    if (to.shape() != from.shape())
      fail("the copy's destination has the shape ", to.shape(), ", but its source has ", from.shape());
    const size_t bytes = contiguous_bytes("the copy's destination", to.data(), layout_of(to), sizeof(T));
    contiguous_bytes("the copy's source", from.data(), layout_of(from), sizeof(T));
    const auto first = reinterpret_cast<uintptr_t>(to.data());
    const auto second = reinterpret_cast<uintptr_t>(from.data());
    if (first < second + bytes && second < first + bytes) fail("the copy's destination overlaps its source");
    return {copy_step{to.data(), from.data(), bytes, copy_kind(definition, to.data(), from.data())}};
  }
};

/// CUDA repeats a word of 1, 2 or 4 bytes. This finds the widest that spells out `value`.
inline memset_step make_memset(void* to, size_t bytes, const byte_string& value) {
  for (const unsigned width : {4U, 2U, 1U}) {
    if (value.size() % width != 0 || reinterpret_cast<uintptr_t>(to) % width != 0) continue;
    if (!std::equal(value.begin() + width, value.end(), value.begin())) continue;
    unsigned word = 0;
    std::memcpy(&word, value.data(), width);
    return {{to, bytes, word, width, bytes / width, 1}};
  }
  fail("the memset's value does not repeat every 1, 2 or 4 bytes, as CUDA needs; use add_elementwise");
}

struct memset_work : single_step_work {
  template <class T>
  static step_list steps(const graph_definition& definition, node_scratch&, const view<T>& to, const T& value) {
    const char* const name = "the memset's destination";
    const size_t bytes = contiguous_bytes(name, to.data(), layout_of(to), sizeof(T));
    definition.check_reachable(to.data(), name);
    return {make_memset(to.data(), bytes, detail::bytes_of(value))};
  }
};

/// An allocation or a free.
struct fixed_work {};

}  // namespace stridewise::detail
