// Chooses the kernel, the lanes and the chunks of a walk along segments, and makes its parameters.
#pragma once

#include "../kernel/segment_params.hpp"
#include "make_params.hpp"

namespace stridewise::detail {

/// The kept axes come first, and then the terms: `depth` of them for each position along the `ragged` axes.
inline problem simplify_segments(operand_list& operands, const dims& shape, axis_set ragged, axis_set reduced) {
  dims order;
  for (const bool is_ragged : {true, false}) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (contains(ragged, axis) == is_ragged) order.push_back(axis);
    }
  }
  axis_set terms = 0;
  for (int i = 0; i < order.size(); ++i) terms |= contains(reduced, static_cast<int>(order[i])) ? 1U << i : 0;
  return simplify(operands, permute_axes(operands, shape, order), terms, term_order::columns);
}

struct segment_plan : map_plan {
  thread_layout block_layout{};
  int64_t chunk = 1;
  int64_t windows = 0;
  int64_t scratch_bytes = 0;
};

inline bool has_segment_packs(const problem& p, const segment_walk& walk, int pack) {
  const auto packable = [&](const operand& each) {
    return (each.is_uniform && !walk.order) || is_packable_in_segments(p, each, pack);  // the former is read once
  };
  return !contains(p.reduced, 0) && p.extents[0] % pack == 0 && all_of(p.operands, packable) &&
         has_narrow_index(p, p.kept(), pack) && has_narrow_index(p, p.reduced, pack);
}

/// Only the GPU knows the lengths, so the lanes suit the average one. A batch-invariant call goes by nothing that a
/// batch or a layout changes.
inline segment_plan plan_segments(const problem& p, const segment_walk& walk, const planning& given,
                                  bool is_invariant) {
  const segment_tuning& tune = given.tune.segments;
  const operand* const lead = find_order(p.operands);
  const int64_t term_stride = lead && p.reduced != 0 ? std::abs(lead->strides[__builtin_ctz(p.reduced)]) : 0;
  const bool is_along = contains(p.reduced, 0) || (term_stride != 0 && term_stride < std::abs(lead->strides[0]));
  const int pack = given.facts.segment_pack();

  segment_plan plan;
  plan.pack = !is_invariant && !is_along && pack > 1 && has_segment_packs(p, walk, pack) ? pack : 1;
  plan.kernel = plan.pack > 1 ? kernel_kind::packed_segments : kernel_kind::segments;
  const int64_t average = is_invariant || walk.takes_firsts ? 0 : p.terms / std::max<int64_t>(walk.offsets.count, 1);
  const int64_t lanes = is_along ? std::min<int64_t>(floor_pow2(average / call_facts::segment_unroll), 32)
                                 : std::min(floor_pow2(average / tune.lane_terms), tune.most_lanes);
  plan.block_layout = make_thread_layout(lanes, tune.threads / lanes, is_along);

  // Longer chunks take less scratch, and shorter ones leave no thread working alone at the end.
  const int64_t state_bytes = given.facts.reducer.state_bytes;
  const auto scratch_for = [&](int64_t chunk) {
    return p.terms > chunk ? 2 * ceil_div(p.terms, chunk) * p.results * state_bytes : 0;
  };
  plan.chunk = is_invariant ? tune.invariant_chunk : tune.least_chunk * lanes;
  while (!is_invariant && scratch_for(plan.chunk) > given.tune.min_scratch_limit &&
         plan.chunk < tune.least_chunk * lanes * state_bytes)
    plan.chunk *= 2;
  plan.scratch_bytes = scratch_for(plan.chunk);
  plan.windows = walk.takes_firsts || (state_bytes > 0 && p.terms <= plan.chunk) ? 0 : ceil_div(p.terms, plan.chunk);
  plan.shape = {ceil_div((plan.windows + walk.offsets.count) * (p.results / plan.pack), plan.block_layout.width),
                tune.threads, is_along || lanes == 1 ? 0 : tune.threads * plan.pack * state_bytes};
  if (plan.shape.grid > usual_tuning.max_grid)
    fail("the call has too many segments and columns for one grid; split it");
  return plan;
}

/// `length` is that of the ragged axes.
template <class Index>
kernel_params<segment_params<Index>> make_segment_params(const problem& p, const segment_walk& walk, int64_t length,
                                                         const segment_plan& plan, void* partials) {
  kernel_params<segment_params<Index>> made(p);
  segment_params<Index>& params = made.params;
  static_cast<segment_walk&>(params) = walk;
  detail::number(params.columns, made.records, p, p.kept(), plan.pack);
  detail::number(params.terms, made.records, p, p.reduced);
  for (const operand& each : p.operands) {
    made.records[p.number_of(each)].per_segment = each.per_segment;
    const bool is_position = each.kind == role::position || (each.counted && *each.counted != first_axes(max_rank));
    made.records[p.number_of(each)].counts_from_start = is_position && !walk.order;
  }
  params.length = length;
  params.depth = length > 0 ? p.terms / length : 0;
  params.by_depth = divisor<Index>::of(static_cast<Index>(std::max<int64_t>(params.depth, 1)));
  params.column_packs = divisor<uint64_t>::of(static_cast<uint64_t>(p.results / plan.pack));
  params.block_layout = plan.block_layout;
  params.chunk_log2 = floor_log2(plan.chunk);
  params.windows = plan.windows;
  params.items = plan.windows + walk.offsets.count;
  params.alternating = std::min(plan.windows, walk.offsets.count);
  params.partials = static_cast<char*>(partials);
  return made;
}

}  // namespace stridewise::detail
