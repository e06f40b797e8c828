// Finds a call's rows, and gives its per-row inputs the call's axes.
#pragma once

#include "../kernel/call_facts.hpp"
#include "../plan/row_shape.hpp"
#include "operands.hpp"

namespace stridewise::detail {

/// In the broadcast shape of the inputs before number `end`. The per-row ones have no say.
inline row_shape find_rows(const call_operands& operands, any_axes along, int end = max_operands) {
  call_operands inputs;
  for (const operand& each : operands) {
    if (each.is_input() && !each.is_uniform && each.number < end) inputs.add(each);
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

/// Adds the inputs that the binder put after the caller's, each of which counts along a row. Returns whether there are
/// any.
inline bool add_row_counters(call_operands& operands, const row_shape& rows, const call_facts& facts) {
  const auto missing = facts.mapped - std::count_if(operands.begin(), operands.end(), is_ungrouped);
  for (int i = 0; i < missing; ++i) describe_operand(operands.add(), position_input{rows.axes}, role::input);
  return missing > 0;
}

/// With leading axes of 1, up to `rank`.
inline dims padded(const dims& shape, int rank) {
  dims extents;
  for (int back = std::max(rank, shape.size()); back > 0; --back) extents.push_back(extent_from_end(shape, back));
  return extents;
}

/// The operands of the derivative of a reducer or a row functor.
struct derivative_operands {
  int state;           // the number of the input that is the saved state
  int extras;          // the last inputs, which are those of a `.then`
  uint64_t by_extras;  // a bit for each gradient or tangent of one of those
  bool is_backward;
  bool has_rows;

  /// Makes them what bind/derivatives.hpp took them to be, and returns the length of a row.
  int64_t line_up(call_operands& operands, any_axes along, const call_facts& facts) const {
    if (facts.scans) {  // whose operands all have the whole shape
      for (operand& each : operands) each.group = each.is_output() ? 0 : whole_shape;
      return 0;
    }
    if (facts.selection.narrows) return 0;  // its driver does all that, and its rows have k elements
    const row_shape rows = find_rows(operands, along, state);
    operands.continues_reduction = true;
    int inputs = 0;
    for (operand& each : operands) {
      if (!has_rows && !is_backward && each.kind == role::output) each.group = 0;  // the results of a reduction
      if (is_ungrouped(each) && !each.is_output()) each.is_uniform = (facts.uniform_inputs >> inputs++ & 1) != 0;
    }
    if (along.segments && by_extras != 0) fail("along sw::segments there is no derivative by an input of .then");
    if (extras > 0 && !along.segments) line_up_extras(operands, rows, inputs);
    if (!has_rows && !along.segments) line_up_per_row_inputs(operands, rows);  // else the driver does
    if (add_row_counters(operands, rows, facts) && by_extras != 0 && rows.length() == 0 &&
        count_elements(rows.kept()) > 0)
      fail("the derivative by an input of .then needs a term for each result, but the shape is ", rows.shape);
    return rows.length();
  }

 private:
  /// A `.then`'s inputs broadcast to its results, which may keep the reduced axes or not. So do their rates.
  void line_up_extras(call_operands& operands, const row_shape& rows, int inputs) const {
    const operand& result = is_backward ? operands.end()[state + 1 - inputs] : operands[0];
    const int rank = result.array && result.array->rank() == rows.shape.size() ? rows.shape.size() : 0;
    for (operand& each : operands) {
      const bool is_gradient =
          is_backward && each.kind == role::output && each.group > 0 && (by_extras >> each.number & 1) != 0;
      const bool is_extra = each.is_uniform && each.number >= (is_backward ? inputs - extras : state + 1);
      if (!is_gradient && !is_extra) continue;
      const dims shape = rows.keep_axes(padded(each.array->shape(), rank), each.number);
      each.array = &operands.layouts.add(each.array->reshape(shape));
    }
  }
};

}  // namespace stridewise::detail
