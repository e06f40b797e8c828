// A row functor's two mappings, for one row.
#pragma once

#include "../functor/row.hpp"
#include "evaluate.hpp"

namespace stridewise::detail {

template <class Port, class Memory, class Offsets>
STRIDEWISE_FN auto settled(const Port& port, [[maybe_unused]] int k, [[maybe_unused]] const Memory& memory,
                           [[maybe_unused]] const Offsets& at) {
  if constexpr (is_instance<Port, uniform_port>)
    return value_port<typename Port::seen>{fetched<Port, 1>(port, memory, k, at[k])[0]};
  else return port;
}

template <class F, class... Inputs, int First, class Memory, class Offsets, int... I>
STRIDEWISE_FN decltype(auto) terms_of_row(const mapping<F, tuple<>, tuple<Inputs...>, First>& terms,
                                          [[maybe_unused]] const Memory& memory, [[maybe_unused]] const Offsets& start,
                                          indices<I...>) {
  if constexpr ((is_instance<Inputs, uniform_port> || ...)) {
    auto ports = cstd::make_tuple(detail::settled(get<I>(terms.inputs), First + I, memory, start)...);
    return mapping<F, tuple<>, decltype(ports), First>{terms.f, ports};
  } else {
    return terms;
  }
}

/// The terms' mapping for the row at `start`. Its uniform inputs are read now, and are scalars from then on.
template <class Terms, class Memory, class Offsets>
STRIDEWISE_FN decltype(auto) terms_of_row(const Terms& terms, const Memory& memory, const Offsets& start) {
  return detail::terms_of_row(terms, memory, start, make_indices<Terms::input_count>{});
}

/// The mapping of a row whose `results` are known.
template <class Ports, class Terms, class Results>
STRIDEWISE_FN auto mapping_given(const Terms& terms, const Results& results) {
  using Map = mapping<row_map<decltype(terms.f.f), Results>, typename Ports::output_ports, decltype(terms.inputs)>;
  return Map{{terms.f.f, results}, terms.inputs};
}

}  // namespace stridewise::detail
