// How a bound reducer's results change with one element, given its final state.
#pragma once

#include "../reducers/binder.hpp"
#include "chain_rule.hpp"

namespace stridewise::detail {

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class Reducer, class State, class T>
STRIDEWISE_FN auto partials_by_term(const Reducer& reducer, const State& state, const T& term, int64_t count) {
  if constexpr (compiles<derivative_t, Reducer, State, T, int64_t>) return reducer.derivative(state, term, count);
  else return reducer.derivative(state, term);
}

STRIDEWISE_DETAIL_END_USER_CALLS

/// A built-in reducer may give a partial derivative as a `rate`, whose factors are applied in their order.
template <class Real, class Partial>
STRIDEWISE_FN rate<Real> chained(const rate<Real>& slope, const Partial& partial) {
  if constexpr (is_instance<Partial, rate>) return (slope * partial.amount).times_held(partial.held);
  else return slope * static_cast<Real>(partial);
}

template <class Results, class Rate, int... O>
STRIDEWISE_FN auto with_slopes(const Results& results, const batch<Rate, sizeof...(O)>& slopes, indices<O...>) {
  return cstd::make_tuple(detail::with_slope(get<O>(results), slopes[O])...);
}

// Each of these gives the reducer's results as duals, whose slopes are what this element's `duals` add to them.

template <class Reducer, class T, class State, class... Duals>
STRIDEWISE_FN auto local_results(const bound_leaf<Reducer, T>& bound, const State& state, int64_t count,
                                 [[maybe_unused]] const tuple<Duals...>& duals) {
  auto results = bound.finish(state, count, tuple<>{});
  constexpr int n = length_of<decltype(results)>;
  using Real = real_t<decltype(results)>;
  batch<rate<Real>, n> slopes{};
  if constexpr ((is_dual<Duals> || ...) && smooth_indices<decltype(results)>::size() > 0) {
    constexpr bool is_known = sizeof...(Duals) == 1 && (compiles<derivative_t, Reducer, State, T> ||
                                                        compiles<derivative_t, Reducer, State, T, int64_t>);
    static_assert(is_known, "Stridewise: to be differentiated, a reducer needs one input, and a member `derivative`");
    if constexpr (is_known) {
      const auto& term = get<0>(duals);
      slopes = cstd::apply(
          [&](const auto&... partials) {
            return batch<rate<Real>, n>{detail::chained(detail::slope_of<Real>(term), partials)...};
          },
          detail::as_tuple(detail::partials_by_term(bound.reducer, state, static_cast<T>(term.value), count)));
    }
  }
  return detail::with_slopes(results, slopes, make_indices<n>{});
}

// A bound reducer derives from the one within it, so these find one another by argument-dependent lookup, and the
// outermost matches best.

template <class Inner, class F, class State, class Duals>
STRIDEWISE_FN auto local_results(const bound_of<Inner, F>& bound, const State& state, int64_t count,
                                 const Duals& duals) {
  return local_results(static_cast<const Inner&>(bound), state, count, detail::call_on_duals(bound.f, duals));
}

template <class Inner, class G, class State, class Duals>
STRIDEWISE_FN auto local_results(const bound_then<Inner, G>& bound, const State& state, int64_t count,
                                 const Duals& duals) {
  return detail::call_on_duals(bound.g, local_results(static_cast<const Inner&>(bound), state, count, duals));
}

template <class First, class Second, class State, class Duals>
STRIDEWISE_FN auto local_results(const bound_pair<First, Second>& bound, const State& state, int64_t count,
                                 const Duals& duals) {
  return cstd::tuple_cat(local_results(bound.first, state.first, count, duals),
                         local_results(bound.second, state.second, count, duals));
}

/// A reduction that is done, as a function of one element. The value does not change; the slopes do.
template <class Bound>
struct finished_reduction {
  Bound bound;
  typename Bound::final_state state;
  int64_t count;

  STRIDEWISE_FN auto results() const { return bound.finish(state, count, tuple<>{}); }

  template <class... Args>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Args&... element) const {
    if constexpr ((is_dual<Args> || ...)) return local_results(bound, state, count, tuple<Args...>(element...));
    else return results();
  }
};

template <class Reducer, class... Args>
STRIDEWISE_FN auto bind_differentiable(const Reducer& reducer, type_tag<tuple<Args...>>) {
  return reducer_binder<saved_accumulation<Args...>, tuple<Args...>>::make(reducer);
}

/// Takes up a reduction over `Arguments` where `sw::saving` left it.
template <class Arguments, class Reducer, class State>
STRIDEWISE_FN auto resume_reduction(const Reducer& reducer, const saved_state<State>& saved, int64_t count) {
  auto bound = detail::bind_differentiable(reducer, type_tag<Arguments>{});
  constexpr bool matches = cstd::is_same_v<State, typename decltype(bound)::kept>;
  static_assert(matches, "Stridewise: the state was saved by another reducer, or in another precision");
  if constexpr (matches) return finished_reduction<decltype(bound)>{bound, bound.restore(saved.state), count};
  else return finished_reduction<decltype(bound)>{bound, bound.restore(bound.keep(bound.identity(), 0)), count};
}

}  // namespace stridewise::detail
