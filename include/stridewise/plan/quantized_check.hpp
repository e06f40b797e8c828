// Refuses quantised operands whose arrays do not suit their format or the call.
#pragma once

#include "broadcast.hpp"

namespace stridewise::detail {

/// Its codes show the elements' shape, which a mistake in either array would make wrong. So the message starts from the
/// inputs' shape.
inline void check_output_shape(const operand& each, const dims& inputs) {
  const quantized_arrays& own = *each.quantized;
  const dims shape = own.shape();
  const any_format& format = own.format;
  if (broadcasts_to(inputs, shape) || format.blocks.fault(inputs.size())) return;
  const int axis = format.blocks.own_axis(inputs.size());
  if (inputs[axis] % format.per_byte() != 0) {
    dims even = inputs;
    ++even[axis];
    fail(each, " holds two elements in each byte along axis ", axis, ", but the inputs have shape ", inputs,
         "; expected an even extent, as in ", even, " with q of shape ", format.codes_shape(even));
  }
  fail(each, " has q of shape ", own.codes.shape(), "; expected ", format.codes_shape(inputs), ", for inputs of shape ",
       inputs);
}

inline void check_arrays(const operand& each) {
  const quantized_arrays& own = *each.quantized;
  own.for_each_array([&](const any_view& array, const char* name) {
    const dtype expected = &array == &own.codes    ? own.format.element
                           : &array == &own.scales ? own.format.scale
                                                   : dtype::float32;
    if (array.dtype() != expected && (array.dtype() != dtype::uint8 || size_of(expected) != 1))
      fail(each, " has ", name, " of dtype ", name_of(array.dtype()), "; expected ", name_of(expected));
  });
  if (each.is_output() && (own.codes.read_only() || own.scales.read_only())) fail(each, " is read-only");
  if (!own.has_right_scales()) {
    fail(each, " has scales of shape ", own.scales.shape(), "; expected ", own.format.scales_shape(own.shape()),
         own.format.blocks.is_swizzled ? " in C order, or the same flat," : ",", " for ", own.format.blocks,
         " of elements of shape ", own.shape());
  }
  if (!own.positions)
    fail(each, " has more than ", max_quantized_rank, " axes that do not merge in q and its scales; make those dense");
  if (own.tensor_scale && own.tensor_scale->size() != 1)
    fail(each, " has a tensor scale of shape ", own.tensor_scale->shape(), "; expected one element");
  if (own.bits && own.bits->keys)
    fail(each, " rounds by random bits with several keys; expected one seed and one offset");
}

[[gnu::cold]] inline void check_quantized(const operand_list& operands) {
  for (const operand& each : operands) {
    if (!each.quantized) continue;
    const quantized_arrays& own = *each.quantized;
    if (const char* const fault = own.format.blocks.fault(own.codes.rank()))
      fail(each, " has ", own.format.blocks, ", and q of shape ", own.codes.shape(), "; ", fault);
    if (each.is_input()) check_arrays(each);
  }
  for (const operand& each : operands) {
    if (!is_quantized_output(each)) continue;
    if (!each.indexed) check_output_shape(each, broadcast_shape(operands, false, true));
    check_arrays(each);
  }
}

}  // namespace stridewise::detail
