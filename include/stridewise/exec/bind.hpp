// Splits each argument of a verb into a port for the kernel and an operand for the planner.
#pragma once

#include "../functor/port.hpp"
#include "../plan/operand.hpp"
#include "precision.hpp"

namespace stridewise::detail {

/// Says what is wrong with an input, if anything is.
template <class Input>
constexpr bool check_input(type_tag<Input>) {
  constexpr bool is_erased = cstd::is_same_v<Input, any_view>;
  constexpr bool is_value = is_number<Input> || (cstd::is_trivially_copyable_v<Input> && !cstd::is_array_v<Input>);
  static_assert(!is_erased, "Stridewise: give an any_view its type first, with sw::dispatch and .as<T>()");
  static_assert(is_value, "Stridewise: an input must be an sw::view, an sw::index or a trivially copyable value");
  return !is_erased && is_value;
}

template <class Seen, class Input>
constexpr bool check_input(type_tag<cast_input<Seen, Input>>) {
  constexpr bool is_nested = is_instance<Input, cast_input>;
  static_assert(!is_nested, "Stridewise: an input takes one sw::cast");
  return !is_nested && check_input(type_tag<Input>{});
}

template <class View>
constexpr bool check_input(type_tag<per_row_operand<View>>) {
  static_assert(never<View>, "Stridewise: sw::per_row takes a view, is for sw::rowwise, and goes in no sw::cast");
  return false;
}

template <class Output>
constexpr bool check_output(type_tag<Output>) {
  static_assert(is_view<Output>, "Stridewise: an output must be an sw::view; several go in sw::outputs");
  return false;
}

template <class T>
constexpr bool check_output(type_tag<view<T>>) {
  static_assert(!cstd::is_const_v<T>, "Stridewise: an output cannot be a view of const elements");
  return !cstd::is_const_v<T>;
}

template <class Input>
inline constexpr bool is_counter = is_one_of<Input, index_input, position_input>;

template <class Seen, class Input>
auto port_seen_as(const Input& input) {
  if constexpr (is_view<Input>) return array_port<stored_t<Input>, Seen>{};
  else if constexpr (is_counter<Input>) return index_port<Seen>{};
  else if constexpr (cstd::is_same_v<Input, random_input>) return random_port<Seen>{input.key};
  else return value_port<Seen>{stridewise::convert<Seen>(input)};
}

template <class Precision, class Input>
auto make_port(const Input& input) {
  if constexpr (is_view<Input>) return detail::port_seen_as<with_precision<stored_t<Input>, Precision>>(input);
  else if constexpr (is_counter<Input>) return detail::port_seen_as<int64_t>(input);
  else if constexpr (cstd::is_same_v<Input, random_input>) return detail::port_seen_as<uint32_t>(input);
  else return detail::port_seen_as<with_precision<Input, Precision>>(input);
}

template <class Precision, class Seen, class Input>
auto make_port(const cast_input<Seen, Input>& cast) {
  return detail::port_seen_as<Seen>(cast.input);
}

template <class Precision, class Scalar>
value_port<Scalar> make_port(const settled_scalar<Scalar>& scalar) {
  return {scalar.value};
}

template <class Precision, class View>
uniform_port<stored_t<View>, with_precision<stored_t<View>, Precision>> make_port(const uniform_input<View>&) {
  return {};
}

/// What a functor sees of these inputs.
template <class... Inputs>
using seen_t = tuple<typename decltype(detail::make_port<load_precision<Inputs...>>(cstd::declval<Inputs>()))::seen...>;

template <class Precision, class OutputPorts, int First = 0, class F, class... Inputs>
auto make_mapping(const F& f, const Inputs&... inputs) {
  using ports = tuple<decltype(detail::make_port<Precision>(inputs))...>;
  return mapping<cstd::decay_t<F>, OutputPorts, ports, First>{f, ports(detail::make_port<Precision>(inputs)...)};
}

/// Describes an argument to the planner. The operand points into a view, which must outlive it.
template <class Argument>
void describe_operand(operand& into, const Argument& argument, role kind, int number, int group = whole_shape) {
  into.number = number;
  into.group = group;
  if constexpr (is_instance<Argument, cast_input>) {
    detail::describe_operand(into, argument.input, kind, number, group);
  } else if constexpr (is_instance<Argument, uniform_input>) {
    detail::describe_operand(into, argument.view, kind, number, group);
    into.is_uniform = true;
  } else if constexpr (is_view<Argument>) {
    into.kind = kind;
    into.array = &layout_of(argument);
    into.data = reinterpret_cast<char*>(const_cast<stored_t<Argument>*>(argument.data()));
    into.size = sizeof(stored_t<Argument>);
    into.alignment = alignof(stored_t<Argument>);
  } else if constexpr (cstd::is_same_v<Argument, index_input>) {
    into.kind = role::index;
    into.axis = argument.axis;
  } else if constexpr (cstd::is_same_v<Argument, position_input>) {
    into.kind = role::index;
    into.counted = argument.axes;
  } else if constexpr (cstd::is_same_v<Argument, random_input>) {
    into.kind = role::index;
    into.counted = first_axes(max_rank);
    if (argument.shape.size() > 0) into.counted_shape = &argument.shape;
    into.key_words = {argument.key.seed.address, argument.key.offset.address};
  }
}

/// Describes the arguments in turn, numbered from `number`, and returns the operand after them.
template <class... Arguments>
operand* describe_operands(operand* next, [[maybe_unused]] role kind, [[maybe_unused]] int number,
                           [[maybe_unused]] int group, const Arguments&... arguments) {
  (detail::describe_operand(*next++, arguments, kind, number++, group), ...);
  return next;
}

}  // namespace stridewise::detail
