// How a fold's results change with one element, given its final state.
#pragma once

#include "chain_rule.hpp"
#include "fold_maker.hpp"

namespace stridewise::detail {

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class Reducer, class State, class T>
STRIDEWISE_FN auto partials_by_term(const Reducer& reducer, const State& state, const T& term, int64_t count) {
  if constexpr (compiles<derivative_t, Reducer, State, T, int64_t>) return reducer.derivative(state, term, count);
  else return reducer.derivative(state, term);
}

STRIDEWISE_DETAIL_END_USER_CALLS

template <class Results, class Rate, int... O>
STRIDEWISE_FN auto with_slopes(const Results& results, const batch<Rate, sizeof...(O)>& slopes, indices<O...>) {
  return cstd::make_tuple(detail::with_slope(get<O>(results), slopes[O])...);
}

// Each of these gives the fold's results as duals, whose slopes are what this element's `duals` add to them.

template <class Reducer, class T, class State, class... Duals>
STRIDEWISE_FN auto local_results(const leaf_fold<Reducer, T>& fold, const State& state, int64_t count,
                                 [[maybe_unused]] const tuple<Duals...>& duals) {
  auto results = fold.finish(state, count, tuple<>{});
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
            return batch<rate<Real>, n>{detail::slope_of<Real>(term) * static_cast<Real>(partials)...};
          },
          detail::as_tuple(detail::partials_by_term(fold.reducer, state, static_cast<T>(term.value), count)));
    }
  }
  return detail::with_slopes(results, slopes, make_indices<n>{});
}

// A fold derives from the one within it, so these find one another by argument-dependent lookup, and the
// outermost matches best.

template <class Inner, class F, class State, class Duals>
STRIDEWISE_FN auto local_results(const of_fold<Inner, F>& fold, const State& state, int64_t count, const Duals& duals) {
  return local_results(static_cast<const Inner&>(fold), state, count, detail::call_on_duals(fold.f, duals));
}

template <class Inner, class G, class State, class Duals>
STRIDEWISE_FN auto local_results(const then_fold<Inner, G>& fold, const State& state, int64_t count,
                                 const Duals& duals) {
  return detail::call_on_duals(fold.g, local_results(static_cast<const Inner&>(fold), state, count, duals));
}

template <class First, class Second, class State, class Duals>
STRIDEWISE_FN auto local_results(const pair_fold<First, Second>& fold, const State& state, int64_t count,
                                 const Duals& duals) {
  return cstd::tuple_cat(local_results(fold.first, state.first, count, duals),
                         local_results(fold.second, state.second, count, duals));
}

/// A reduction that is done, as a function of one element. The value does not change; the slopes do.
template <class Fold>
struct finished_fold {
  Fold fold;
  typename Fold::final_state state;
  int64_t count;

  STRIDEWISE_FN auto results() const { return fold.finish(state, count, tuple<>{}); }

  template <class... Args>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Args&... element) const {
    if constexpr ((is_dual<Args> || ...)) return local_results(fold, state, count, tuple<Args...>(element...));
    else return results();
  }
};

template <class Reducer, class... Args>
STRIDEWISE_FN auto differentiable_fold(const Reducer& reducer, type_tag<tuple<Args...>>) {
  return fold_maker<saved_accumulation<Args...>, tuple<Args...>>::make(reducer);
}

/// Takes up a reduction over `Arguments` where `sw::saving` left it.
template <class Arguments, class Reducer, class State>
STRIDEWISE_FN auto resume_fold(const Reducer& reducer, const saved_state<State>& saved, int64_t count) {
  auto fold = detail::differentiable_fold(reducer, type_tag<Arguments>{});
  constexpr bool matches = cstd::is_same_v<State, typename decltype(fold)::kept>;
  static_assert(matches, "Stridewise: the state was saved by another reducer, or in another precision");
  if constexpr (matches) return finished_fold<decltype(fold)>{fold, fold.restore(saved.state), count};
  else return finished_fold<decltype(fold)>{fold, fold.restore(fold.keep(fold.identity(), 0)), count};
}

}  // namespace stridewise::detail
