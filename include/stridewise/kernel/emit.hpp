// The two ends of a fold: taking terms from a mapping, and writing results.
#pragma once

#include "../functor/fold.hpp"
#include "evaluate.hpp"
#include "params.hpp"

namespace stridewise::detail {

/// `f(0), f(1), ...` as a batch, whose element type needs no default constructor.
template <class F, int... J>
STRIDEWISE_FN auto tabulate(F f, indices<J...>) {
  return batch<decltype(f(0)), sizeof...(J)>{f(J)...};
}

template <int N, class F>
STRIDEWISE_FN auto tabulate(F f) {
  return detail::tabulate(f, make_indices<N>{});
}

/// A call that needs several passes gives each a null pointer for the outputs that it does not write.
template <class Ports, class Memory>
STRIDEWISE_FN bool writes(const Memory& memory) {
  return Ports::output_count > 0 && memory.data[Ports::first_output] != nullptr;
}

/// The terms of a row before its first aligned pack.
template <int N, class Map, int K>
STRIDEWISE_FN uint32_t head_of_row(ragged_rows ragged, const global_memory<K>& memory, const offsets<K>& row) {
  uint32_t address = 0;
  for (int k = 0; k < Map::end; ++k) {
    // A product, since the compiler would turn a choice into an index, and the offsets into local memory.
    address +=
        uint32_t{k == ragged.operand} * static_cast<uint32_t>(reinterpret_cast<uintptr_t>(memory.address(k, row[k])));
  }
  return (-address >> ragged.size_log2) % N;
}

/// Finishes the states of `N` neighbouring results, and stores them.
template <class Inner, class Ports, size_t N, int K>
STRIDEWISE_FN void emit(const output_fold<Inner, Ports>& fold, const cstd::array<typename Inner::state, N>& states,
                        int64_t count, const global_memory<K>& memory, const offsets<K>& at) {
  if (!detail::writes<Ports>(memory)) return;
  const auto extras = fetched_inputs<Ports, N>(fold.ports, memory, at).evaluate(fold.ports);
  detail::store<Ports>(memory, at,
                       detail::tabulate<N>([&](int j) { return fold.finish(states[j], count, extras[j]); }));
}

template <class First, class Second, class States, int K>
STRIDEWISE_FN void emit(const pair_fold<First, Second>& fold, const States& states, int64_t count,
                        const global_memory<K>& memory, const offsets<K>& at) {
  detail::emit(fold.first, detail::tabulate<length_of<States>>([&](int j) { return states[j].first; }), count, memory,
               at);
  detail::emit(fold.second, detail::tabulate<length_of<States>>([&](int j) { return states[j].second; }), count, memory,
               at);
}

template <class Fold, int K, class States>
STRIDEWISE_FN void emit(const destination<Fold, K>& to, uint64_t index, const States& states) {
  detail::emit(to.fold, states, to.term_count, to.memory, to.results.locate(index));
}

}  // namespace stridewise::detail
