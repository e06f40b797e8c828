// A row functor's mappings, for one row: each stage's terms, and then its outputs.
#pragma once

#include "../functor/row.hpp"
#include "emit.hpp"

namespace stridewise::detail {

template <class Operand, class Memory, class Offsets>
STRIDEWISE_FN auto settled(const Operand& input, [[maybe_unused]] int k, [[maybe_unused]] const Memory& memory,
                           [[maybe_unused]] const Offsets& at) {
  if constexpr (is_instance<Operand, uniform_input>)
    return scalar_input<typename Operand::seen>{fetched<Operand, 1>(input, memory, k, at[k])[0]};
  else return input;
}

/// An input that the thread has read already: a pack, or a uniform input's value for each column.
template <class Seen, class Values>
struct held_input {
  using stored = void;
  using seen = Seen;
  Values values;
};

template <class Seen, class Values, int N>
struct fetched<held_input<Seen, Values>, N> : fetch_steps {
  Values values;

  template <class Memory, class Int>
  STRIDEWISE_FN fetched(const held_input<Seen, Values>& input, const Memory&, int, Int) : values(input.values) {}

  STRIDEWISE_FN Seen operator[](int j) const { return stridewise::convert<Seen>(values[j]); }
};

/// An input of `N` neighbouring rows that are not innermost. A uniform one is read now.
template <class Input, class Records, class Offsets, size_t N>
STRIDEWISE_FN auto of_columns(const Input& input, [[maybe_unused]] int k, [[maybe_unused]] const Records& operands,
                              [[maybe_unused]] const cstd::array<Offsets, N>& columns) {
  if constexpr (is_instance<Input, uniform_input>) {
    const auto values =
        detail::tabulate<N>([&](int j) { return detail::settled(input, k, operands, columns[j]).value; });
    return held_input<typename Input::seen, cstd::decay_t<decltype(values)>>{values};
  } else {
    return input;
  }
}

template <class F, class Outputs, class... Inputs, class Memory, class Offsets, int... I>
STRIDEWISE_FN auto inputs_of_row(const mapping<F, Outputs, tuple<Inputs...>>& map,
                                 [[maybe_unused]] const Memory& memory, [[maybe_unused]] const Offsets& start,
                                 indices<I...>) {
  return cstd::make_tuple(detail::settled(get<I>(map.inputs), length_of<Outputs> + I, memory, start)...);
}

/// The inputs of the row at `start`. The uniform ones are read now, and are scalars from then on.
template <class Map, class Memory, class Offsets>
STRIDEWISE_FN auto inputs_of_row(const Map& map, const Memory& memory, const Offsets& start) {
  return detail::inputs_of_row(map, memory, start, make_indices<Map::input_count>{});
}

/// Runs the stages of a row of `length` elements, and returns the mapping of its outputs.
/// `reduce(stage, reducer, terms)` gives the state of the whole row, where `terms` is a mapping.
template <int Stage = 0, class Rows, class Inputs, class Reduce, class Results = tuple<>>
STRIDEWISE_FN auto run_stages(const Rows& rows, const Inputs& inputs, int64_t length, const Reduce& reduce,
                              const Results& earlier = {}) {
  using Map = typename Rows::map_type;
  using F = const decltype(Map::f)&;
  if constexpr (Stage == Rows::reducer_type::count) {
    return mapping<given_results<F, Results>, typename Map::output_types, Inputs>{
        {rows.map.f, earlier}, inputs, rows.map.targets};
  } else {
    using Terms = mapping<given_results<row_term<F, Stage>, Results>, tuple<>, Inputs, Map::first_input>;
    const auto& reducer = get<Stage>(rows.stages.each);
    const auto state = reduce(cstd::integral_constant<int, Stage>{}, reducer, Terms{{{rows.map.f}, earlier}, inputs});
    return detail::run_stages<Stage + 1>(rows, inputs, length, reduce,
                                         cstd::tuple_cat(earlier, reducer.finish(state, length, tuple<>{})));
  }
}

}  // namespace stridewise::detail
