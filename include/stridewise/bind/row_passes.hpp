// A row call as other calls, for rows that cannot stay on the chip. The rows' results wait in scratch between them.
#pragma once

#include "../kernel/call_facts.hpp"

namespace stridewise::detail {

template <class Rows, int Stage>
using stage_pass = bound_stage_pass<element_t<Stage, decltype(Rows::reducer_type::each)>>;

/// Beside other uniform inputs it is one too, since their kernels serve it.
template <bool IsPacked, class Map, class Saved>
using saved_input = cstd::conditional_t<IsPacked && (sizeof(Saved) > max_packed_saved_bytes || Map::has_uniform_inputs),
                                        uniform_input<Saved, Saved>, array_input<Saved, Saved>>;

/// A term or the map, whose last inputs are the results that the stages `S` saved.
template <class Outputs, bool IsPacked, class F, class Rows, int... S>
auto resumed(const F& f, const Rows& rows, indices<S...>) {
  if constexpr (sizeof...(S) == 0) {
    return mapping<F, Outputs, decltype(rows.map.inputs)>{f, rows.map.inputs};
  } else {
    auto inputs = cstd::tuple_cat(
        rows.map.inputs,
        tuple<saved_input<IsPacked, typename Rows::map_type, typename stage_pass<Rows, S>::saved>...>{});
    mapping<resume_row<F, sizeof...(S)>, Outputs, decltype(inputs)> map{{f}, inputs};
    if constexpr (decltype(map)::scatters) map.targets = rows.map.targets;
    return map;
  }
}

/// Reduces each row, and saves the stage's results.
template <int Stage, class Rows>
auto bind_stage_pass(const Rows& rows) {
  using Pass = stage_pass<Rows, Stage>;
  auto map =
      detail::resumed<tuple<>, true>(row_term<decltype(rows.map.f), Stage>{rows.map.f}, rows, make_indices<Stage>{});
  using Map = decltype(map);
  using Saved = mapping<pass_through, tuple<array_output<0, typename Pass::saved>>, tuple<>, term_operands<Map>>;
  return bound_call<Map, bound_output<Pass, Saved>, Rows::is_compact>{map, {{get<Stage>(rows.stages.each)}, {}}};
}

/// Maps each row's first element, for the per-row outputs.
template <class Rows>
auto bind_first_elements(const Rows& rows) {
  using Outputs = typename Rows::row_outputs::output_types;
  auto map = detail::resumed<Outputs, false>(rows.map.f, rows, make_indices<Rows::reducer_type::count>{});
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
  constexpr int stages = Rows::reducer_type::count;
  auto map = detail::resumed<Outputs, true>(rows.map.f, rows, make_indices<stages>{});
  auto columns = detail::renumbered<stages - Rows::row_outputs::output_count>(rows.columns);
  return bound_call<decltype(map), decltype(columns), Rows::is_compact>{map, columns};
}

template <class Rows, int Count>
auto bind_all_elements(const quantizing<Rows, Count>& rows) {
  const auto call = detail::bind_all_elements(static_cast<const Rows&>(rows));
  return quantizing<cstd::remove_const_t<decltype(call)>, Count>{call, rows.layouts};
}

}  // namespace stridewise::detail
