// A forward call as an operator for the Python adapter, which takes any library's GPU arrays.
#pragma once

#include "call.hpp"

namespace stridewise::detail::py {

inline op_signature signature_of(const std::string& name, const call& forward, const dims& along) {
  op_signature signature{name, forward.kind(), {}, {}};
  for (const operand_form& each : forward.inputs()) {
    tensor_parameter tensor{true, false, false, false};
    tensor.parts = each.parts;
    const op_scalar like = each.type == dtype::boolean ? op_scalar{false}
                           : each.type == dtype::int64 ? op_scalar{int64_t{0}}
                                                       : op_scalar{0.0};
    if (each.takes_array()) signature.parameters.push_back({each.name, tensor});
    if (each.takes_scalar()) signature.parameters.push_back({each.name, scalar_parameter{like, false}});
  }
  if (forward.kind() != verb::elementwise) signature.parameters.push_back({"", axes_parameter{along, true}});
  for (const operand_form& each : forward.outputs())
    signature.results.push_back({each.is_per_row || forward.kind() == verb::reduce, false, false, each.parts});
  return signature;
}

/// It has one instance, for just the call's dtypes.
inline any_op adapted(const std::string& name, const call& forward, const dims& along) {
  op_instance instance;
  for (const operand_form& each : forward.inputs()) {
    if (each.takes_array()) instance.tensors.push_back(each.type);
  }
  for (const operand_form& each : forward.outputs()) instance.results.push_back(each.type);
  instance.run = [forward](const op_call& given) {
    call_values values{given[tensor_role::parameter], given.scalars};
    for (const any_view& each : given[tensor_role::result]) values.arrays.push_back(each);
    forward.run(*given.stream, deferring_sink::architecture(), given.along, values);
  };
  const auto only = [instance](size_t) -> const op_instance& { return instance; };
  return any_op({signature_of(name, forward, along), {instance.tensors.at(0)}, only});
}

}  // namespace stridewise::detail::py
