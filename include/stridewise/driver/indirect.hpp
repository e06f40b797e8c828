// What a call with quantised or gathered operands does once they have been described. Other calls never name this, and
// so compile none of it.
#pragma once

#include "../plan/gathered_check.hpp"
#include "../plan/indirect_check.hpp"
#include "../plan/quantized_check.hpp"
#include "../runtime/context.hpp"
#include "quantize.hpp"

namespace stridewise::detail {

template <bool HasQuantized, bool HasGathered>
void prepare_indirect([[maybe_unused]] call_operands& operands, [[maybe_unused]] bool is_on_host) {
  if constexpr (HasQuantized) {
    check_quantized(operands);
    if (any_of(operands, is_quantized_output)) operands.drive_instead = drive_quantize;
  }
  if constexpr (HasGathered) {
    for (const operand& each : operands) {
      if (!each.gathered) continue;
      check_gathered_pointers(each);
      if (is_on_host && each.array->size() > 0) check_ids(each, static_cast<const char*>(each.gathered->ids.data()));
    }
  }
  if constexpr (HasQuantized || HasGathered) check_indirect_overlaps(operands);
}

template <class Argument>
inline constexpr bool has_quantized = is_quantized<Argument>;
template <class Seen, class Input>
inline constexpr bool has_quantized<cast_input<Seen, Input>> = is_quantized<Input>;
template <class... Outputs>
inline constexpr bool has_quantized<output_list<Outputs...>> = (is_quantized<Outputs> || ...);
template <class... Outputs>
inline constexpr bool has_quantized<tuple<const Outputs&...>> = (is_quantized<Outputs> || ...);

/// The same for a typed call with these arguments.
template <class Where, class... Arguments>
void prepare_if_indirect(call_operands& operands) {
  detail::prepare_indirect<(has_quantized<Arguments> || ...), (has_gathered<Arguments> || ...)>(
      operands, cstd::is_same_v<Where, host_t>);
}

}  // namespace stridewise::detail
