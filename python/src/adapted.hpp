// A forward call as an operator for the Python adapter, which takes any library's GPU arrays.
#pragma once

#include "call.hpp"

namespace stridewise::detail::py {

inline op_signature signature_of(const std::string& name, const call& forward, const dims& along) {
  op_signature signature{name, forward.kind(), {}, {}};
  if (forward.keeps_top_k) signature.top_k = [f = forward.functor()](const auto&) { return f.top_k_count(); };
  const operand_forms& inputs = forward.inputs();
  for (const operand_form& each : inputs) {
    tensor_parameter tensor{!each.format && !each.is_side(), false, false, false};
    tensor.parts = each.parts;
    tensor.is_side = each.is_side();
    if (const auto& own = each.format) {
      const auto sides_before =
          std::count_if(inputs.data(), inputs.data() + own->scales, std::mem_fn(&operand_form::is_side));
      tensor.format = op_format{own->format, false, false, static_cast<size_t>(sides_before)};
    }
    const op_scalar like = each.type == dtype::boolean ? op_scalar{false}
                           : each.type == dtype::int64 ? op_scalar{int64_t{0}}
                                                       : op_scalar{0.0};
    if (each.takes_array()) signature.parameters.push_back({each.name, tensor});
    if (each.takes_scalar()) signature.parameters.push_back({each.name, scalar_parameter{like, false}});
  }
  if (forward.kind() != verb::elementwise) signature.parameters.push_back({"", axes_parameter{along, true}});
  for (const operand_form& each : forward.outputs()) {
    if (each.is_side()) continue;
    signature.results.push_back(
        {each.is_per_row || (forward.kind() == verb::reduce && !forward.scans), false, false, each.parts});
    if (!each.format) continue;
    op_format& stored = signature.results.back().format.emplace(op_format{each.format->format});
    stored.element = forward.outputs()[each.format->scales - 1].type;  // which may be plain bytes
    stored.scale = forward.outputs()[each.format->scales].type;
  }
  return signature;
}

/// It has one instance, for just the call's dtypes.
inline any_op adapted(const std::string& name, const call& forward, const dims& along) {
  op_instance instance;
  for (const operand_form& each : forward.inputs()) {
    if (each.takes_array() && !each.is_side()) instance.tensors.push_back(each.type);
  }
  for (const operand_form& each : forward.outputs()) instance.results.push_back(each.type);
  instance.run = [forward](const op_call& given) {
    call_values values{{}, given.scalars};
    size_t taken[tensor_roles] = {};
    const auto take = [&](tensor_role role) { values.arrays.push_back(given[role][taken[static_cast<int>(role)]++]); };
    for (const operand_form& each : forward.inputs()) {
      if (each.takes_array()) take(each.is_side() ? tensor_role::side : tensor_role::parameter);
    }
    for (const operand_form& each : forward.outputs())
      take(!each.is_side()                    ? tensor_role::result
           : each.kind == operand_kind::codes ? tensor_role::codes
                                              : tensor_role::scales);
    forward.run(*given.stream, deferring_sink::architecture(), given.along, values);
  };
  const auto only = [instance](size_t) -> const op_instance& { return instance; };
  return any_op({signature_of(name, forward, along), {instance.tensors.at(0)}, only});
}

}  // namespace stridewise::detail::py
