// A row call as other calls, for rows that cannot stay on the chip. The rows' results wait in scratch between them.
#pragma once

#include "../kernel/call_facts.hpp"

namespace stridewise::detail {

template <class Rows>
using saved_row_of = saved_row<finished_t<typename Rows::reducer_type>>;

/// Reduces each row, and saves its results.
template <class Rows>
auto bind_row_reduction(const Rows& rows) {
  using Map = mapping<decltype(rows.terms.f), tuple<>, decltype(rows.terms.inputs)>;
  using Saved = mapping<pass_through, tuple<array_output<0, saved_row_of<Rows>>>, tuple<>, term_operands<Map>>;
  using Reducer = bound_output<bound_then<typename Rows::reducer_type, save_row>, Saved>;
  return bound_call<Map, Reducer, Rows::is_compact>{{rows.terms.f, rows.terms.inputs}, {{rows.reducer, {}}, {}}};
}

/// The row functor's map, whose last input is the saved row.
template <class Outputs, template <class, class> class Saved, class Rows>
auto resumed(const Rows& rows) {
  auto inputs = cstd::tuple_cat(rows.terms.inputs, tuple<Saved<saved_row_of<Rows>, saved_row_of<Rows>>>{});
  return mapping<resume_row<decltype(rows.terms.f.f)>, Outputs, decltype(inputs)>{{rows.terms.f.f}, inputs};
}

/// Maps each row's first element, for the per-row outputs.
template <class Rows>
auto bind_first_elements(const Rows& rows) {
  auto map = detail::resumed<typename Rows::row_outputs::output_types, array_input>(rows);
  return bound_call<decltype(map), no_reducer, true>{map, {}};
}

/// The same reducer with its operands `By` places later.
template <int By>
no_reducer renumbered(no_reducer) {
  return {};
}

template <int By, class Inner, class Outputs, class Inputs, int First>
auto renumbered(const bound_output<Inner, mapping<pass_through, Outputs, Inputs, First>>& reducer) {
  return bound_output<Inner, mapping<pass_through, Outputs, Inputs, First + By>>{reducer,
                                                                                 {{}, reducer.operands.inputs}};
}

template <int By, class First, class Second>
auto renumbered(const bound_pair<First, Second>& reducer) {
  auto first = detail::renumbered<By>(reducer.first);
  auto second = detail::renumbered<By>(reducer.second);
  return bound_pair<decltype(first), decltype(second)>{first, second};
}

/// Maps every element, for the other outputs.
template <class Rows>
auto bind_all_elements(const Rows& rows) {
  using Outputs = typename Rows::map_type::output_types;
  auto map = [&] {
    if constexpr (sizeof(saved_row_of<Rows>) > max_packed_saved_bytes)
      return detail::resumed<Outputs, uniform_input>(rows);
    else return detail::resumed<Outputs, array_input>(rows);
  }();
  auto columns = detail::renumbered<1 - Rows::row_outputs::output_count>(rows.columns);
  return bound_call<decltype(map), decltype(columns), Rows::is_compact>{map, columns};
}

}  // namespace stridewise::detail
