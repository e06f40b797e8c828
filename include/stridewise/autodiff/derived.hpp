// sw::backward and sw::tangent, and what they do as elementwise functors.
#pragma once

#include "narrowed.hpp"

namespace stridewise {
namespace detail {

/// The inputs that derivatives are taken by: those that the user chose, or else every smooth one.
template <class Chosen, class Inputs>
using by_t = cstd::conditional_t<Chosen::size() == 0, smooth_indices<Inputs>, Chosen>;

template <class... Inputs, int... By>
STRIDEWISE_FN constexpr bool is_differentiable_by(type_tag<tuple<Inputs...>>, indices<By...>) {
  constexpr bool smooth[] = {is_smooth<Inputs>..., false};
  return !(is_complex<Inputs> || ...) && sizeof...(By) > 0 &&
         ((By >= 0 && By < int{sizeof...(Inputs)} && smooth[By]) && ...);
}

/// Says why they are not.
template <class... Inputs>
STRIDEWISE_FN constexpr void refuse_derivative(type_tag<tuple<Inputs...>>) {
  constexpr bool has_complex = (is_complex<Inputs> || ...);
  static_assert(!has_complex, "Stridewise: functions of complex numbers are not differentiated");
  static_assert(has_complex, "Stridewise: derivatives are taken by floating inputs, numbered from 0");
}

/// How many gradients or tangents follow these inputs, or -1 if `F` does not take them.
template <class Mode, class F, class Chosen, class Inputs>
STRIDEWISE_FN constexpr int rates_after() {
  if constexpr (cstd::is_same_v<Mode, forward_mode>) return by_t<Chosen, Inputs>::size();
  else if constexpr (accepts<F, Inputs>) return smooth_indices<tuple_result_t<F, Inputs>>::size();
  else return -1;
}

/// How many of the arguments are `F`'s own inputs, or 0 if no number fits.
template <class Mode, class F, class Chosen, class Arguments, int N = length_of<Arguments> - 1>
STRIDEWISE_FN constexpr int count_inputs() {
  if constexpr (N <= 0) return 0;
  else if constexpr (rates_after<Mode, F, Chosen, part_t<0, N, Arguments>>() == length_of<Arguments> - N) return N;
  else return count_inputs<Mode, F, Chosen, Arguments, N - 1>();
}

/// Whether a functor's results are the parts of one tensor, so that no gradient of theirs is left out alone.
template <class F, class = cstd::true_type>
inline constexpr bool has_one_gradient = false;
template <class F>
inline constexpr bool has_one_gradient<F, typename F::are_one> = true;

/// The derivative of a functor, a row functor or a reducer. The other verbs take it apart in gradients.cuh.
template <class Mode, class F, class Chosen>
struct derived {
  F f;

  template <class Other>
  constexpr derived<Mode, Other, Chosen> of_other(const Other& other) const {
    return {other};
  }

  template <class... Args, int N = count_inputs<Mode, F, Chosen, tuple<Args...>>(), class = cstd::enable_if_t<(N > 0)>,
            class = cstd::enable_if_t<accepts<F, part_t<0, N, tuple<Args...>>>>>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    using Inputs = part_t<0, N, tuple<Args...>>;
    using By = by_t<Chosen, Inputs>;
    const tuple<Args...> all(arguments...);
    if constexpr (detail::is_differentiable_by(type_tag<Inputs>{}, By{})) {
      constexpr bool are_one = cstd::is_same_v<Mode, reverse_mode> && has_one_gradient<F>;
      const auto rates = detail::given_rates<real_t<Inputs>, are_one>(detail::part<N, sizeof...(Args)>(all));
      if constexpr (cstd::is_same_v<Mode, reverse_mode>)
        return detail::amounts_of(detail::pull_back(f, detail::part<0, N>(all), By{}, rates));
      else return detail::amounts_of(detail::push_forward(f, detail::part<0, N>(all), By{}, rates));
    } else {
      detail::refuse_derivative(type_tag<Inputs>{});
      return 0.0F;
    }
  }
};

/// A functor or a row functor with only its results numbered `Of`, so that the others have no derivatives.
template <class F, class Of, class AreOne = cstd::false_type>
struct some_results {
  using are_one = AreOne;
  F f;

  template <class Own = F>
  constexpr reducer_t<Own> reducer() const {
    return detail::reducer_of(f);
  }

  template <class... Args, class = result_t<F, plain_t<Args>...>>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    return detail::select(detail::call_on_duals(f, tuple<Args...>(arguments...)), Of{});
  }
};

template <class F, class Of, class AreOne, class Count>
constexpr auto narrow(const some_results<F, Of, AreOne>& some, Count count) {
  return some_results<decltype(narrow(some.f, count)), Of, AreOne>{narrow(some.f, count)};
}

template <class F, class Of, class AreOne>
constexpr F unwrapped(const some_results<F, Of, AreOne>& some) {
  return some.f;
}

template <int... Of>
struct select_results {
  template <class... Ts>
  STRIDEWISE_FN auto operator()(const Ts&... results) const {
    return detail::select(tuple<Ts...>(results...), indices<Of...>{});
  }
};

template <int... Of, class F>
constexpr auto with_results(const F& f, indices<Of...> = {}) {
  if constexpr (is_reducer<F>) return f.then(select_results<Of...>{});
  else return some_results<F, indices<Of...>>{f};
}

template <int... Of, class F>
constexpr some_results<F, indices<Of...>, cstd::true_type> with_split_result(const F& f, indices<Of...> = {}) {
  return {f};
}

}  // namespace detail

/// Takes `f`'s inputs, then the gradient of each floating result. Gives the gradients of the inputs numbered
/// `By`, or of all the floating ones.
template <int... By, class F>
STRIDEWISE_FN constexpr detail::derived<detail::reverse_mode, F, detail::indices<By...>> backward(const F& f) {
  return {f};
}

/// Takes `f`'s inputs, then the tangents of those numbered `By`, or of all the floating ones. Gives the
/// tangent of each floating result.
template <int... By, class F>
STRIDEWISE_FN constexpr detail::derived<detail::forward_mode, F, detail::indices<By...>> tangent(const F& f) {
  return {f};
}

}  // namespace stridewise
