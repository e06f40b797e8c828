// Plans a pass over rows that are not innermost, or that share each cache line with others.
#pragma once

#include "reduce_plan.hpp"

namespace stridewise::detail {

/// Whether an operand can be read by packs that run on through the first `rank` axes.
inline bool has_packs_through(const problem& p, const operand& each, int rank, int pack) {
  if (each.group != whole_shape || each.is_uniform || each.kind == role::result_number) return true;
  for (int axis = 1; axis < rank; ++axis) {
    if (each.strides[axis] != each.strides[axis - 1] * p.extents[axis - 1]) return false;
  }
  operand merged = each;
  std::fill(merged.strides + 1, merged.strides + rank, 0);
  return is_packable(p, merged, pack);
}

/// The axis to step along: the longest along which no uniform input changes, after the first where one does.
/// None, if the elements of one row lie together in such long runs that the other kernels do well.
inline axis_set choose_steps(const problem& p, const planning& given) {
  axis_set steps = given.facts.reducer.state_bytes > 0 ? p.reduced : first_axes(p.rank);
  for (const operand& each : p.operands) steps &= each.is_uniform ? ~p.axes_of(each) : ~0U;
  const axis_set within_run = steps & ~(steps + 1);
  const int64_t run = p.volume(within_run);
  const int64_t size = std::max(given.facts.widest_input, given.facts.widest_output);
  if (run > 1 && run * size >= given.tune.strips.max_run_bytes) return 0;
  axis_set longest = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (contains(steps & ~within_run, axis) && p.extents[axis] > p.volume(longest)) longest = 1U << axis;
  }
  return longest;
}

[[gnu::cold]] inline std::optional<reduce_plan> lay_out_strips(const problem& whole, const planning& given) {
  const strip_tuning& tune = given.tune.strips;
  const call_facts& facts = given.facts;
  const int pack = facts.strip_pack();
  const problem p = whole.along(choose_steps(whole, given));
  if (p.reduced == 0 || whole.terms == 0 || (facts.uniform_inputs != 0 && p.terms < tune.min_steps))
    return std::nullopt;
  const axis_set across = p.reduced - 1;
  int rank = 1;
  while (contains(across, rank) && p.volume(first_axes(rank)) % pack != 0) ++rank;
  const auto has_packs = [&](const operand& each) { return has_packs_through(p, each, rank, pack); };
  if (p.volume(first_axes(rank)) % pack != 0 || !all_of(p.operands, has_packs) || !has_narrow_index(p, p.kept(), 1) ||
      !has_narrow_index(p, p.reduced, 1))
    return std::nullopt;

  // A strip's lanes read neighbouring rows of memory, and take fewer steps each only to fill the GPU.
  const int64_t strips = p.results / pack;
  const int64_t steps =
      std::clamp<int64_t>(strips * p.terms / (gpu{}.sm_count * tune.threads), facts.strip_unroll, tune.thread_steps);
  const int64_t narrowest = std::min(p.volume(across) / pack, tune.width);
  const int64_t lanes = std::clamp<int64_t>(p.terms / steps, 1, tune.threads / narrowest);
  reduce_plan plan;
  plan.kernel = kernel_kind::strips;
  plan.pack = pack;
  plan.block_layout = make_thread_layout(lanes, std::min(tune.threads / narrowest / lanes * narrowest, strips), false);
  plan.groups = ceil_div(strips, plan.block_layout.width);
  const int64_t threads = round_up(lanes * plan.block_layout.width, 32);
  const int64_t state_bytes = facts.reducer.state_bytes;
  plan.shape = {0, threads, merge_bytes(plan.block_layout, threads, pack * state_bytes)};
  const int64_t sm_blocks = facts.uniform_inputs != 0 ? tune.wave_blocks : tune.light_wave_blocks;
  const auto to_fill_sms = [&](int sms) {
    return splits_for_wave(given.tune.reduce, sms, plan.groups, sm_blocks, sm_blocks);
  };
  // No GPU takes more scratch than an H100.
  const int64_t to_fill = std::min(to_fill_sms(given.device.sm_count), to_fill_sms(gpu{}.sm_count));
  if (state_bytes == 0) {
    plan.finished = p.reduced;
    plan.splits = std::max<int64_t>(std::min(to_fill, p.terms / (lanes * steps)), 1);
  } else {
    split_terms(p, given, p.terms, lanes * steps, to_fill, plan);
    if (p.reduced != whole.reduced) plan.scratch_bytes = plan.splits * p.results * state_bytes;
  }
  plan.shape.grid = plan.groups * plan.splits;
  if (plan.scratch_bytes > scratch_limit(p, given.tune) || plan.shape.grid > given.tune.max_grid) return std::nullopt;
  return plan;
}

/// Nothing, if another kernel suits better. The plan's finished axes are those of the steps, in a map too.
inline std::optional<reduce_plan> plan_strips(const problem& p, const planning& given) {
  if (given.facts.strip_pack() == 1) return std::nullopt;
  return lay_out_strips(p, given);
}

/// Makes a plan start where it would have ended. `operands` are those of `p`.
inline void reverse_strips(const problem& p, operand_list& operands, reduce_plan& plan) {
  const auto steps = static_cast<int>(floor_log2(plan.finished));
  reverse_axis(operands, steps, p.extents[steps]);
  plan.is_reversed = true;
}

}  // namespace stridewise::detail
