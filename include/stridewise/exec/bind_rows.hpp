// Finds and checks a call's rows, and gives the per-row inputs the call's axes.
#pragma once

#include "../plan/check.hpp"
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

template <class Axes>
row_shape find_rows_among(operand_list inputs, const Axes& along) {
  const dims shape = broadcast_shape(inputs, false);
  operand output;
  output.kind = role::output;
  return {shape, resolve_axes(along, shape, output)};
}

/// The per-row inputs have no say.
template <class Axes, class... Inputs>
row_shape find_rows(const Axes& along, const Inputs&... inputs) {
  batch<operand, sizeof...(Inputs)> operands;
  detail::describe_operands(operands.data(), role::input, 0, whole_shape, inputs...);
  return detail::find_rows_among(operands, along);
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

/// Checks the operands, which are described, and lines them up.
template <class Axes>
row_shape check_rows(operand_list operands, const Axes& along, int groups) {
  const auto is_output = [](const operand& each) { return each.kind == role::output; };
  row_shape rows{broadcast(operands, false)};
  rows.axes = resolve_axes(along, rows.shape, *std::find_if(operands.begin(), operands.end(), is_output));
  line_up_results(operands, rows.shape, rows.axes);
  for (int group = 1; group <= groups; ++group) line_up_reduced(operands, rows.shape, group);
  check_memory(operands, rows.shape.size(), true);
  return rows;
}

/// A row with no elements has no first one, at which a per-row output could be worked out.
inline void refuse_empty_rows(const operand& output, const row_shape& rows) {
  if (rows.length() == 0 && output.array->size() > 0)
    fail(output.name(), " is written for each row, but the rows of the shape ", rows.shape, " are empty");
}

}  // namespace stridewise::detail
