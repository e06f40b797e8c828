// sw::saving, and the types that the derivatives of a reducer or a row functor take and give.
#pragma once

#include "derived_rows.hpp"

namespace stridewise {
namespace detail {

template <class F>
constexpr auto reducer_over_inputs(const F& f) {
  if constexpr (is_reducer<F>) return f;
  else return detail::whole_reducer(f, detail::reducer_of(f));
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

template <class Mode, class F, class By, class Inputs>
constexpr int expected_rates() {
  using arguments = typename decltype(detail::map_arguments<F, Inputs>())::type;
  if constexpr (cstd::is_same_v<Mode, forward_mode>) return By::size();
  else if constexpr (is_reducer<F>) return smooth_indices<arguments>::size();
  else return smooth_indices<tuple_result_t<F, arguments>>::size();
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
    constexpr bool matches = Rates == detail::expected_rates<Mode, F, By, Inputs>();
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
