// What a call with quantised or indexed operands does once they have been described. Other calls never name this, and
// so compile none of it.
#pragma once

#include "../plan/id_check.hpp"
#include "../plan/indirect_check.hpp"
#include "../plan/quantized_check.hpp"
#include "../runtime/context.hpp"
#include "quantize.hpp"

namespace stridewise::detail {

template <bool HasQuantized, bool HasIds>
void prepare_indirect([[maybe_unused]] call_operands& operands, [[maybe_unused]] bool is_on_host) {
  if constexpr (HasQuantized) {
    check_quantized(operands);
    if (any_of(operands, is_quantized_output)) operands.drive_instead = drive_quantize<>;
  }
  if constexpr (HasQuantized || HasIds) check_indirect_memory(operands);
  if constexpr (HasIds) {
    for (const operand& each : operands) {
      if (is_on_host && each.indexed && each.indexed->ids.size() > 0)
        check_ids(each, static_cast<const char*>(each.indexed->ids.data()));
    }
  }
}

}  // namespace stridewise::detail
