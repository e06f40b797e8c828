// sw::elementwise: a functor at every position of the operands' broadcast shape.
#pragma once

#include "exec/bind_results.hpp"
#include "exec/list_executors.cuh"

namespace stridewise {
namespace detail {

template <class Output>
inline constexpr bool is_reduced = is_instance<Output, reduced_output>;

/// A tuple of the binding of output `I` if it is reduced, else an empty one.
template <int I, class Output>
auto bind_if_reduced([[maybe_unused]] const Output& output) {
  if constexpr (is_reduced<Output>)
    return cstd::make_tuple(detail::bind_results(output.reducer.of(pick<I>{}), output.views, I));
  else return tuple<>{};
}

template <class Reducer, class... Views>
constexpr bool check_output(type_tag<reduced_output<Reducer, Views...>>) {
  return result_binding<Reducer, tuple<Views...>>::check();
}

template <class Where, class Tuning, class F, class... Outputs, int... O, class... Inputs>
auto map_into(const Where& where, const Tuning& tune, const F& f, indices<O...>,
              const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  using precision = call_precision<tuple<Outputs...>, Inputs...>;
  using stored_ports = decltype(cstd::tuple_cat(
      cstd::conditional_t<is_reduced<Outputs>, tuple<>, tuple<output_port<O, stored_t<Outputs>>>>{}...));
  auto map = detail::make_mapping<precision, stored_ports>(f, inputs...);
  using Map = decltype(map);
  const auto describe = [&](operand* next) {
    ((is_reduced<Outputs> ? void() : describe_operand(*next++, get<O>(outputs), role::output, O)), ...);
    detail::describe_operands(next, role::input, 0, whole_shape, inputs...);
  };

  constexpr bool is_for_device_alone = !cstd::is_same_v<Where, host_t> && !(is_reduced<Outputs> || ...);
  if constexpr (!check_functor<Map, sizeof...(Outputs), is_for_device_alone>()) {
    return explanation{};
  } else if constexpr ((is_reduced<Outputs> || ...)) {
    const auto run = [&](const auto& job) { return detail::execute(where, job); };
    return cstd::apply(
        [&](const auto&... bindings) {
          return detail::with_reduce_job<precision>(tune, map, describe, line_up_reduced, run, bindings...);
        },
        cstd::tuple_cat(detail::bind_if_reduced<O>(get<O>(outputs))...));
  } else {
    batch<operand, Map::end> operands;
    describe(operands.data());
    const dims shape = broadcast(operands);
    check_memory(operands, shape.size());
    return detail::execute(where, map_job<Map, Tuning>{map, tune, simplify(operands, shape)});
  }
}

template <class... Outputs>
tuple<const Outputs&...> each_output(const output_list<Outputs...>& list) {
  return list.items;
}

template <class Output>
tuple<const Output&> each_output(const Output& output) {
  return cstd::tie(output);
}

template <class... Outputs>
constexpr bool check_outputs() {
  static_assert(sizeof...(Outputs) > 0, "Stridewise: a call needs an output");
  return sizeof...(Outputs) > 0 && (check_output(type_tag<Outputs>{}) && ...);
}

template <class Where, class Tuning, class F, class... Outputs, class... Inputs>
auto map_checked(const Where& where, const Tuning& tune, const F& f, const tuple<const Outputs&...>& outputs,
                 const Inputs&... inputs) {
  constexpr bool has_lists = (is_list<Outputs> || ...) || (is_list<Inputs> || ...);
  if constexpr (!check_outputs<member_t<Outputs>...>() || !(check_input(type_tag<member_t<Inputs>>{}) && ...)) {
    return explanation{};
  } else if constexpr (!has_lists) {
    return detail::map_into(where, tune, f, make_indices<sizeof...(Outputs)>{}, outputs, inputs...);
  } else if constexpr ((is_list<Outputs> && ...)) {
    return detail::map_lists(where, tune, f, make_indices<sizeof...(Outputs)>{}, outputs, inputs...);
  } else {
    static_assert(never<F>, "Stridewise: where one operand is an sw::list, every output must be one");
    return explanation{};
  }
}

template <class Where, class Tuning, class F, class Outputs, class... Inputs>
auto run_elementwise(const Where& where, const Tuning& tune, const F& f, const Outputs& outputs,
                     const Inputs&... inputs) {
  return detail::map_checked(where, tune, f, detail::each_output(outputs), inputs...);
}

}  // namespace detail

/// Stores `f(inputs...)` at every position. `outputs` is a view, an `sw::reduced`, or `sw::outputs` of those.
template <class F, class Outputs, class... Inputs>
void elementwise(const context& where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::tuning{}, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
void elementwise(host_t where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::tuning{}, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
[[nodiscard]] explanation elementwise(explain_t where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  return detail::run_elementwise(where, detail::tuning{}, f, outputs, inputs...);
}

}  // namespace stridewise
