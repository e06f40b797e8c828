// Finds a call's rows, and gives its per-row inputs the call's axes.
#pragma once

#include "../plan/row_shape.hpp"
#include "operands.hpp"

namespace stridewise::detail {

/// In the broadcast shape of the inputs before number `end`. The per-row ones have no say.
inline row_shape find_rows(const call_operands& operands, any_axes along, int end = max_operands) {
  call_operands inputs;
  for (const operand& each : operands) {
    if (each.kind == role::input && !each.is_uniform && each.number < end) inputs.add(each);
  }
  const dims shape = broadcast_shape(inputs, false);
  operand output;
  output.kind = role::output;
  return {shape, resolve_axes(along, shape, output)};
}

inline void line_up_per_row_inputs(call_operands& operands, const row_shape& rows) {
  for (operand& each : operands) {
    if (each.is_uniform)
      each.array = &operands.layouts.add(each.array->reshape(rows.keep_axes(each.array->shape(), each.number)));
  }
}

/// For the derivative of a reducer or a row functor, whose input number `state` is the saved state. It marks the
/// operands that bind/derivatives.hpp takes to be per row, and returns the length of a row.
inline int64_t line_up_derivative(call_operands& operands, any_axes along, int state, bool is_backward, bool has_rows) {
  const row_shape rows = find_rows(operands, along, state);
  bool has_row_gradients = false;
  for (operand& each : operands) {
    if (!has_rows && !is_backward && each.kind == role::output) each.group = 0;  // the results of a reduction
    if (!each.has_whole_shape() || each.kind != role::input || each.number < state) continue;
    has_row_gradients |= is_backward && has_rows && each.number > state && each.is_uniform;
    each.is_uniform |= each.number == state || (is_backward && !has_rows);
  }
  if (!has_rows) line_up_per_row_inputs(operands, rows);  // else the driver does
  if (has_row_gradients) describe_operand(operands.add(), position_input{rows.axes}, role::input);
  return rows.length();
}

}  // namespace stridewise::detail
