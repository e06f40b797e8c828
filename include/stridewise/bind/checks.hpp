// The mistakes in a call that a compiler can see. Each check gives one message, and returns false so that binding
// stops.
#pragma once

#include "../kernel/find_facts.hpp"
#include "../reducers/binder.hpp"
#include "arguments.hpp"

namespace stridewise {

class any_view;

namespace detail {

/// What binding gives in place of a bound call, after such a message.
struct refused {};

template <class Call>
inline constexpr bool is_refused = cstd::is_same_v<cstd::decay_t<Call>, refused>;

template <class Input>
constexpr bool check_input(type_tag<Input>) {
  constexpr bool is_erased = is_one_of<any_view, Input, stored_t<Input>>;
  constexpr bool is_value = is_number<Input> || (cstd::is_trivially_copyable_v<Input> && !cstd::is_array_v<Input>);
  constexpr bool is_unfinished =
      is_instance<Input, gathered_operand> || is_instance<Input, padded_ids> || is_instance<Input, unique_ids>;
  static_assert(!is_unfinished,
                "Stridewise: sw::gathered takes a view, an axis, and a view of ids, which alone may be sw::padded; an "
                "sw::cast goes around it");
  static_assert(!is_scattered<Input>, "Stridewise: sw::scattered is an output; sw::gathered is the input");
  static_assert(!is_erased, "Stridewise: give an any_view its type first, with sw::dispatch and .as<T>()");
  static_assert(is_value || is_unfinished || is_scattered<Input>,
                "Stridewise: an input must be an sw::view, an sw::index or a trivially copyable value");
  return !is_erased && !is_unfinished && !is_scattered<Input> && is_value;
}

template <class View>
constexpr bool check_input(type_tag<per_row_operand<View>>) {
  static_assert(never<View>, "Stridewise: sw::per_row takes a view, is for sw::rowwise, and goes in no sw::cast");
  return false;
}

template <class Seen, class Input>
constexpr bool check_input(type_tag<cast_input<Seen, Input>>) {
  constexpr bool is_nested = is_instance<Input, cast_input>;
  static_assert(!is_nested, "Stridewise: an input takes one sw::cast");
  return !is_nested && detail::check_input(type_tag<Input>{});
}

template <class... Inputs>
constexpr bool check_inputs(type_tag<tuple<Inputs...>> = {}) {
  return (detail::check_input(type_tag<Inputs>{}) && ...);
}

template <class Output>
constexpr bool is_read_only() {
  if constexpr (is_quantized<Output>) return Output::is_read_only;
  else return cstd::is_const_v<typename element_in<Output>::type>;
}

template <class Output>
constexpr bool check_output(type_tag<Output>) {
  constexpr bool is_array = is_view<Output> || is_quantized<Output> || is_scattered<Output>;
  static_assert(is_array, "Stridewise: an output must be an sw::view; several go in sw::outputs");
  static_assert(!is_read_only<Output>(), "Stridewise: an output cannot be a view of const elements");
  return is_array && !is_read_only<Output>();
}

template <class T>
constexpr bool check_output(type_tag<pair_partner<T>>) {
  return true;
}

template <class Reducer, class... Views>
constexpr bool check_output(type_tag<reduced_output<Reducer, Views...>>) {
  using Extras = decltype(detail::extras_of(cstd::declval<Reducer>()));
  constexpr bool has_blocks = ((is_quantized<Views> || is_quantized_operand<Views>) || ...);
  static_assert(!has_blocks,
                "Stridewise: a reduction's result cannot be an sw::quantized; quantise it in another call");
  constexpr bool is_mixed = (is_scattered<Views> || ...) && !(is_scattered<Views> && ...);
  static_assert(!is_mixed, "Stridewise: the views of one sw::reduced are all sw::scattered, or none is");
  if constexpr (has_blocks || is_mixed) return false;
  else return (detail::check_output(type_tag<Views>{}) && ...) && detail::check_inputs(type_tag<Extras>{});
}

template <class... Outputs>
constexpr bool check_outputs() {
  static_assert(sizeof...(Outputs) > 0, "Stridewise: a call needs an output");
  return sizeof...(Outputs) > 0 && (detail::check_output(type_tag<Outputs>{}) && ...);
}

template <class F, int Outputs, class... Args>
constexpr bool check_result_count(type_tag<tuple<Args...>>) {
  using Result = result_t<F, Args...>;
  constexpr bool matches =
      !cstd::is_void_v<Result> && length_of<cstd::conditional_t<is_tuple<Result>, Result, tuple<int>>> == Outputs;
  static_assert(matches,
                "Stridewise: the functor must return one value for each output; several go in a cuda::std::tuple");
  return matches;
}

/// The host cannot see a `__device__` lambda's results, so it can make no reducer for them.
template <class F, class Arguments, int Outputs, bool Reduces>
constexpr bool check_functor() {
  if constexpr (is_device_lambda<F>) {
    if constexpr (Reduces) refuse_device_lambda<F>();
    return !Reduces;
  } else if constexpr (!accepts<F, Arguments>) {
    static_assert(!compiles<reducer_t, F>, "Stridewise: a functor with a reducer is for sw::rowwise");
    static_assert(compiles<reducer_t, F>,
                  "Stridewise: the functor needs a const operator() with one parameter for each input, of a type that "
                  "the input converts to");
    return false;
  } else {
    return detail::check_result_count<F, Outputs>(type_tag<Arguments>{});
  }
}

template <class F, class... Inputs>
constexpr bool check_row_functor() {
  if constexpr (!compiles<reducer_t, F> || sizeof...(Inputs) == 0) {
    static_assert(never<F>,
                  "Stridewise: sw::rowwise takes where to run, a functor with a member `reducer`, the axes, the "
                  "outputs, and one input or more");
    return false;
  } else {
    static_assert(extra_count<reducer_t<F>> == 0,
                  "Stridewise: a row functor's .then takes no inputs; give them to the call");
    return extra_count<reducer_t<F>> == 0 &&
           check_inputs<
               cstd::conditional_t<is_view<without_per_row_t<Inputs>>, without_per_row_t<Inputs>, Inputs>...>();
  }
}

/// A block keeps a state for each thread in shared memory.
template <class Reducer>
constexpr bool check_state() {
  using State = typename Reducer::state;
  constexpr bool fits = sizeof(State) <= 128 && alignof(State) <= chunk_bytes;
  static_assert(fits, "Stridewise: the reducers' states may take 128 bytes in all, aligned to 16 at most");
  return fits;
}

}  // namespace detail
}  // namespace stridewise
