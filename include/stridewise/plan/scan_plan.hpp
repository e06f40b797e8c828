// Orders a scan's axes, chooses its kernel and its tiles, and makes its parameters.
#pragma once

#include "../kernel/scan_params.hpp"
#include "map_plan.hpp"
#include "numbering.hpp"

namespace stridewise::detail {

/// Its reduced axes are those of the steps, and the kept ones those of the columns.
struct scan_problem : problem {
  int64_t length;  // of a row
  bool is_reversed;
  bool is_along;  // neighbouring steps are closer in memory than neighbouring columns
  const segment_offsets* offsets;
};

/// With segments, or in a batch-invariant call, all the kept axes are columns.
inline scan_problem simplify_scan(operand_list& operands, const dims& shape, axis_set along, bool is_reversed,
                                  const segment_offsets* offsets, bool is_invariant) {
  const operand& lead = *find_lead(operands);
  int last = -1;  // of the scan's axes that are longer than 1
  int count = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (contains(along, axis) && shape[axis] > 1) last = axis, ++count;
  }
  const bool has_plain_rows = !offsets && !is_invariant;
  if (has_plain_rows && count == 1 && lead.strides[last] < 0) {  // so that flipped views keep their packs
    reverse_axis(operands, last, shape[last]);
    is_reversed ^= lead.strides[last] > 0;
  }

  const auto pace = [&](int64_t axis) { return axis < 0 ? 0 : std::abs(lead.strides[axis]); };
  dims order;
  for (int axis = 0; has_plain_rows && axis < shape.size(); ++axis) {
    if (contains(along, axis) || pace(axis) <= pace(last)) continue;
    order.push_back(axis);
    for (int i = order.size() - 1; i > 0 && pace(order[i - 1]) < pace(order[i]); --i) std::swap(order[i - 1], order[i]);
  }
  axis_set steps = along;
  for (const int64_t axis : order) steps |= 1U << axis;
  bool is_along = true;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (contains(along, axis)) order.push_back(axis);
    is_along &= contains(steps, axis) || shape[axis] == 1 || pace(axis) >= pace(last);
  }
  if (is_invariant) is_along = shape.size() == 0 || contains(along, shape.size() - 1);
  const int step_axes = order.size();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!contains(steps, axis)) order.push_back(axis);
  }
  const problem p =
      simplify(operands, permute_axes(operands, shape, order), first_axes(step_axes), term_order::columns);
  return {p, volume_of(shape.begin(), shape.size(), along), is_reversed, is_along, offsets};
}

struct scan_plan : map_plan {
  int64_t step_terms = 1;
  int64_t width = 1;
  int64_t tile_steps = 1;
  int64_t tiles = 1;
  int64_t radix = 1;
  int64_t tiles_ahead = 0;
  int64_t levels = 0;
  int64_t link_words = 0;
};

/// A batch-invariant call goes by nothing that a batch or a layout changes.
inline scan_plan plan_scan(const scan_problem& p, const planning& given, bool is_invariant) {
  const scan_tuning& tune = given.tune.scan;
  const call_facts& facts = given.facts;
  const bool has_columns = !contains(p.reduced, 0);
  const int pack = has_columns ? facts.scan_column_pack() : facts.pack();
  const bool has_packs = pack > 1 && !is_invariant && p.extents[0] % pack == 0 &&
                         (has_columns ? !p.is_along : p.length % pack == 0 && !p.offsets) &&
                         all_of(p.operands, [&](const operand& each) { return is_packable(p, each, pack); }) &&
                         has_narrow_index(p, p.kept(), pack) && has_narrow_index(p, p.reduced, pack);
  scan_plan plan;
  plan.kernel = !has_packs ? kernel_kind::scan : has_columns ? kernel_kind::column_scan : kernel_kind::packed_scan;
  plan.pack = has_packs ? pack : 1;
  plan.step_terms = has_columns ? 1 : plan.pack;
  const int64_t column_pack = plan.pack / plan.step_terms;
  const int64_t columns = p.results / column_pack;
  const int64_t steps = p.terms / plan.step_terms;
  const int64_t unroll = facts.scan_unroll(plan.pack);
  const int64_t state_bytes = column_pack * facts.reducer.state_bytes;

  const int64_t widest = std::min(has_packs ? tune.packed_width : 32, floor_pow2(tune.row_bytes / state_bytes));
  const int64_t for_short_rows = floor_pow2(32 * unroll / steps);  // which would leave a warp's lanes idle
  plan.width = std::min(widest, p.is_along ? for_short_rows : widest);
  if (!is_invariant) plan.width = std::min(plan.width, ceil_pow2(columns));
  const int64_t threads = std::clamp<int64_t>(ceil_pow2(ceil_div(steps, unroll)) * plan.width, 32, tune.threads);
  plan.tile_steps = threads / plan.width * unroll;
  plan.tiles = ceil_div(steps, plan.tile_steps);
  plan.radix = std::max(32 / plan.width, tune.least_radix);

  const int64_t row_steps = p.length / plan.step_terms;
  if (plan.tiles > 1 && (p.offsets || plan.tile_steps % row_steps != 0)) {
    const int64_t farthest = std::min(plan.tiles - 1, ceil_div(row_steps, plan.tile_steps));
    const int64_t groups = ceil_div(columns, plan.width);
    const int64_t ahead = tune.tiles_ahead * given.device.sm_count;
    plan.tiles_ahead = std::min((ahead + groups / 2) / groups, plan.tiles - 1);
    plan.link_words = 1;
    for (int64_t span = 1; span <= farthest; span *= plan.radix, ++plan.levels)
      plan.link_words += (plan.tiles / span + 1) * columns * ceil_div(state_bytes, 4);
  }
  plan.shape = {plan.tiles * ceil_div(columns, plan.width), threads,
                scan_header_bytes + (threads / 32 + plan.levels) * plan.width * state_bytes};
  if (plan.shape.grid > usual_tuning.max_grid) fail("the scan has too many rows for one grid; split it");
  return plan;
}

template <class Index>
kernel_params<scan_params<Index>> make_scan_params(const scan_problem& p, const scan_plan& plan, void* links) {
  kernel_params<scan_params<Index>> made(p);
  scan_params<Index>& params = made.params;
  detail::number(params.columns, made.records, p, p.kept(), plan.pack);
  detail::number(params.steps, made.records, p, p.reduced, plan.pack);
  const int64_t columns = p.results * plan.step_terms / plan.pack;
  params.column_count = static_cast<Index>(columns);
  params.step_count = static_cast<Index>(p.terms / plan.step_terms);
  params.row_steps = divisor<Index>::of(static_cast<Index>(p.length / plan.step_terms));
  if (p.offsets) params.offsets = *p.offsets;
  params.is_reversed = p.is_reversed;
  params.width_log2 = floor_log2(plan.width);
  params.tile_log2 = floor_log2(plan.tile_steps);
  params.groups = divisor<uint32_t>::of(static_cast<uint32_t>(std::max<int64_t>(plan.shape.grid / plan.tiles, 1)));
  params.tiles = static_cast<uint32_t>(plan.tiles);
  params.steps_ahead = static_cast<Index>(plan.tiles_ahead * plan.tile_steps);
  params.radix_log2 = floor_log2(plan.radix);
  params.levels = static_cast<uint32_t>(plan.levels);
  params.links = static_cast<uint64_t*>(links);
  params.link_words = static_cast<uint64_t>(plan.link_words);
  return made;
}

}  // namespace stridewise::detail
