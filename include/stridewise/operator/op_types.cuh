// The types of an operator's operands for one dtype.
#pragma once

#include "../bind/op_checks.hpp"
#include "../gradients.cuh"
#include "bind_call.hpp"

namespace stridewise::detail {

template <class F>
inline constexpr verb verb_of = is_reducer<F>            ? verb::reduce
                                : compiles<reducer_t, F> ? verb::rowwise
                                                         : verb::elementwise;

/// The `result_arg`s that were given, if any were.
template <class... Args>
struct returns_in : type_tag<tuple<>> {};
template <class... Results, class... Rest>
struct returns_in<returns_arg<Results...>, Rest...> : type_tag<tuple<Results...>> {};
template <class Arg, class... Rest>
struct returns_in<Arg, Rest...> : returns_in<Rest...> {};

template <class Form, class... Args>
using seen_in_call = typename seen_in<decltype(cstd::declval<typed_call<Form, Args...>>().inputs())>::type;

template <class Form, class F, class... Args>
struct op_types {
  using T = typename Form::type;
  static constexpr verb kind = verb_of<F>;
  static constexpr int parts = parts_of_tensor<Args...>;
  using call = typed_call<Form, Args...>;
  using inputs = decltype(cstd::declval<call>().inputs());
  using seen = seen_in_call<Form, Args...>;
  using returns = typename returns_in<Args...>::type;

  using results = typename decltype(op_results<F, seen>())::type;
  static constexpr int result_count = length_of<results>;
  static_assert(parts == 1 || (kind == verb::elementwise && result_count % 2 == 0),
                "Stridewise: sw::args::halves is for an elementwise functor, which returns both halves of each result");
  static_assert(length_of<returns> == 0 || length_of<returns> * parts == result_count,
                "Stridewise: sw::args::returns takes a result() for each of the functor's");

  /// The inputs that derivatives are taken by, and the results that they are taken of.
  using by = decltype(cstd::declval<call>().differentiable_inputs());
  using of = smooth_indices<results>;
  using precision = real_t<seen>;
  static constexpr bool has_derivatives = derivative_order<Args...> > 0 &&
                                          is_real_float<T>&& by::size() * of::size() > 0;
  static constexpr bool saves_state = has_derivatives && kind != verb::elementwise;

  template <int O>
  static auto find_arg() {
    if constexpr (length_of<returns> == 0) return result_arg<>{};
    else return element_t<O / parts, returns>{};
  }

  template <int O>
  static constexpr bool is_per_row = kind == verb::reduce || decltype(find_arg<O>())::is_per_row;

  template <int O>
  static constexpr bool follows_call = cstd::is_same_v<typename decltype(find_arg<O>())::rule, in_call_dtype> &&
                                       is_one_of<element_t<O, results>, float, double>;

  template <int... O>
  static constexpr bool rounds_rows(indices<O...>) {
    return ((is_per_row<O> && follows_call<O>) || ...);
  }

  template <int O>
  static auto find_stored() {
    using Rule = typename decltype(find_arg<O>())::rule;
    if constexpr (Form::variant == op_variant::wide_rows && is_per_row<O> && follows_call<O>) return type_tag<float>{};
    else if constexpr (cstd::is_same_v<Rule, in_call_dtype>) return usual_result<element_t<O, results>, T>();
    else return type_tag<held_t<Rule, T>>{};
  }

  template <int O>
  using stored = typename decltype(find_stored<O>())::type;

  /// The element type of a result's gradient or tangent.
  template <int O>
  using rate = cstd::conditional_t<Form::is_compact || !is_real_float<stored<O>>, precision, stored<O>>;
};

}  // namespace stridewise::detail
