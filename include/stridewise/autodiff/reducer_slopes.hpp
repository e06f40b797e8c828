// How a bound reducer's results change with one element, given its final state.
#pragma once

#include "../reducers/binder.hpp"
#include "chain_rule.hpp"

namespace stridewise::detail {

struct term_place {
  int64_t count;
  int64_t position;      // 0 unless a slope needs it
  int first_result = 0;  // of this reducer, among those of all the leaves
};

template <class Reducer, class State, class T>
STRIDEWISE_FN constexpr bool check_derivative() {
  constexpr bool is_known = compiles<derivative_t, Reducer, State, T> ||
                            compiles<derivative_t, Reducer, State, T, int64_t> ||
                            derives_by_position<Reducer, State, T>;
  if constexpr (!is_known && compiles<derivative_t, Reducer, State, T, int64_t, int64_t>)
    static_assert(never<T>, "Stridewise: a reducer's derivative takes the position as an sw::term_position");
  else static_assert(is_known, "Stridewise: to be differentiated, a reducer needs a const member `derivative`");
  return is_known;
}

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class Reducer, class State, class T>
STRIDEWISE_FN auto partials_by_term(const Reducer& reducer, const State& state, const T& term, term_place at) {
  [[maybe_unused]] const term_position position{at.position};
  if constexpr (compiles<derivative_t, Reducer, State, T, int64_t>) return reducer.derivative(state, term, at.count);
  else if constexpr (compiles<derivative_t, Reducer, State, T, term_position>)
    return reducer.derivative(state, term, position);
  else if constexpr (compiles<derivative_t, Reducer, State, T, int64_t, term_position>)
    return reducer.derivative(state, term, at.count, position);
  else if constexpr (compiles<derivative_t, Reducer, State, T, term_position, int64_t>)
    return reducer.derivative(state, term, position, at.count);
  else return reducer.derivative(state, term);
}

STRIDEWISE_DETAIL_END_USER_CALLS

/// A built-in reducer may give a partial derivative as a `rate`, whose factors are applied in their order.
template <class Real, class Partial>
STRIDEWISE_FN rate<Real> chained(const rate<Real>& slope, const Partial& partial) {
  if constexpr (is_instance<Partial, rate>) return (slope * partial.amount).times_held(partial.held);
  else return slope * static_cast<Real>(partial);
}

/// The results as duals. By a term of several values the `partials` are laid out as a functor's are.
template <class Results, class Partials, class Duals, int... O>
STRIDEWISE_FN auto chain_results(const Results& results, const Partials& partials, const Duals& term,
                                 indices<O...> each) {
  using Real = real_t<Results>;
  if constexpr (length_of<Duals> > 1) {
    return detail::chain_each<Real>(results, partials, term, each);
  } else {
    const rate<Real> slope = detail::slope_of<Real>(get<0>(term));
    const auto all = detail::as_tuple(partials);
    return cstd::make_tuple(detail::with_slope(get<O>(results), detail::chained(slope, get<O>(all)))...);
  }
}

/// Each smooth value as a dual that is constant.
template <class... Ts>
STRIDEWISE_FN auto without_slopes(const tuple<Ts...>& values) {
  const auto lift = [](const auto&... each) {
    return cstd::make_tuple(detail::with_slope(each, rate<real_t<tuple<Ts...>>>{})...);
  };
  return cstd::apply(lift, values);
}

template <class... Duals>
STRIDEWISE_FN auto values_of(const tuple<Duals...>& duals) {
  return cstd::apply([](const auto&... each) { return cstd::make_tuple(detail::value_of(each)...); }, duals);
}

/// What happens at the leaves of a bound reducer for a first derivative.
struct first_order {
  template <class Reducer, class T, class State, class... Duals>
  STRIDEWISE_FN auto operator()(const bound_leaf<Reducer, T>& bound, const State& state, term_place at,
                                [[maybe_unused]] const tuple<Duals...>& duals) const {
    auto results = bound.finish(state, at.count, tuple<>{});
    constexpr make_indices<length_of<decltype(results)>> each;
    // NOLINTNEXTLINE(bugprone-branch-clone): the check asserts, so it runs only where slopes are needed
    if constexpr (!(is_dual<Duals> || ...) || smooth_indices<decltype(results)>::size() == 0) {
      return detail::without_slopes(results);
    } else if constexpr (!check_derivative<Reducer, State, T>()) {
      return detail::without_slopes(results);
    } else {
      const T term = cstd::make_from_tuple<T>(detail::values_of(duals));
      return detail::chain_results(results, detail::partials_by_term(bound.reducer, state, term, at), duals, each);
    }
  }
};

/// Gives a bound reducer's results as duals, whose slopes are what one element's `duals` add to them.
/// A bound reducer derives from the one within it, and the outermost matches best.
template <class Leaves, class Extras>
struct local_results {
  Leaves leaves;
  Extras extras;  // the inputs of every `.then`

  template <class Reducer, class T, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_leaf<Reducer, T>& bound, const State& state, term_place at,
                        const Duals& duals) const {
    return leaves(bound, state, at, duals);
  }

  template <class Inner, class F, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_of<Inner, F>& bound, const State& state, term_place at, const Duals& duals) const {
    return of(static_cast<const Inner&>(bound), state, at, detail::call_on_duals(bound.f, duals));
  }

  template <class Inner, class G, int... Extra, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_then<Inner, G, Extra...>& bound, const State& state, term_place at,
                        const Duals& duals) const {
    const auto results = of(static_cast<const Inner&>(bound), state, at, duals);
    return detail::call_on_duals(bound.g,
                                 cstd::tuple_cat(results, cstd::make_tuple(beside(results, get<Extra>(extras))...)));
  }

  template <class Inner, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_counted<Inner>& bound, const State& state, term_place at,
                        const Duals& duals) const {
    return cstd::tuple_cat(of(static_cast<const Inner&>(bound), state, at, duals), tuple<int64_t>(at.count));
  }

  template <int Value = 0, class Inner, int K, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_pooling<Inner, K>& bound, const State& state, term_place at,
                        const Duals& duals) const {
    auto own = of(static_cast<const Inner&>(bound), state, {at.count * K, at.position * K + Value, at.first_result},
                  detail::part<Value, Value + 1>(duals));
    if constexpr (Value + 1 == K) return own;
    else return add_slopes(own, of<Value + 1>(bound, state, at, duals), make_indices<length_of<decltype(own)>>{});
  }

  template <class First, class Second, class State, class Duals>
  STRIDEWISE_FN auto of(const bound_pair<First, Second>& bound, const State& state, term_place at,
                        const Duals& duals) const {
    const term_place later{at.count, at.position, at.first_result + First::leaf_results()};
    return cstd::tuple_cat(of(bound.first, state.first, at, duals), of(bound.second, state.second, later, duals));
  }

 private:
  /// As in `bound_then`, a function sees one precision.
  template <class... Results, class T>
  STRIDEWISE_FN static auto beside(const tuple<Results...>&, const T& extra) {
    if constexpr (is_dual<T>) return common_dual<T, precision_of<plain_t<Results>...>>(extra);
    else return extra;
  }

  template <class A, class B, int... O>
  STRIDEWISE_FN static auto add_slopes(const A& a, const B& b, indices<O...>) {
    const auto add = [](auto own, [[maybe_unused]] const auto& other) {
      if constexpr (is_dual<decltype(own)>) own.slope = own.slope + detail::slope_of<decltype(own.value)>(other);
      return own;
    };
    return cstd::make_tuple(add(get<O>(a), get<O>(b))...);
  }
};

/// A reduction that is done, as a function of one element and then of the `Extras` inputs of every `.then`.
/// The value does not change with the element; the slopes do.
template <class Bound, int Extras>
struct finished_reduction {
  Bound bound;
  typename Bound::final_state state;
  term_place at;

  STRIDEWISE_FN auto results() const { return bound.finish(state, at.count, tuple<>{}); }

  template <class Leaves, class... Args>
  STRIDEWISE_FN auto with(const Leaves& leaves, const tuple<Args...>& all) const {
    constexpr int own = sizeof...(Args) - Extras;
    const auto extras = detail::part<own, sizeof...(Args)>(all);
    return local_results<Leaves, decltype(extras)>{leaves, extras}.of(bound, state, at, detail::part<0, own>(all));
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    if constexpr ((is_dual<Args> || ...)) return with(first_order{}, all);
    else return bound.finish(state, at.count, detail::part<sizeof...(Args) - Extras, sizeof...(Args)>(all));
  }
};

template <class Reducer, class... Args>
STRIDEWISE_FN auto bind_differentiable(const Reducer& reducer, type_tag<tuple<Args...>>) {
  return reducer_binder<saved_accumulation<Args...>, tuple<Args...>>::make(reducer);
}

/// Takes up a reduction over `Arguments` where `sw::saving` left it.
template <class Arguments, class Reducer, class State>
STRIDEWISE_FN auto resume_reduction(const Reducer& reducer, const saved_state<State>& saved, term_place at) {
  auto bound = detail::bind_differentiable(reducer, type_tag<Arguments>{});
  using Done = finished_reduction<decltype(bound), extra_count<Reducer>>;
  constexpr bool matches = cstd::is_same_v<State, typename decltype(bound)::kept>;
  static_assert(matches, "Stridewise: the state was saved by another reducer, or in another precision");
  if constexpr (matches) return Done{bound, bound.restore(saved.state), at};
  else return Done{bound, bound.restore(bound.keep(bound.identity(), 0)), at};
}

}  // namespace stridewise::detail
