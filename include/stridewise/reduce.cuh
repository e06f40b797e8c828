// sw::reduce: a reducer over some axes of the inputs' broadcast shape.
#pragma once

#include "exec/bind_results.hpp"
#include "exec/list_executors.cuh"
#include "functor/exponential_reducers.hpp"
#include "functor/moments.hpp"
#include "functor/norm_reducers.hpp"
#include "functor/product.hpp"

namespace stridewise {
namespace detail {

template <class... Views>
const tuple<Views...>& views_of(const output_list<Views...>& list) {
  return list.items;
}

template <class View>
tuple<View> views_of(const View& view) {
  return tuple<View>(view);
}

template <class Reducer, class Axes, class Views, class... Inputs>
constexpr bool check_reduce() {
  constexpr bool has_axes = is_one_of<Axes, axes, all_axes_t>;
  if constexpr (!is_reducer<Reducer> || !has_axes || length_of<Views> == 0 || sizeof...(Inputs) == 0) {
    static_assert(never<Reducer>,
                  "Stridewise: sw::reduce takes where to run, a reducer, sw::axes or sw::all_axes, the outputs, and "
                  "one input or more");
    return false;
  } else if constexpr ((is_list<Inputs> || ...) && !cstd::is_same_v<Axes, all_axes_t>) {
    static_assert(never<Reducer>, "Stridewise: lists are reduced over sw::all_axes");
    return false;
  } else {
    return result_binding<Reducer, Views>::check() && (check_input(type_tag<member_t<Inputs>>{}) && ...);
  }
}

template <class Where, class Tuning, class Reducer, class Axes, class Outputs, class... Inputs>
auto reduce_checked(const Where& where, const Tuning& tune, const Reducer& reducer, const Axes& along,
                    const Outputs& outputs, const Inputs&... inputs) {
  const auto& views = detail::views_of(outputs);
  if constexpr (!check_reduce<Reducer, Axes, cstd::decay_t<decltype(views)>, Inputs...>()) {
    return explanation{};
  } else if constexpr ((is_list<Inputs> || ...)) {
    return detail::reduce_lists(where, tune, detail::bind_results(reducer, views, 0), inputs...);
  } else {
    using precision = call_precision<cstd::decay_t<decltype(views)>, Inputs...>;
    const auto describe = [&](operand* next) { describe_operands(next, role::input, 0, whole_shape, inputs...); };
    const auto line_up = [&](operand_list operands, const dims& shape, int /*group*/) {
      const axis_set reduced = resolve_axes(along, shape, operands[sizeof...(Inputs) + counter_count]);
      line_up_results(operands, shape, reduced);
      return reduced;
    };
    const auto run = [&](const auto& job) { return detail::execute(where, job); };
    return detail::with_reduce_job<precision>(tune, detail::make_mapping<precision, tuple<>>(pass_through{}, inputs...),
                                              describe, line_up, run, detail::bind_results(reducer, views, 0));
  }
}

template <class Where, class Tuning, class Reducer, class Axes, class Outputs, class... Inputs>
auto run_reduce(const Where& where, const Tuning& tune, const Reducer& reducer, const Axes& along,
                const Outputs& outputs, const Inputs&... inputs) {
  if constexpr (is_instance<Reducer, derived>)
    return reduce_derived(where, tune, reducer, along, outputs, inputs...);  // in gradients.cuh
  else return detail::reduce_checked(where, tune, reducer, along, outputs, inputs...);
}

}  // namespace detail

/// Reduces over `along`, which is `sw::axes` or `sw::all_axes`. `outputs` is a view, or `sw::outputs`
/// with one for each result; each has the inputs' shape with those axes dropped or kept as 1.
template <class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(const context& where, const Reducer& reducer, const Axes& along, const Outputs& outputs,
            const Inputs&... inputs) {
  detail::run_reduce(where, detail::tuning{}, reducer, along, outputs, inputs...);
}

template <class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(host_t where, const Reducer& reducer, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_reduce(where, detail::tuning{}, reducer, along, outputs, inputs...);
}

template <class Reducer, class Axes, class Outputs, class... Inputs>
[[nodiscard]] explanation reduce(explain_t where, const Reducer& reducer, const Axes& along, const Outputs& outputs,
                                 const Inputs&... inputs) {
  return detail::run_reduce(where, detail::tuning{}, reducer, along, outputs, inputs...);
}

}  // namespace stridewise
