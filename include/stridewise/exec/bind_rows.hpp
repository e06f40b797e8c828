// Finds a call's rows before its operands are described, to give the per-row inputs the call's axes.
#pragma once

#include "../plan/broadcast.hpp"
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

struct row_shape {
  dims shape;
  axis_set axes = 0;

  int64_t length() const {
    int64_t product = 1;
    for (int axis = 0; axis < shape.size(); ++axis) product *= contains(axes, axis) ? shape[axis] : 1;
    return product;
  }

  /// The shape of one element for each row.
  dims kept() const {
    dims extents = shape;
    for (int axis = 0; axis < shape.size(); ++axis) extents[axis] = contains(axes, axis) ? 1 : shape[axis];
    return extents;
  }

  /// The shape `own`, in which the rows' axes are dropped or kept as 1, with them kept.
  dims keep_axes(const dims& own, int number) const {
    dims extents = own;
    int from = 0;
    if (own.size() != shape.size()) {
      extents = shape;
      from = own.size();
      for (int axis = shape.size() - 1; axis >= 0; --axis)
        extents[axis] = contains(axes, axis) || from == 0 ? 1 : own[--from];
    }
    if (from > 0 || !broadcasts_to(extents, kept())) {
      fail("input ", number, " (shape ", own, ") has an element for each row, so it must broadcast to ", kept(),
           ", with the rows' axes kept or dropped, for inputs of shape ", shape);
    }
    return extents;
  }
};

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
const Input& for_rows(const Input& input, const row_shape&, int /*number*/) {
  return input;
}

template <class T>
uniform_input<view<T>> for_rows(const per_row_operand<view<T>>& input, const row_shape& rows, int number) {
  return {input.view.reshape(rows.keep_axes(input.view.shape(), number))};
}

template <class Input>
using row_input_t = cstd::decay_t<decltype(detail::for_rows(cstd::declval<Input>(), {}, 0))>;

}  // namespace stridewise::detail
