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

/// The `returns_arg` that was given, or void.
template <class... Args>
struct returns_in : type_tag<void> {};
template <class... Results, class... Rest>
struct returns_in<returns_arg<Results...>, Rest...> : type_tag<returns_arg<Results...>> {};
template <class Arg, class... Rest>
struct returns_in<Arg, Rest...> : returns_in<Rest...> {};

/// A tuple of the views and scalars that an input is at one position.
template <class Input>
struct plain_inputs : type_tag<tuple<member_t<Input>>> {};
template <class View>
struct plain_inputs<paired<View>> : type_tag<tuple<View, View>> {};
template <class... Inputs>
struct plain_inputs<tuple<Inputs...>> : type_tag<joined_t<typename plain_inputs<Inputs>::type...>> {};

template <class Form, class... Args>
using seen_in_call =
    typename seen_in<typename plain_inputs<decltype(cstd::declval<typed_call<Form, Args...>>().inputs())>::type>::type;

/// A tuple of the result that replaces an argument, or an empty one.
template <class Arg, bool = has_option<Arg, option::updated>>
struct update_of : type_tag<tuple<>> {};
template <class Rule, unsigned Options>
struct update_of<tensor_arg<Rule, Options>, true> : type_tag<tuple<result_arg<Rule, Options>>> {};

template <class... Results>
constexpr int count_parts(type_tag<tuple<Results...>>) {
  return (0 + ... + count_of(Results::parts));
}

template <int... O>
returns_arg<result_arg<in_call_dtype, 0 * O>...> usual_returns(indices<O...>);

/// `Split` is for those that are not per row, or split already.
template <unsigned Split, class... Rules, unsigned... Options>
tuple<result_arg<Rules, (Options & (option::per_row | option::halves | option::pairs)) != 0 || is_quantized<Rules>
                            ? Options
                            : Options | Split>...>
    split_returns(returns_arg<result_arg<Rules, Options>...>);

/// A tuple of a `result_arg` for each tensor that the functor's `Count` results make up.
template <verb Kind, int Count, class... Args>
auto find_result_args() {
  using Updates = joined_t<typename update_of<Args>::type...>;
  using Given = typename returns_in<Args...>::type;
  constexpr unsigned all = Kind == verb::reduce ? 0 : split_of_all<Args...>;
  constexpr int own = static_cast<int>(larger(Count - detail::count_parts(type_tag<Updates>{}), 0));
  using Usual = decltype(detail::usual_returns(make_indices<own / count_of(split_in(all))>{}));
  using Returns = cstd::conditional_t<cstd::is_void_v<Given>, Usual, Given>;
  return type_tag<joined_t<decltype(detail::split_returns<all>(Returns{})), Updates>>{};
}

template <class Form, class F, class... Args>
struct op_types {
  using T = typename Form::type;
  static constexpr verb kind = verb_of<F>;
  using call = typed_call<Form, Args...>;
  using inputs = decltype(cstd::declval<call>().inputs());
  using seen = seen_in_call<Form, Args...>;
  using precision = real_t<seen>;

  /// The functor's results, and the tensors that they make up, which `O` numbers below.
  using results = typename decltype(op_results<F, seen>())::type;
  using result_args = typename decltype(find_result_args<kind, length_of<results>, Args...>())::type;
  using result_numbers = make_indices<length_of<result_args>>;
  static constexpr bool is_sound = detail::count_parts(type_tag<result_args>{}) == length_of<results>;

  template <int O>
  using arg = element_t<O, result_args>;

  template <int O>
  using result = element_t<detail::count_parts(type_tag<part_t<0, O, result_args>>{}), results>;

  template <int O>
  static constexpr bool is_per_row = (kind == verb::reduce && !is_scan<F>) || arg<O>::has(option::per_row);

  template <int O>
  static constexpr bool is_differentiable = is_smooth<result<O>> && !arg<O>::has(option::constant);

  template <int O>
  static constexpr bool follows_call =
      (cstd::is_same_v<typename arg<O>::rule, in_call_dtype> || is_quantized<typename arg<O>::rule>) &&
      is_one_of<result<O>, float, double> && !arg<O>::has(option::updated);

  /// The functor's inputs that derivatives are taken by.
  template <bool WithSummed = true>
  using by = decltype(detail::numbers_of(
      indices<inputs_in<Args>...>{}, indices<(is_differentiable_arg<Args> && (WithSummed || !is_summed<Args>))...>{}));

  /// The functor's results that they are taken of.
  template <int... O>
  static constexpr auto of(indices<O...>) {
    return detail::numbers_of(indices<count_of(arg<O>::parts)...>{}, indices<is_differentiable<O>...>{});
  }

  template <int... O>
  static constexpr int count_differentiable(indices<O...>) {
    return (0 + ... + int{is_differentiable<O>});
  }

  template <int... O>
  static constexpr bool are_lists_sound(indices<O...>) {
    return !(has_option<Args, option::list> || ...) ||
           (kind == verb::elementwise && (arg<O>::has(option::list) && ...));
  }

  static constexpr bool has_derivatives() {
    return derivative_order<Args...> > 0 && is_real_float<T> && by<>::size() * of(result_numbers{}).size() > 0;
  }

  static constexpr bool saves_state() { return has_derivatives() && kind != verb::elementwise; }

  template <int... O>
  static constexpr bool rounds_rows(indices<O...>) {
    return ((is_per_row<O> && follows_call<O>) || ...);
  }

  template <int O>
  static auto find_stored() {
    using Rule = typename arg<O>::rule;
    if constexpr (arg<O>::has(option::updated)) return type_tag<typename Form::template held<Rule>>{};
    else if constexpr (Form::variant == op_variant::wide_rows && is_per_row<O> && follows_call<O>)
      return type_tag<float>{};
    else if constexpr (cstd::is_same_v<Rule, in_call_dtype>) return usual_result<result<O>, T>();
    else return type_tag<held_t<Rule, T>>{};
  }

  template <int O>
  using stored = typename decltype(find_stored<O>())::type;

  /// The element type of a result's gradient or tangent.
  template <int O>
  using rate = cstd::conditional_t<Form::is_compact || !is_real_float<stored<O>>, precision, stored<O>>;
};

}  // namespace stridewise::detail
