// Gathers the tensors of an operator's call into its quantised operands.
#pragma once

#include "any_op.hpp"

namespace stridewise::detail {

/// Fills in `call.quantized`, once an adapter has given the call its tensors.
inline void gather_quantized(const op_signature& signature, op_call& call) {
  const auto add = [&](const op_format& format, const any_view& codes, const any_view* scales) {
    const any_view* side = call[tensor_role::side].data() + format.first_side;
    quantized_arrays::given given{format.blocks, codes, scales ? *scales : *side++};
    if (format.takes_tensor_scale) given.tensor_scale_view = *side++;
    if (format.is_stochastic) given.bits = random_bits(side[0].as<const int64_t>(), side[1].as<const int64_t>());
    call.quantized.emplace_back(format, given);
  };
  size_t number = 0;
  for (const op_parameter& each : signature.parameters) {
    if (!each.tensor() || each.tensor()->is_side) continue;
    if (const auto& format = each.tensor()->format) add(*format, call[tensor_role::parameter][number], nullptr);
    ++number;
  }
  number = 0;
  for (const op_result& each : signature.results) {
    if (!each.format || call.pass != op_pass::forward) continue;
    add(*each.format, call[tensor_role::codes][number], &call[tensor_role::scales][number]);
    ++number;
  }
}

}  // namespace stridewise::detail
