// The functors that a reduction or a row functor becomes: one that saves its state, and its derivatives.
// The derivatives take the `N` inputs, the saved state, then the gradients or tangents.
#pragma once

#include "../functor/row.hpp"
#include "../reducers/sums.hpp"
#include "derived.hpp"
#include "reducer_slopes.hpp"

namespace stridewise::detail {

/// The position of the saved state among some values, or their count if it is not there.
template <class... Ts>
STRIDEWISE_FN constexpr int find_state() {
  int position = 0;
  static_cast<void>(((is_instance<Ts, saved_state> || (++position, false)) || ...));
  return position;
}

/// `F`, with its row's state as one more result.
template <class F>
struct saving_row {
  static constexpr uint64_t per_row_inputs = per_row_inputs_of<F>;
  F f;
  saving_reducer<mapped<reducer_t<F>, row_term<F>>> reducer;

  template <class... Args, int S = find_state<Args...>()>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    const auto own = cstd::tuple_cat(detail::part<0, S>(all), detail::part<S + 1, sizeof...(Args)>(all));
    return cstd::tuple_cat(detail::as_tuple(detail::call_with(f, own)), detail::part<S, S + 1>(all));
  }
};

/// Sums each member of a batch, and gives the sums as a tuple.
struct sum_each : monoid<sum_each> {
  template <class Amounts>
  STRIDEWISE_FN Amounts identity() const {
    return {};
  }

  template <class Amounts>
  STRIDEWISE_FN Amounts merge(Amounts a, const Amounts& b) const {
    for (int k = 0; k < length_of<Amounts>; ++k) a[k] += b[k];
    return a;
  }

  template <class Amounts>
  STRIDEWISE_FN auto finish(const Amounts& sums) const {
    return cstd::apply([](const auto&... each) { return cstd::make_tuple(each...); }, sums);
  }
};

template <class Real, size_t N>
STRIDEWISE_FN cstd::array<Real, N> to_sum(const cstd::array<rate<Real>, N>& rates) {
  return cstd::apply([](const auto&... each) { return cstd::array<Real, N>{each.total()...}; }, rates);
}

template <class Real, class Sums>
STRIDEWISE_FN auto from_sums(const Sums& sums) {
  return cstd::apply([](const auto&... each) { return batch<rate<Real>, sizeof...(each)>{rate<Real>{each, true}...}; },
                     sums);
}

/// The arguments of a derivative, taken apart.
template <int N, class Reducer, class... Args>
struct element_of_row {
  using inputs_type = part_t<0, N, tuple<Args...>>;
  using Real = real_t<inputs_type>;

  const Reducer& reducer;
  int64_t count;
  tuple<Args...> all;

  STRIDEWISE_FN inputs_type inputs() const { return detail::part<0, N>(all); }
  STRIDEWISE_FN auto reduction() const { return detail::resume_reduction<inputs_type>(reducer, get<N>(all), count); }

  template <int End = sizeof...(Args)>
  STRIDEWISE_FN auto rates() const {
    return detail::given_rates<Real>(detail::part<N + 1, End>(all));
  }
};

/// A reducer's backward is a map, and its tangent the sum of a map.
template <class Mode, class Reducer, int N, class By>
struct derived_reduction {
  Reducer reducer;
  int64_t count;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const element_of_row<N, Reducer, Args...> e{reducer, count, {arguments...}};
    if constexpr (cstd::is_same_v<Mode, reverse_mode>)
      return detail::amounts_of(detail::pull_back(e.reduction(), e.inputs(), By{}, e.rates()));
    else return detail::to_sum(detail::push_forward(e.reduction(), e.inputs(), By{}, e.rates()));
  }
};

/// What both derivatives of a row functor hold. Each sums, over the row, a rate for each smooth result of `inner`.
template <class F, int N>
struct derived_row {
  using inner_type = mapped<reducer_t<F>, row_term<F>>;
  static constexpr sum_each reducer{};

  inner_type inner;
  int64_t count;

  STRIDEWISE_FN const F& f() const { return inner.f.f; }

  template <class... Args>
  STRIDEWISE_FN element_of_row<N, inner_type, Args...> element(const tuple<Args...>& all) const {
    return {inner, count, all};
  }
};

/// The reduction gives the gradients of the row's results, which the map hands on to each element.
/// If an output is `PerRow`, the last argument is the position in the row: only the first element made it.
template <class F, int N, class By, bool... PerRow>
struct row_backward : derived_row<F, N> {
  static constexpr bool needs_position = (PerRow || ...);
  using has_one_term = cstd::bool_constant<(PerRow && ...)>;

  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    const auto e = this->element(tuple<Args...>(arguments...));
    auto results = e.reduction().results();
    using by = smooth_indices<decltype(results)>;
    if constexpr (has_one_term::value) {
      if (!is_first(e)) return batch<typename decltype(e)::Real, by::size()>{};
    }
    return detail::to_sum(detail::pull_back(this->f(), cstd::tuple_cat(results, e.inputs()), by{}, gradients(e)));
  }

  template <class... Args, int K = find_state<Args...>() - N>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    const auto e = this->element(detail::part<K, sizeof...(Args)>(all));
    const auto results = e.reduction().results();
    auto total = detail::pull_back(this->f(), cstd::tuple_cat(results, e.inputs()),
                                   shifted<length_of<decltype(results)>>(By{}), gradients(e));
    const auto of_results = detail::from_sums<typename decltype(e)::Real>(detail::part<0, K>(all));
    const auto through_results = detail::pull_back(e.reduction(), e.inputs(), By{}, of_results);
    for (size_t i = 0; i < total.size(); ++i) total[i] = total[i] + through_results[i];
    return detail::amounts_of(total);
  }

 private:
  static constexpr int end = N + 1 + sizeof...(PerRow);

  template <class Element>
  STRIDEWISE_FN static bool is_first(const Element& e) {
    return get<end>(e.all) == 0;
  }

  template <class Element>
  STRIDEWISE_FN static auto gradients(const Element& e) {
    auto rates = e.template rates<end>();
    if constexpr (needs_position) {
      size_t o = 0;
      ((rates[o++].exists &= !PerRow || is_first(e)), ...);
    }
    return rates;
  }
};

/// The reduction gives the tangents of the row's results, which the map takes as those of more inputs.
template <class F, int N, class By>
struct row_tangent : derived_row<F, N> {
  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    const auto e = this->element(tuple<Args...>(arguments...));
    return detail::to_sum(detail::push_forward(e.reduction(), e.inputs(), By{}, e.rates()));
  }

  template <class... Args, int K = find_state<Args...>() - N>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const tuple<Args...> all(arguments...);
    const auto e = this->element(detail::part<K, sizeof...(Args)>(all));
    auto results = e.reduction().results();
    const auto by = joined(smooth_indices<decltype(results)>{}, shifted<length_of<decltype(results)>>(By{}));
    const auto tangents = cstd::tuple_cat(detail::part<0, K>(all), detail::part<K + N + 1, sizeof...(Args)>(all));
    return detail::amounts_of(detail::push_forward(this->f(), cstd::tuple_cat(results, e.inputs()), by,
                                                   detail::given_rates<typename decltype(e)::Real>(tangents)));
  }
};

}  // namespace stridewise::detail
