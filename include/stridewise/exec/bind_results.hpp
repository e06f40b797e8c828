// Binds reducers to their outputs, and a mapping to those: the part that every reducing verb shares.
#pragma once

#include "../plan/broadcast.hpp"
#include "bind.hpp"
#include "job.hpp"

namespace stridewise::detail {

/// A reducer with its views and the inputs of its `.then`: a group, in the planner's words.
template <class Reducer, class Views, class Extras = decltype(detail::extras_of(cstd::declval<Reducer>())),
          class = make_indices<length_of<Views>>>
struct result_binding;

template <class Reducer, class... Views, class... Extras, int... O>
struct result_binding<Reducer, tuple<Views...>, tuple<Extras...>, indices<O...>> {
  static constexpr int operand_count = sizeof...(Views) + sizeof...(Extras);

  Reducer reducer;
  const tuple<Views...>& views;
  int first_output;  // its number in messages
  tuple<Extras...> extras = detail::extras_of(reducer);

  static constexpr bool check() {
    return (check_output(type_tag<Views>{}) && ...) && (check_input(type_tag<Extras>{}) && ...);
  }

  /// The fold over `Arguments`, whose own operands start at number `First`.
  template <class LoadPrecision, class Arguments, int First>
  auto fold() const {
    using precision = precision_of<LoadPrecision, stored_t<Views>..., stored_t<Extras>...>;
    using output_ports = tuple<output_port<O, stored_t<Views>>...>;
    auto inner = fold_maker<accumulation<precision, (is_floating<stored_t<Views>> && ...)>, Arguments>::make(reducer);
    auto ports = cstd::apply(
        [](const auto&... each) {
          return detail::make_mapping<precision, output_ports, First>(pass_through{}, each...);
        },
        extras);
    using extra_values = typename decltype(ports)::arguments;
    static_assert(
        length_of<decltype(inner.finish(inner.identity(), 0, cstd::declval<extra_values>()))> == sizeof...(Views),
        "Stridewise: a reducer needs one output for each of its results");
    return output_fold<decltype(inner), decltype(ports)>{inner, ports};
  }

  /// Returns the operand after this group's.
  operand* describe(operand* next, int group) const {
    next = describe_operands(next, role::output, first_output, group, get<O>(views)...);
    return cstd::apply(
        [&](const auto&... each) { return detail::describe_operands(next, role::input, 0, group, each...); }, extras);
  }
};

template <class Reducer, class Views>
result_binding<Reducer, Views> bind_results(const Reducer& reducer, const Views& views, int first_output) {
  return {reducer, views, first_output};
}

/// One fold for all the groups. It notes in `groups` what the planner must know of each.
template <class Precision, class Arguments, int First, class Binding, class... Rest>
auto join_folds(output_group* groups, const Binding& binding, const Rest&... rest) {
  auto first = binding.template fold<Precision, Arguments, First>();
  groups->allows_empty = decltype(first)::allows_empty;
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    auto second = detail::join_folds<Precision, Arguments, First + Binding::operand_count>(groups + 1, rest...);
    return pair_fold<decltype(first), decltype(second)>{first, second};
  }
}

/// Checks a reducing call and hands its job to `run`. `describe(operands)` describes the mapping's
/// own operands, and `line_up(operands, shape, group)` gives the axes that a group reduces.
template <class Precision, class Tuning, class Map, class Describe, class LineUp, class Run, class... Bindings>
auto with_reduce_job(const Tuning& tune, const Map& map, Describe describe, LineUp line_up, Run run,
                     const Bindings&... bindings) {
  constexpr int count = (term_operands<Map> + ... + Bindings::operand_count);
  cstd::array<output_group, sizeof...(Bindings)> groups;
  const auto fold = detail::join_folds<Precision, results_t<Map>, term_operands<Map>>(groups.data(), bindings...);

  batch<operand, count> operands;
  describe(operands.data());
  operand* next = operands.data() + term_operands<Map>;
  int group = 0;
  ((next = bindings.describe(next, group++)), ...);

  const dims shape = broadcast(operands);
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i].reduced = line_up(operand_list(operands), shape, static_cast<int>(i));
  return run(reduce_job<Map, cstd::remove_const_t<decltype(fold)>, count, sizeof...(Bindings), Tuning>(
      map, fold, tune, operands, shape, groups));
}

}  // namespace stridewise::detail
