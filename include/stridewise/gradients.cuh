// Derivatives through the three verbs: sw::backward and sw::tangent of a functor, a reducer or a row
// functor, and sw::saving, with which the last two keep what those need.
#pragma once

#include "bind/derivatives.hpp"
#include "driver/rows.hpp"
#include "stridewise.cuh"

namespace stridewise {
namespace detail {

/// A bit for each number that is `First` or more.
template <int First, int... By>
constexpr uint64_t those_from(indices<By...>) {
  return bits_where<(By >= First)...>();
}

template <bool HasRows, class Where, class Tuning, class Mode, class F, class Chosen, class Axes, class Outputs,
          class... Args>
explanation run_derivative(cstd::bool_constant<HasRows>, const Where& where, const Tuning& tune,
                           const derived<Mode, F, Chosen>& d, const Axes& along, const Outputs& outputs,
                           const Args&... arguments) {
  constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
  const auto bind = [&](int64_t row_length) {
    return detail::bind_derivative<Tuning::is_compact, HasRows>(d, row_length, outputs, arguments...);
  };
  if constexpr (is_refused<decltype(bind(0))>) {
    return {};
  } else {
    call_operands operands;
    detail::describe_call(operands, outputs, arguments...);
    detail::prepare_if_indirect<Where, Outputs, Args...>(operands);
    const auto extras = detail::extras_of(d.f);
    cstd::apply(
        [&](const auto&... each) {
          detail::describe_each(operands, role::input, sizeof...(Args), whole_shape, each...);
        },
        extras);
    constexpr call_facts facts = facts_of<decltype(bind(0))>;
    const derivative_operands given{state_among<Args...>, extra_count<F>,
                                    detail::those_from<state_among<Args...>>(Chosen{}), is_backward, HasRows};
    const auto call = bind(given.line_up(operands, along, facts));
    if constexpr (HasRows) return detail::run_bound_rowwise(where, tune, call, along, operands);
    else if constexpr (facts.scans) return detail::run_bound_reduce(where, tune, call, along, operands);
    else if constexpr (is_segments<Axes>) return detail::run_bound_segments(where, tune, call, along, operands);
    else if constexpr (is_backward) return detail::run_bound_elementwise(where, tune, call, operands);
    else return detail::run_bound_reduce(where, tune, call, any_axes(along), operands);
  }
}

}  // namespace detail

/// The type of the state that `sw::saving` gives, for inputs with these element types. An index counts as `int64_t`.
template <class F, class... Elements>
using state_of = detail::saved_state_of<::cuda::std::remove_cv_t<F>, detail::seen_t<view<const Elements>...>>;

}  // namespace stridewise
