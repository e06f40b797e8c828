// The second derivative of a row functor: its backward pass, on duals that move along the inputs' tangents.
// A saved state has no tangent, so a leaf's partials are worked out again from its results, which have.
#pragma once

#include "derived_rows.hpp"

namespace stridewise::detail {

template <class Reducer, class... Args>
using from_results_t =
    decltype(cstd::declval<const Reducer&>().derivative_from_results(cstd::declval<const Args&>()...));

/// Notes what one element adds to the tangents of the leaves' results.
template <class Real>
struct collect_tangents {
  Real* tangents;

  template <class Leaf, class State, class Duals>
  STRIDEWISE_FN auto operator()(const Leaf& bound, const State& state, term_place at, const Duals& duals) const {
    const auto results = first_order{}(bound, state, at, duals);
    Real* next = tangents + at.first_result;
    cstd::apply([&](const auto&... each) { ((*next++ += detail::slope_of<Real>(each).total()), ...); }, results);
    return results;
  }
};

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

/// Given those tangents, it takes duals of duals.
template <class Real>
struct second_order {
  const Real* tangents;

  template <class Reducer, class T, class State, class... Duals>
  STRIDEWISE_FN auto operator()(const bound_leaf<Reducer, T>& bound, const State& state, term_place at,
                                const tuple<Duals...>& duals) const {
    return moving(bound, state, at, duals, make_indices<bound_leaf<Reducer, T>::leaf_results()>{});
  }

 private:
  template <class Reducer, class T, class State, class... Duals, int... O>
  STRIDEWISE_FN auto moving(const bound_leaf<Reducer, T>& bound, const State& state, term_place at,
                            const tuple<Duals...>& duals, indices<O...> each) const {
    const auto fixed = bound.finish(state, at.count, tuple<>{});
    const auto results =
        cstd::make_tuple(detail::with_slope(get<O>(fixed), rate<Real>{tangents[at.first_result + O], true})...);
    using Results = cstd::remove_const_t<decltype(results)>;
    using Values = decltype(detail::values_of(duals));
    using Term = cstd::conditional_t<sizeof...(Duals) == 1, element_t<0, Values>, Values>;
    if constexpr (!(is_dual<Duals> || ...) || smooth_indices<Results>::size() == 0) {
      return detail::without_slopes(results);
    } else if constexpr (!compiles<from_results_t, Reducer, State, Term, int64_t, element_t<O, Results>...>) {
      static_assert(never<T>, "Stridewise: for second derivatives, a reducer needs a member `derivative_from_results`");
      return detail::without_slopes(results);
    } else {
      const Term term = cstd::make_from_tuple<Term>(detail::values_of(duals));
      const auto partials = bound.reducer.derivative_from_results(state, term, at.count, get<O>(results)...);
      return detail::chain_results(results, partials, duals, each);
    }
  }
};

STRIDEWISE_DETAIL_END_USER_CALLS

/// A `finished_reduction` whose arguments are the duals `here`, and whose results move with them.
template <class Done, class Tangents, class Arguments>
struct moving_reduction {
  Done done;
  Tangents tangents;
  Arguments here;

  STRIDEWISE_FN auto results() const {
    const auto lower = [](const auto&... each) { return cstd::make_tuple(lowered(each)...); };
    return cstd::apply(lower, local(detail::without_slopes(here)));
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Args&... arguments) const {
    if constexpr (cstd::is_same_v<tuple<Args...>, Arguments>) return results();
    else return local(tuple<Args...>(arguments...));
  }

 private:
  template <class Duals>
  STRIDEWISE_FN auto local(const Duals& duals) const {
    return done.with(second_order<typename Tangents::value_type>{tangents.data()}, duals);
  }

  /// A `.then` may give a constant that is no dual.
  template <class T>
  STRIDEWISE_FN static auto lowered(const T& x) {
    if constexpr (is_dual<T>) return x.value;
    else return detail::with_slope(x, rate<float>{});
  }
};

/// It takes the tangents of the inputs numbered `Along`, then the outputs' gradients. Its first stages are the
/// functor's own, and give the tangents of their leaves. The others are those of the backward pass.
template <class F, int N, class By, class Along, bool HasPosition, bool... PerRow>
struct row_double_backward : derived_row<F, N, HasPosition, 2> {
  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    constexpr int stage = decltype(given)::stage;
    if constexpr (stage < stages) {
      const auto done = get<stage>(this->element(given).reductions);
      using Real = typename decltype(given)::Real;
      batch<Real, decltype(done.bound)::leaf_results()> tangents{};
      done.with(collect_tangents<Real>{tangents.data()}, moving<stage>(given).arguments());
      return tangents;
    } else {
      return this->backward_term(moving<stages>(given), gradients(given), detail::part<stages, stage>(given.all));
    }
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    const auto total = this->template pull_back_stages<0>(moving<stages>(given), By{}, gradients(given),
                                                          detail::part<stages, 2 * stages>(given.all));
    return cstd::apply([](const auto&... each) { return cstd::make_tuple(each.total().slope.total()...); }, total);
  }

 private:
  static constexpr int stages = stage_count<F>;

  /// The element, with so many stages, as duals.
  template <int Stages, class Given>
  STRIDEWISE_FN auto moving(const Given& given) const {
    if constexpr (Stages == 0) {
      const auto tangents = detail::given_rates<typename Given::Real>(given.template later<0, Along::size()>());
      const auto inputs = detail::as_duals(given.inputs(), make_indices<N>{}, Along{}, tangents);
      return row_element<cstd::remove_const_t<decltype(inputs)>>{inputs, {}};
    } else {
      const auto earlier = moving<Stages - 1>(given);
      auto done = get<Stages - 1>(this->element(given).reductions);
      auto tangents = get<Stages - 1>(given.all);
      auto here = earlier.arguments();
      return earlier.with(moving_reduction<decltype(done), decltype(tangents), decltype(here)>{done, tangents, here});
    }
  }

  template <class Given>
  STRIDEWISE_FN static auto gradients(const Given& given) {
    return detail::output_gradients<dual<typename Given::Real>, F, PerRow...>(given.template later<Along::size()>(),
                                                                              given.is_first());
  }
};

}  // namespace stridewise::detail
