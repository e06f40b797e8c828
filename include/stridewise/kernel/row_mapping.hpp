// A row functor's two mappings, for one row.
#pragma once

#include "../functor/row.hpp"
#include "evaluate.hpp"

namespace stridewise::detail {

template <class Operand, class Memory, class Offsets>
STRIDEWISE_FN auto settled(const Operand& input, [[maybe_unused]] int k, [[maybe_unused]] const Memory& memory,
                           [[maybe_unused]] const Offsets& at) {
  if constexpr (is_instance<Operand, uniform_input>)
    return scalar_input<typename Operand::seen>{fetched<Operand, 1>(input, memory, k, at[k])[0]};
  else return input;
}

template <class F, class... Inputs, int First, class Memory, class Offsets, int... I>
STRIDEWISE_FN decltype(auto) terms_of_row(const mapping<F, tuple<>, tuple<Inputs...>, First>& terms,
                                          [[maybe_unused]] const Memory& memory, [[maybe_unused]] const Offsets& start,
                                          indices<I...>) {
  if constexpr ((is_instance<Inputs, uniform_input> || ...)) {
    auto operands = cstd::make_tuple(detail::settled(get<I>(terms.inputs), First + I, memory, start)...);
    return mapping<F, tuple<>, decltype(operands), First>{terms.f, operands};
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
template <class Operands, class Terms, class Results>
STRIDEWISE_FN auto mapping_given(const Terms& terms, const Results& results) {
  using Map = mapping<row_map<decltype(terms.f.f), Results>, typename Operands::output_types, decltype(terms.inputs)>;
  return Map{{terms.f.f, results}, terms.inputs};
}

}  // namespace stridewise::detail
