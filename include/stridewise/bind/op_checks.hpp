// Says what keeps a functor from being an operator, whether nvcc or NVRTC compiles it.
#pragma once

#include "derivatives.hpp"

namespace stridewise::detail {

/// A member's own type, or the `value_type` of one that wraps a number to check it.
template <class T, class = void>
struct number_in : type_tag<T> {};
template <class T>
struct number_in<T, cstd::enable_if_t<cstd::is_convertible_v<T, typename T::value_type>>>
    : type_tag<typename T::value_type> {};

template <class F, class... Args>
using mutable_result_t = decltype(cstd::declval<F&>()(cstd::declval<const Args&>()...));

template <class F, class... Args>
constexpr bool check_op_map(type_tag<tuple<Args...>>) {
  if constexpr (is_reducer<F> || accepts<F, tuple<Args...>>) {
    return true;
  } else if constexpr (compiles<mutable_result_t, F, Args...>) {
    static_assert(never<F>, "Stridewise: a functor's operator() must be const");
    return false;
  } else {
    static_assert(never<F>,
                  "Stridewise: an operator names a tensor, a scalar or an index for each input of its functor");
    return false;
  }
}

template <class... Extras>
constexpr bool has_view(type_tag<tuple<Extras...>>) {
  return (is_view<Extras> || ...);
}

/// For inputs that are seen as `Inputs`.
template <class F, class... Inputs>
constexpr bool check_op_functor(type_tag<tuple<Inputs...>>) {
  if constexpr (detail::has_view(type_tag<decltype(detail::extras_of(cstd::declval<F>()))>{})) {
    static_assert(never<F>, "Stridewise: an operator's .then takes no views; use a row functor");
    return false;
  } else if constexpr (keeps_top_k<F>) {
    return detail::check_op_functor<narrowed_t<F, tuple<Inputs...>>>(type_tag<tuple<Inputs..., int64_t>>{});
  } else if constexpr (compiles<reducer_t, F> && !is_reducer<F>) {
    if constexpr (stage_count<F> == 1 && names_term<F>() && !compiles<term_t, F, Inputs...> && !cstd::is_final_v<F>) {
      if constexpr (compiles<mutable_term_t, F, Inputs...>)
        static_assert(never<F>, "Stridewise: a row functor's term must be const");
      else static_assert(never<F>, "Stridewise: an operator names an input for each parameter of its functor's term");
      return false;
    } else if constexpr (is_refused<decltype(detail::bind_stages<real_t<tuple<Inputs...>>, tuple<Inputs...>>(
                             cstd::declval<F>()))>) {
      return false;
    } else {
      return detail::check_op_map<F>(decltype(detail::map_arguments<F, tuple<Inputs...>>()){});
    }
  } else {
    return detail::check_op_map<F>(type_tag<tuple<Inputs...>>{});
  }
}

}  // namespace stridewise::detail
