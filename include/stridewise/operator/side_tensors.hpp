// Makes quantised operands, ids and segments of the side tensors of an operator's call.
#pragma once

#include "any_op.hpp"

namespace stridewise::detail {

/// An adapter calls it once the call has its tensors and its axes.
inline void take_side_tensors(const op_signature& signature, op_call& call) {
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
    if (const auto& ids = each.tensor()->ids)
      call.ids.emplace_back(call[tensor_role::side][ids->side], ids->are_padded);
    ++number;
  }
  if (signature.offsets)
    call.segments.emplace(segment_axis{call.along, call[tensor_role::side][signature.offsets->side], 0.0});
  number = 0;
  for (const op_result& each : signature.results) {
    if (!each.format || call.pass != op_pass::forward) continue;
    add(*each.format, call[tensor_role::codes][number], &call[tensor_role::scales][number]);
    ++number;
  }
}

}  // namespace stridewise::detail
