// The two ends of a reducer: taking terms from a mapping, and writing results.
#pragma once

#include "bound_call.hpp"
#include "decode.hpp"
#include "gather.hpp"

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
template <class Operands, class Memory>
STRIDEWISE_FN bool writes(const Memory& memory) {
  return Operands::output_count > 0 && memory[Operands::first_output].data != nullptr;
}

/// The terms of a row before its first aligned pack.
template <int N, class Map, class Records, class Offsets>
STRIDEWISE_FN uint32_t head_of_row(ragged_rows ragged, const Records& memory, const Offsets& row) {
  uint32_t address = 0;
  for (int k = 0; k < Map::end; ++k) {
    // A product, since the compiler would turn a choice into an index, and the offsets into local memory.
    address +=
        uint32_t{k == ragged.operand} * static_cast<uint32_t>(reinterpret_cast<uintptr_t>(memory.address(k, row[k])));
  }
  return (-address >> ragged.size_log2) % N;
}

/// Finishes the states of `N` neighbouring results, and stores them.
template <class Inner, class Operands, size_t N, class Records, class Offsets>
STRIDEWISE_FN void emit(const bound_output<Inner, Operands>& reducer,
                        const cstd::array<typename Inner::state, N>& states, int64_t count, const Records& memory,
                        const Offsets& at) {
  if (!detail::writes<Operands>(memory)) return;
  const auto extras = detail::evaluate_at<N>(reducer.operands, memory, at);
  detail::store(reducer.operands, memory, at,
                detail::tabulate<N>([&](int j) { return reducer.finish(states[j], count, extras[j]); }));
}

template <class First, class Second, class States, class Records, class Offsets>
STRIDEWISE_FN void emit(const bound_pair<First, Second>& reducer, const States& states, int64_t count,
                        const Records& memory, const Offsets& at) {
  detail::emit(reducer.first, detail::tabulate<length_of<States>>([&](int j) { return states[j].first; }), count,
               memory, at);
  detail::emit(reducer.second, detail::tabulate<length_of<States>>([&](int j) { return states[j].second; }), count,
               memory, at);
}

template <class Reducer, class Records, class States>
STRIDEWISE_FN void emit(const Reducer& reducer, const destination& to, const Records& operands, uint64_t index,
                        const States& states) {
  detail::emit(reducer, states, to.term_count, operands, to.results.locate(operands, index));
}

}  // namespace stridewise::detail
