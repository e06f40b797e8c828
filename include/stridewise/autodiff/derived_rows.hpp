// The functors that are the derivatives of a reduction or of a row functor. They take the `N` inputs, the saved state,
// then the gradients or tangents. The term's position comes last, where something needs it.
#pragma once

#include "../reducers/sums.hpp"
#include "saving.hpp"

namespace stridewise::detail {

/// The position of the saved state among some values, or their count if it is not there.
template <class... Ts>
STRIDEWISE_FN constexpr int find_state() {
  int position = 0;
  static_cast<void>(((is_instance<Ts, saved_state> || (++position, false)) || ...));
  return position;
}

/// Sums each member of a batch.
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
};

struct spread_batch {
  template <class Amounts>
  STRIDEWISE_FN auto operator()(const Amounts& sums) const {
    return cstd::apply([](const auto&... each) { return cstd::make_tuple(each...); }, sums);
  }
};

/// An amount that is a dual takes two sums.
template <class Real, size_t N>
STRIDEWISE_FN auto to_sum(const cstd::array<rate<Real>, N>& rates) {
  const auto amounts = [](const auto&... each) {
    if constexpr (is_dual<Real>)
      return batch<plain_t<Real>, 2 * N>{each.total().value..., each.total().slope.total()...};
    else return batch<Real, N>{each.total()...};
  };
  return cstd::apply(amounts, rates);
}

template <class Real, class Sums>
STRIDEWISE_FN auto from_sums(const Sums& sums) {
  constexpr int n = length_of<Sums> / (is_dual<Real> ? 2 : 1);
  batch<rate<Real>, n> rates{};
  STRIDEWISE_DETAIL_UNROLL
  for (int k = 0; k != n; ++k) {
    if constexpr (is_dual<Real>) rates[k] = {Real(sums[k], {sums[n + k], true}), true};
    else rates[k] = {sums[k], true};
  }
  return rates;
}

/// The arguments of a derivative, taken apart. In a row functor's, each earlier stage's sums come first.
/// `Counters` of them come last: the position, and in a row that is narrowed perhaps the rank among those kept.
template <int N, int Counters, class... Args>
struct derivative_arguments {
  static constexpr int state = find_state<Args...>();
  static constexpr int stage = state - N;
  using inputs_type = part_t<stage, state, tuple<Args...>>;
  using Real = real_t<inputs_type>;

  tuple<Args...> all;

  STRIDEWISE_FN inputs_type inputs() const { return detail::part<stage, state>(all); }
  STRIDEWISE_FN const auto& saved() const { return get<state>(all); }

  /// Of those that follow the state.
  template <int First, int End = sizeof...(Args) - Counters - state - 1>
  STRIDEWISE_FN auto later() const {
    return detail::part<state + 1 + First, state + 1 + End>(all);
  }

  STRIDEWISE_FN int64_t position() const {
    if constexpr (Counters > 0) return get<sizeof...(Args) - Counters>(all);
    else return 0;
  }

  /// Whether it is the element at which the outputs for each row were worked out.
  STRIDEWISE_FN bool is_first() const {
    if constexpr (Counters > 0) return get<sizeof...(Args) - 1>(all) == 0;
    else return true;
  }
};

/// A reducer's backward is a map, and its tangent the sum of a map. The inputs of its `.then` follow the rates, and
/// `By` numbers them after the others. Only a row's first element counts for them.
template <class Mode, class Reducer, int N, class By, bool HasPosition>
struct derived_reduction {
  using takes_row_length = void;

  Reducer reducer;
  int64_t row_length;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    using Given = derivative_arguments<N, HasPosition, Args...>;
    const Given given{tuple<Args...>(arguments...)};
    constexpr int rate_count = sizeof...(Args) - HasPosition - N - 1 - extra_count<Reducer>;
    const auto done =
        detail::resume_reduction<typename Given::inputs_type>(reducer, given.saved(), {row_length, given.position()});
    const auto at = cstd::tuple_cat(given.inputs(), given.template later<rate_count>());
    const auto rates = detail::given_rates<typename Given::Real>(given.template later<0, rate_count>());
    if constexpr (cstd::is_same_v<Mode, reverse_mode>)
      return detail::amounts_of(once_for_extras(detail::pull_back(done, at, By{}, rates), given.position(), By{}));
    else return detail::to_sum(detail::push_forward(done, at, By{}, once_for_extras(rates, given.position(), By{})));
  }

 private:
  template <class Rates, int... I>
  STRIDEWISE_FN static Rates once_for_extras(Rates rates, int64_t position, indices<I...>) {
    size_t next = 0;
    ((I >= N && position != 0 ? void(rates[next] = {}) : void(), ++next), ...);
    return rates;
  }
};

/// An element's inputs, and the finished reductions of its row's first stages.
template <class Inputs, class... Reductions>
struct row_element {
  static constexpr int stages = sizeof...(Reductions);
  static constexpr int input_count = length_of<Inputs>;

  Inputs inputs;
  tuple<Reductions...> reductions;

  /// What that stage's term takes or, after the last, the map.
  template <int Stage = stages>
  STRIDEWISE_FN auto arguments() const {
    return arguments(make_indices<Stage>{});
  }

  template <class Next>
  STRIDEWISE_FN row_element<Inputs, Reductions..., Next> with(const Next& next) const {
    return {inputs, cstd::tuple_cat(reductions, tuple<Next>(next))};
  }

 private:
  template <int... S>
  STRIDEWISE_FN auto arguments(indices<S...>) const {
    return cstd::tuple_cat(get<S>(reductions).results()..., inputs);
  }
};

template <class Element, int Stage>
inline constexpr int results_before =
    length_of<decltype(cstd::declval<Element>().template arguments<Stage>())> - Element::input_count;

template <int Count, class... Stages>
struct summing_stages : summing_stages<Count - 1, sum_each, Stages...> {};
template <class... Stages>
struct summing_stages<0, Stages...> : type_tag<staged<Stages...>> {};

/// What every derivative of a row functor holds. Each of its own stages sums some rates over the row.
template <class F, int N, int Counters, int Order = 1>
struct derived_row {
  using takes_row_length = void;
  static constexpr int stages = stage_count<F>;

  F f;
  stages_over_inputs_t<F> reducers;
  int64_t row_length;

  constexpr typename summing_stages<Order * stages>::type reducer() const { return {}; }

  template <class... Args>
  STRIDEWISE_FN static derivative_arguments<N, Counters, Args...> take_apart(const Args&... arguments) {
    return {tuple<Args...>(arguments...)};
  }

  template <class Given>
  STRIDEWISE_FN auto element(const Given& given) const {
    return resume(given, row_element<typename Given::inputs_type>{given.inputs(), {}});
  }

  /// The gradients of the inputs numbered `By`, or with `First` > 0 of those results of the stages before that one.
  /// They come through the map, and through each later stage, whose own results' gradients are `sums`, the last first.
  template <int First, int Stage = stages, class Element, class By, class Gradients, class Sums>
  STRIDEWISE_FN auto pull_back_stages(const Element& e, By by, const Gradients& gradients, const Sums& sums) const {
    const auto at = e.template arguments<Stage>();
    const auto own_by = shifted<(First == 0 ? results_before<Element, Stage> : 0)>(by);
    auto total = [&] {
      using Real = real_t<decltype(e.inputs)>;
      if constexpr (Stage == stages) return detail::pull_back(f, at, own_by, gradients);
      else
        return detail::pull_back(get<Stage>(e.reductions), at, own_by,
                                 detail::from_sums<Real>(get<stages - 1 - Stage>(sums)));
    }();
    if constexpr (Stage > First) {
      const auto earlier = pull_back_stages<First, Stage - 1>(e, by, gradients, sums);
      for (size_t i = 0; i != total.size(); ++i) total[i] = {total[i].addend() + earlier[i].addend(), true};
    }
    return total;
  }

  /// One element's part of the gradients of the next stage's results, going backward.
  template <class Element, class Gradients, class Sums>
  STRIDEWISE_FN auto backward_term(const Element& e, const Gradients& gradients, const Sums& sums) const {
    constexpr int stage = stages - 1 - length_of<Sums>;
    using Own = smooth_indices<decltype(get<stage>(e.reductions).results())>;
    return detail::to_sum(
        pull_back_stages<stage + 1>(e, shifted<results_before<Element, stage>>(Own{}), gradients, sums));
  }

 private:
  template <class Given, class Element>
  STRIDEWISE_FN auto resume([[maybe_unused]] const Given& given, const Element& e) const {
    constexpr int stage = Element::stages;
    if constexpr (stage == stages) {
      return e;
    } else {
      const auto saved = detail::state_of_stage<stage, stages>(given.saved());
      return resume(given, e.with(detail::resume_reduction<decltype(e.arguments())>(get<stage>(reducers), saved,
                                                                                    {row_length, given.position()})));
    }
  }
};

/// The gradients of a map's outputs. One that is `PerRow` was made by the row's first element alone.
template <class Real, class F, bool... PerRow, class Amounts>
STRIDEWISE_FN auto output_gradients(const Amounts& amounts, bool is_first) {
  auto rates = detail::given_rates<Real, has_one_gradient<F>>(amounts);
  size_t o = 0;
  ((rates[o++].exists &= !PerRow || is_first), ...);
  return rates;
}

/// The stages run in reverse. Each gives the gradients of its results, which the map hands on to each element.
template <class F, int N, class By, int Counters, bool... PerRow>
struct row_backward : derived_row<F, N, Counters> {
  using has_one_term = cstd::bool_constant<(PerRow && ...)>;

  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    const auto own = [&] { return this->backward_term(this->element(given), gradients(given), sums(given)); };
    if constexpr (has_one_term::value && decltype(given)::stage == 0) {
      if (!given.is_first()) return decltype(own()){};
    }
    return own();
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    return detail::amounts_of(
        this->template pull_back_stages<0>(this->element(given), By{}, gradients(given), sums(given)));
  }

 private:
  template <class Given>
  STRIDEWISE_FN static auto sums(const Given& given) {
    return detail::part<0, Given::stage>(given.all);
  }

  template <class Given>
  STRIDEWISE_FN static auto gradients(const Given& given) {
    return detail::output_gradients<typename Given::Real, F, PerRow...>(given.template later<0>(), given.is_first());
  }
};

/// Each stage gives the tangents of its results, which what follows takes as those of more inputs.
template <class F, int N, class By, bool HasPosition>
struct row_tangent : derived_row<F, N, HasPosition> {
  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    const auto e = this->element(given);
    constexpr int stage = decltype(given)::stage;
    return detail::to_sum(push_through(get<stage>(e.reductions), e, given, make_indices<stage>{}));
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto given = this->take_apart(arguments...);
    return detail::amounts_of(push_through(this->f, this->element(given), given, make_indices<stage_count<F>>{}));
  }

 private:
  template <class G, class Element, class Given, int... S>
  STRIDEWISE_FN static auto push_through(const G& g, const Element& e, const Given& given, indices<S...>) {
    constexpr int results = results_before<Element, sizeof...(S)>;
    const auto at = e.template arguments<sizeof...(S)>();
    const auto by = joined(smooth_indices<part_t<0, results, decltype(at)>>{}, shifted<results>(By{}));
    const auto tangents = cstd::tuple_cat(spread_batch{}(get<S>(given.all))..., given.template later<0>());
    return detail::push_forward(g, at, by, detail::given_rates<typename Given::Real>(tangents));
  }
};

}  // namespace stridewise::detail
