// sw::elementwise: a functor at every position of the operands' broadcast shape.
#pragma once

#include "bind/bind.hpp"
#include "driver/map.hpp"
#include "driver/reduce.hpp"
#include "driver/typed_lists.cuh"

namespace stridewise {
namespace detail {

template <class Where, class Call>
explanation run_bound_elementwise(const Where& where, const tuning& tune, const Call& call, call_operands& operands) {
  const typed_source<Where, Call> source(call);
  auto sink = detail::sink_for(where);
  if constexpr (facts_of<Call>.reducer.state_bytes == 0) drive_map(operands, source, sink, tune);
  else drive_reduce(operands, nullptr, source, sink, tune);
  return explanation_from(sink);
}

template <class Where, class Tuning, class F, class... Outputs, int... O, class... Inputs>
explanation map_lists(const Where& where, const Tuning& tune, const F& f, const tuple<const Outputs&...>& outputs,
                      indices<O...>, const Inputs&... inputs) {
  const auto any_outputs = stridewise::outputs(detail::any_member(get<O>(outputs))...);
  const auto bind_with = [&](const auto&... each) {
    return detail::bind_elementwise<Tuning::is_compact>(f, detail::each_output(any_outputs), each...);
  };
  [[maybe_unused]] const auto call = bind_with(detail::any_member(inputs)...);
  if constexpr (is_refused<decltype(call)>) {
    return {};
  } else {
    using Call = cstd::remove_const_t<decltype(call)>;
    const auto bind = [&]([[maybe_unused]] size_t i) { return bind_with(detail::member_of(inputs, i)...); };
    const auto describe = [&](size_t i, call_operands& operands) {
      detail::describe_call(operands, cstd::tie(get<O>(outputs)[i]...),
                            detail::member_of(detail::without_cast(inputs), i)...);
    };
    typed_members<Where, Call, decltype(bind), decltype(describe)> members(call, bind, describe);
    members.add_lists("output ", get<O>(outputs)...);
    members.add_lists("input ", inputs...);
    auto sink = detail::sink_for(where);
    drive_list_map(members, typed_source<Where, Call, call_form::lists>(call), sink, tune);
    return explanation_from(sink);
  }
}

template <class Outputs>
inline constexpr int lists_among = is_list<Outputs>;
template <class... Outputs>
inline constexpr int lists_among<output_list<Outputs...>> = (0 + ... + is_list<Outputs>);

template <class Where, class Tuning, class F, class Outputs, class... Inputs>
explanation run_elementwise(const Where& where, const Tuning& tune, const F& f, const Outputs& given,
                            const Inputs&... inputs) {
  const auto outputs = detail::each_output(given);
  constexpr int output_count = length_of<decltype(outputs)>;
  if constexpr (lists_among<Outputs> == 0 && !(is_list<Inputs> || ...)) {
    [[maybe_unused]] const auto call = detail::bind_elementwise<Tuning::is_compact>(f, outputs, inputs...);
    if constexpr (!is_refused<decltype(call)>) {
      call_operands operands;
      detail::describe_call(operands, outputs, inputs...);
      return detail::run_bound_elementwise(where, tune, call, operands);
    } else {
      return {};
    }
  } else if constexpr (lists_among<Outputs> == output_count) {
    return detail::map_lists(where, tune, f, outputs, make_indices<output_count>{}, inputs...);
  } else {
    static_assert(never<F>, "Stridewise: where one operand is an sw::list, every output must be one");
    return {};
  }
}

}  // namespace detail

/// Stores `f(inputs...)` at every position. `outputs` is a view, an `sw::reduced`, or `sw::outputs` of those.
template <class F, class Outputs, class... Inputs>
void elementwise(const context& where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
void elementwise(host_t where, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

template <class F, class Outputs, class... Inputs>
[[nodiscard]] explanation elementwise(const explain_t& where, const F& f, const Outputs& outputs,
                                      const Inputs&... inputs) {
  return detail::run_elementwise(where, detail::usual_tuning, f, outputs, inputs...);
}

}  // namespace stridewise
