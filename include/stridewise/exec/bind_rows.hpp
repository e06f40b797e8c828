// Finds a call's rows before its operands are described, to give the per-row inputs the call's axes.
#pragma once

#include "../plan/row_shape.hpp"
#include "bind.hpp"

namespace stridewise::detail {

template <class Operand>
inline constexpr bool is_per_row = is_instance<Operand, per_row_operand>;

template <class Operand>
const auto& without_per_row(const Operand& operand) {
  if constexpr (is_per_row<Operand>) return operand.view;
  else return operand;
}

template <class Operand>
using without_per_row_t = cstd::decay_t<decltype(detail::without_per_row(cstd::declval<Operand>()))>;

/// The per-row inputs have no say.
template <class Axes, class... Inputs>
row_shape find_rows(const Axes& along, const Inputs&... inputs) {
  batch<operand, sizeof...(Inputs)> operands;
  detail::describe_operands(operands.data(), role::input, 0, whole_shape, inputs...);
  const dims shape = broadcast_shape(operands, false);
  operand output;
  output.kind = role::output;
  return {shape, resolve_axes(along, shape, output)};
}

template <class Input>
Input for_rows(const Input& input, const row_shape&, int /*number*/) {
  return input;
}

template <class T>
uniform_input<view<T>> for_rows(const per_row_operand<view<T>>& input, const row_shape& rows, int number) {
  return {input.view.reshape(rows.keep_axes(input.view.shape(), number))};
}

template <class Input>
using row_input_t = cstd::decay_t<decltype(detail::for_rows(cstd::declval<Input>(), {}, 0))>;

}  // namespace stridewise::detail
