// sw::saving, and the types that the derivatives of a reducer or a row functor take and give.
#pragma once

#include "derived_rows.hpp"

namespace stridewise {
namespace detail {

/// A reducer, or a row functor's reduction as a reducer of the inputs themselves.
template <class F>
constexpr auto reducer_over_inputs(const F& f) {
  if constexpr (is_reducer<F>) return f;
  else return mapped<reducer_t<F>, row_term<F>>{{}, detail::reducer_of(f), {f}};
}

template <class F, class Arguments>
using bound_reducer_t =
    decltype(detail::bind_differentiable(detail::reducer_over_inputs(cstd::declval<F>()), type_tag<Arguments>{}));

template <class F, class Arguments>
using saved_state_of = saved_state<typename bound_reducer_t<F, Arguments>::kept>;

/// What the map of a functor or a row functor takes, or what a reducer gives, for inputs seen as `Arguments`.
template <class F, class Arguments>
auto map_arguments() {
  if constexpr (is_reducer<F> || compiles<reducer_t, F>) {
    using results = decltype(cstd::declval<finished_reduction<bound_reducer_t<F, Arguments>>>().results());
    using both = decltype(cstd::tuple_cat(cstd::declval<results>(), cstd::declval<Arguments>()));
    return type_tag<cstd::conditional_t<is_reducer<F>, results, both>>{};
  } else {
    return type_tag<Arguments>{};
  }
}

/// The tuple of the results of any of those, for inputs that are seen as `Inputs`.
template <class F, class Inputs>
constexpr auto op_results() {
  using arguments = typename decltype(detail::map_arguments<F, Inputs>())::type;
  if constexpr (is_reducer<F>) return type_tag<arguments>{};
  else return type_tag<tuple_result_t<F, arguments>>{};
}

/// Says what is wrong with a derivative that is given `Rates` gradients or tangents, if anything is.
template <class Mode, class F, class By, class Inputs, int Rates>
constexpr bool check_rates() {
  if constexpr (extra_count<decltype(detail::reducer_over_inputs(cstd::declval<F>()))> > 0) {
    static_assert(never<F>, "Stridewise: a .then with inputs of its own is not differentiated; use a row functor");
    return false;
  } else if constexpr (!detail::is_differentiable_by(type_tag<Inputs>{}, By{})) {
    detail::refuse_derivative(type_tag<Inputs>{});
    return false;
  } else {
    using Of = smooth_indices<typename decltype(detail::op_results<F, Inputs>())::type>;
    constexpr bool matches = Rates == (cstd::is_same_v<Mode, forward_mode> ? By::size() : Of::size());
    static_assert(matches,
                  "Stridewise: sw::backward takes a gradient for each floating result, and sw::tangent a tangent "
                  "for each input that it is taken by");
    return matches;
  }
}

}  // namespace detail

/// A reducer or a row functor with one more result: the state that its derivatives need.
template <class F>
constexpr auto saving(const F& f) {
  if constexpr (detail::is_reducer<F>) return detail::saving_reducer<F>{{}, f};
  else return detail::saving_row<F>{f, {{}, detail::reducer_over_inputs(f)}};
}

}  // namespace stridewise
