// After a `top_k`, the rest of a row functor is an ordinary one over the elements that are kept. So are its
// derivatives.
#pragma once

#include "../reducers/selection.hpp"
#include "../reducers/sums.hpp"
#include "chain_rule.hpp"

namespace stridewise::detail {

/// An element's key, from the first `N` arguments.
template <class F, int N>
struct key_from {
  F f;

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto keys = detail::call_on_duals(f, detail::part<0, N>(tuple<Args...>(arguments...)));
    static_assert(
        length_of<decltype(keys)> == 1 && cstd::is_arithmetic_v<plain_t<element_t<0, cstd::decay_t<decltype(keys)>>>>,
        "Stridewise: the term of sw::top_k is one real number; make it of several inputs with .of(f)");
    return get<0>(keys);
  }
};

template <int N, class F>
constexpr auto top_k_over_inputs(const F& f) {
  auto stage = get<0>(detail::stages_of(f));
  if constexpr (stage_count<F> > 1 || names_term<F>()) {
    const auto top = stage.of(row_term<F, 0>{f});
    return top_k_of<key_from<decltype(top.f), N>>{top.k, {top.f}};
  } else {
    return top_k_of<key_from<decltype(stage.f), N>>{stage.k, {stage.f}};
  }
}

/// `F` without its first stage. It takes `F`'s `N` inputs, and then the element's position.
template <class F, int N>
struct narrowed {
  static constexpr uint64_t per_row_inputs = per_row_inputs_of<F>;
  static constexpr bool has_stages = stage_count<F> > 1;  // else it has a sum of zeros, since a row functor needs one

  F f;
  decltype(detail::top_k_over_inputs<N>(cstd::declval<F>())) top;

  constexpr auto reducer() const {
    const auto later = [](const auto&, const auto&... each) { return stridewise::stages(each...); };
    if constexpr (has_stages) return cstd::apply(later, detail::stages_of(f));
    else return sum;
  }

  template <class... Args>
  STRIDEWISE_FN auto term([[maybe_unused]] const Args&... arguments) const {
    if constexpr (has_stages) return detail::call_with(row_term<const F&, 1>{f}, for_original(arguments...));
    else return real_t<tuple<Args...>>{};
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto all = for_original(arguments...);
    if constexpr ((is_dual<Args> || ...) || accepts<F, cstd::decay_t<decltype(all)>>) {
      return detail::call_on_duals(f, all);
    } else {
      static_assert(never<F>,
                    "Stridewise: after sw::top_k, a row functor's const operator() takes the key, the position, each "
                    "result of the later stages, then each input");
      return 0.0F;
    }
  }

 private:
  template <class... Args>
  STRIDEWISE_FN auto for_original(const Args&... arguments) const {
    constexpr int position = sizeof...(Args) - 1;
    const tuple<Args...> all(arguments...);
    const auto inputs = detail::part<position - N, position>(all);
    return cstd::tuple_cat(cstd::make_tuple(detail::call_with(top.f, inputs), get<position>(all)),
                           detail::part<0, has_stages ? position - N : 0>(all), inputs);
  }
};

// Each wrapper of a row functor has an overload of these two beside it.

template <class F, class Count>
constexpr narrowed<F, Count::value> narrow(const F& f, Count) {
  return {f, detail::top_k_over_inputs<Count::value>(f)};
}

template <class F>
constexpr F unwrapped(const F& f) {
  return f;
}

template <int N>
using input_count = cstd::integral_constant<int, N>;

/// The k of a functor that `keeps_top_k`.
template <class F>
constexpr int64_t top_k_count(const F& f) {
  return get<0>(detail::stages_of(unwrapped(f))).k;
}

template <class F, class Inputs>
using narrowed_t = decltype(narrow(cstd::declval<F>(), input_count<length_of<Inputs>>{}));

template <class Inputs>
using with_position_t = joined_t<Inputs, tuple<int64_t>>;

/// What `sw::saving` keeps for each of the k elements. Derivatives go by these positions, since another kernel might
/// round a key differently.
template <class State>
struct placed {
  uint32_t position;  // first, where the kernel reads it
  State of_row;
};

template <class T>
inline constexpr bool is_placed_state = false;
template <class State>
inline constexpr bool is_placed_state<saved_state<placed<State>>> = true;

/// An `sw::saving` of a narrowed functor, whose state gets the position.
template <class Saving>
struct placing : Saving {
  template <class... Args>
  STRIDEWISE_FN auto operator()(
      const Args&... arguments) const {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    const auto results = Saving::operator()(arguments...);
    constexpr int last = length_of<decltype(results)> - 1;
    const auto position = static_cast<uint32_t>(pick<sizeof...(Args) - 1>{}(arguments...));
    const auto& state = get<last>(results).state;
    using Placed = saved_state<placed<cstd::decay_t<decltype(state)>>>;
    return cstd::tuple_cat(detail::part<0, last>(results), tuple<Placed>(Placed{{position, state}}));
  }
};

/// A derivative of a narrowed functor, which takes such a state in place of the position and the row's state.
template <class Derivative>
struct unplacing {
  Derivative inner;

  constexpr auto reducer() const { return inner.reducer(); }

  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    return detail::call_with(row_term<const Derivative&, 1>{inner}, cstd::tuple_cat(apart(arguments)...));
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    return detail::call_with(inner, cstd::tuple_cat(apart(arguments)...));
  }

 private:
  template <class T>
  STRIDEWISE_FN static tuple<T> apart(const T& value) {
    return tuple<T>(value);
  }

  template <class State>
  STRIDEWISE_FN static tuple<int64_t, saved_state<State>> apart(const saved_state<placed<State>>& saved) {
    return {int64_t{saved.state.position}, saved_state<State>{saved.state.of_row}};
  }
};

}  // namespace stridewise::detail
