// The passes of a reduction: one, unless a call's reduced outputs differ in their axes.
#pragma once

#include "check.hpp"
#include "problem.hpp"

namespace stridewise::detail {

/// What the planner knows of one group of reduced outputs.
struct output_group {
  axis_set reduced = 0;
};

using group_list = per_operand<output_group>;

/// A pass belongs to the last of the groups that share its axes.
inline bool has_pass(const group_list& groups, size_t group) {
  const auto same_axes = [&](const output_group& other) { return other.reduced == groups[group].reduced; };
  return std::none_of(groups.begin() + static_cast<int>(group) + 1, groups.end(), same_axes);
}

/// `allows_empty` has a bit for each group.
inline void check_reduction(operand_list operands, const dims& shape, const group_list& groups, uint64_t allows_empty) {
  const auto differs = [&](const output_group& group) { return group.reduced != groups[0].reduced; };
  check_memory(operands, shape.size(), any_of(groups, differs));
  if (count_elements(shape) > 0) return;
  for (const operand& each : operands) {
    if (each.kind != role::output || each.array->size() == 0 || (allows_empty >> each.group & 1) != 0) continue;
    fail(each.name(), " is reduced over no elements of the shape ", shape, ", and its reducer has no result for that");
  }
}

/// Turns a copy of the call's operands into one group's pass. Only the last pass stores the
/// whole-shaped outputs, since they may replace the inputs.
inline problem make_pass(operand_list operands, const dims& shape, const group_list& groups, size_t group) {
  const axis_set reduced = groups[group].reduced;
  for (operand& each : operands) {
    const bool is_used = each.group == whole_shape ? each.kind != role::output || group + 1 == groups.size()
                                                   : groups[static_cast<size_t>(each.group)].reduced == reduced;
    if (is_used) continue;
    each.kind = role::none;
    each.data = nullptr;
    std::fill_n(each.strides, shape.size(), 0);
  }
  return simplify(operands, shape, reduced);
}

}  // namespace stridewise::detail
