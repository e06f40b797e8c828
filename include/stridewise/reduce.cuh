// sw::reduce: a reducer over some axes of the inputs' broadcast shape.
#pragma once

#include "bind/bind.hpp"
#include "driver/typed_lists.cuh"
#include "driver/typed_pairs.cuh"

namespace stridewise {
namespace detail {

template <class Call, class Axes>
constexpr bool suits_axes() {
  constexpr bool suits = !is_segments<Axes> || !(facts_of<Call>.quantizes || facts_of<Call>.scatters);
  static_assert(suits, "Stridewise: along sw::segments no output is quantised or scattered; do that in another call");
  return suits;
}

template <class Where, class Call>
explanation run_bound_segments(const Where& where, const tuning& tune, const Call& call, const segment_axis& along,
                               call_operands& operands) {
  return detail::run_driver<Call>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
    if constexpr (suits_axes<Call, segment_axis>())
      drive_segments(own, along, typed_source<Where, Call, call_form::segments>(call), sink, tune);
  });
}

template <class Where, class Call, class Axes>
explanation run_bound_reduce(const Where& where, const tuning& tune, const Call& call, const Axes& given,
                             call_operands& operands) {
  if constexpr (facts_of<Call>.scans) {
    return detail::run_driver<Call>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
      constexpr call_form form = is_segments<Axes> ? call_form::segments : call_form::arrays;
      drive_scan(own, any_axes(given), typed_source<Where, Call, form>(call), sink, tune);
    });
  } else if constexpr (is_segments<Axes>) {
    return detail::run_bound_segments(where, tune, call, given, operands);
  } else {
    constexpr call_form form = cstd::is_same_v<Axes, all_axes_t> ? call_form::one_result : call_form::arrays;
    const any_axes along(given);
    return detail::run_driver<Call>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
      drive_reduce(own, &along, typed_source<Where, Call, form>(call), sink, tune);
    });
  }
}

template <class Where, class Tuning, class Reducer, class Axes, class Outputs, class... Inputs>
explanation run_reduce(const Where& where, const Tuning& tune, const Reducer& reducer, const Axes& along,
                       const Outputs& given, const Inputs&... inputs) {
  constexpr bool has_lists = (is_list<Inputs> || ...);
  [[maybe_unused]] const auto outputs = detail::each_output(given);
  if constexpr (!is_one_of<Axes, axes, all_axes_t, segment_axis>) {
    static_assert(never<Axes>,
                  "Stridewise: sw::reduce takes where to run, a reducer, then sw::axes, sw::all_axes or sw::segments");
    return {};
  } else if constexpr (keeps_top_k<Reducer>) {
    return run_rowwise(where, tune, reducer, along, given, inputs...);  // in rowwise.cuh
  } else if constexpr (has_lists && is_scan<Reducer>) {
    static_assert(never<Axes>, "Stridewise: a scan takes no lists");
    return {};
  } else if constexpr (has_lists && !cstd::is_same_v<Axes, all_axes_t>) {
    static_assert(never<Axes>, "Stridewise: lists are reduced over sw::all_axes");
    return {};
  } else if constexpr (has_pairs<Outputs> || (has_pairs<Inputs> || ...)) {
    const auto run = [&](const auto& tuned, const auto&... all) {
      return detail::run_reduce(where, tuned, reducer, along, all...);
    };
    return detail::run_with_pairs<!is_backward<Reducer>>(tune, where.batch_invariant, run, outputs, inputs...);
  } else if constexpr (need_resolving<Outputs, Inputs...>) {
    static_assert(!has_lists, "Stridewise: a call with lists takes no sw::quantized, sw::scattered or sw::segment_of");
    return detail::run_reduce(where, tune, reducer, along, resolver{}(given), resolver{}(inputs)...);
  } else if constexpr (is_instance<Reducer, derived>) {
    return run_derivative(cstd::false_type{}, where, tune, reducer, along, outputs, inputs...);  // in gradients.cuh
  } else if constexpr (has_lists) {
    const auto bind = [&](const auto&... each) { return detail::bind_reduce<Tuning::is_compact>(reducer, each...); };
    const auto describe = [&](call_operands& results, const auto& views) {
      detail::describe_results(results, 0, 0, reducer, views);
    };
    return detail::run_lists(where, tune, bind, describe, outputs, inputs...);
  } else {
    [[maybe_unused]] const auto call = detail::bind_reduce<Tuning::is_compact>(reducer, outputs, inputs...);
    if constexpr (is_refused<decltype(call)>) {
      return {};
    } else {
      call_operands operands;
      detail::describe_results(operands, 0, 0, reducer, outputs);
      detail::describe_each(operands, role::input, 0, whole_shape, inputs...);
      detail::prepare_if_indirect<Where, Inputs...>(operands);
      return detail::run_bound_reduce(where, tune, call, along, operands);
    }
  }
}

}  // namespace detail

/// Reduces over `along`, which is `sw::axes`, `sw::all_axes` or `sw::segments`. `outputs` is a view, or `sw::outputs`
/// with one for each result; each has the inputs' shape with those axes dropped or kept as 1.
template <class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(const context& where, const Reducer& reducer, const Axes& along, const Outputs& outputs,
            const Inputs&... inputs) {
  detail::run_reduce(where, detail::usual_tuning, reducer, along, outputs, inputs...);
}

template <class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(host_t where, const Reducer& reducer, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_reduce(where, detail::usual_tuning, reducer, along, outputs, inputs...);
}

template <class Reducer, class Axes, class Outputs, class... Inputs>
[[nodiscard]] explanation reduce(const explain_t& where, const Reducer& reducer, const Axes& along,
                                 const Outputs& outputs, const Inputs&... inputs) {
  return detail::run_reduce(where, detail::usual_tuning, reducer, along, outputs, inputs...);
}

}  // namespace stridewise
