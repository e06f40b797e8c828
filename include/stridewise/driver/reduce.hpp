// The driver of sw::reduce, and of an elementwise call with reduced outputs.
#pragma once

#include "../plan/broadcast.hpp"
#include "../plan/check.hpp"
#include "../plan/make_params.hpp"
#include "../runtime/sink.hpp"
#include "operands.hpp"

namespace stridewise::detail {

/// Merges the states that a kernel left in `partials` into the results of `work`.
inline void run_merge(const kernel_source& source, launch_sink& sink, const reduce_tuning& tune, const problem& work,
                      const merge_plan& plan, void* partials, int group = -1) {
  const call_facts& facts = source.facts();
  operand_list operands = work.operands;
  problem states{work, operands, work.results};
  lay_out_states(states, operands[facts.mapped + 1], plan);
  const thread_layout block_layout = lay_out_merge(states, tune);
  const launch_shape shape{ceil_div(work.results, block_layout.width), tune.column_threads,
                           merge_bytes(block_layout, tune.column_threads, facts.merged().state_bytes)};
  sink.run(source, {2, {work.results, states.terms}, 2}, {kernel_kind::merge, 1, shape},
           make_merge_params(work, states, block_layout, partials, group));
}

/// A reduction takes a pass for each set of axes among its groups of outputs.
struct reduce_passes {
  const dims& shape;
  const per_operand<axis_set>& groups;
  const kernel_source& source;
  launch_sink& sink;
  const tuning& tune;
  bool is_invariant;
  bool goes_backward;
  const call_operands::scattered_groups* scattered;

  /// Plans the pass of `group`, has the earlier ones run, and then runs it. So all are planned before anything is
  /// written, and share one scratch, which it returns.
  [[gnu::noinline]] void* run(operand_list& operands, int group, int64_t scratch_bytes = 0) const {
    int earlier = group - 1;
    while (earlier >= 0 && std::count(groups.begin() + earlier, groups.end(), groups[earlier]) > 1) --earlier;
    operand_list of_earlier;
    if (earlier >= 0) of_earlier = operands;

    if ((source.facts().reducer.scattered >> group & 1) != 0) {  // such a call may ask for its scratch again
      void* const partials = earlier >= 0 ? run(of_earlier, earlier, scratch_bytes) : sink.take_scratch(scratch_bytes);
      scattered->reduce(leave_out_others(operands, group), shape, group, source, sink, tune);
      return partials;
    }

    const term_order order =
        is_invariant ? invariant_order(shape, groups[group], source.facts().pack()) : term_order::any;
    const problem work = simplify(leave_out_others(operands, group), shape, groups[group], order);
    reduce_plan plan = plan_pass(work);
    if (goes_backward && plan.kernel == kernel_kind::strips) reverse_strips(work, operands, plan);
    scratch_bytes = std::max(scratch_bytes, plan.scratch_bytes);
    void* const partials = earlier >= 0 ? run(of_earlier, earlier, scratch_bytes) : sink.take_scratch(scratch_bytes);
    if (work.results == 0) return partials;

    if (sink.is_host()) source.run_on_host(work);
    else if (plan.kernel == kernel_kind::strips) sink.run(source, work, plan, make_strip_params(work, plan, partials));
    else if (plan.is_tiled()) sink.run(source, work, plan, make_tiled_reduce_params(work, plan, partials));
    else if (plan.pack > 1) sink.run(source, work, plan, make_direct_reduce_params<uint32_t>(work, plan, partials));
    else sink.run(source, work, plan, make_direct_reduce_params<uint64_t>(work, plan, partials));
    if (plan.scratch_bytes > 0) run_merge(source, sink, tune.reduce, work, plan, partials);
    return partials;
  }

 private:
  /// Only the last pass stores the whole-shaped outputs, since they may replace the inputs. If some are quantised, that
  /// is still to come.
  operand_list& leave_out_others(operand_list& operands, size_t group) const {
    const bool stores = group + 1 == groups.size() && !source.facts().quantizes;
    for (operand& each : operands) {
      if (is_ungrouped(each) ? !each.is_output() || stores : groups[each.group] == groups[group]) continue;
      each.kind = role::none;
      each.data = nullptr;
      each.quantized = nullptr;
      each.indexed = nullptr;
      std::fill_n(each.strides, shape.size(), 0);
    }
    return operands;
  }

  reduce_plan plan_pass(const problem& work) const {
    reduce_plan plan;
    if (work.results == 0 || sink.is_host()) return plan;
    sink.check(work.operands);
    const planning given{source.facts(), tune, sink.device()};
    if (is_invariant) {
      plan = plan_invariant_reduce(work, given);
      sink.review(work, given, plan);
      return plan;
    }
    if (const auto strips = plan_strips(work, given)) return *strips;
    plan = plan_reduce(work, given);
    sink.review(work, given, plan);
    if (sink.explained()) sink.take_scratch(plan.scratch_bytes);  // which a GPU without clusters needs
    const std::optional<reduce_plan> clustered = plan_clusters(work, given, plan);
    if (clustered && sink.fits_clusters(source, clustered->kernel, clustered->shape)) plan = *clustered;
    return plan;
  }
};

/// The results are along the axes that `along` keeps. If it is null, each reduced output's shape says.
inline void drive_reduce(call_operands& operands, const any_axes* along, const kernel_source& source, launch_sink& sink,
                         const tuning& tune) {
  if (operands.drive_instead) return operands.drive_instead(operands, source, sink, tune);
  operands.add_counters();
  const call_facts& facts = source.facts();
  const dims shape = broadcast(operands);
  per_operand<axis_set> groups;
  if (along) {
    groups.add(resolve_axes(*along, shape, operands[facts.mapped + counter_count]));
    line_up_results(operands, shape, groups[0]);
  } else {
    for (operand& each : operands) each.group -= each.group > 0 ? 1 : 0;
    for (int group = 0; group < operands.groups; ++group) groups.add(operands.line_up_group(shape, group));
  }
  check_memory(operands, shape.size(),
               facts.quantizes || facts.reducer.scattered != 0 ||
                   any_of(groups, [&](axis_set each) { return each != groups[0]; }));
  for (const operand& each : operands) {
    const bool needs_terms = each.kind == role::output && each.group >= 0 && !each.indexed &&
                             (facts.reducer.allows_empty >> each.group & 1) == 0;
    if (needs_terms && each.array->size() > 0 && count_elements(shape) == 0)
      fail(each, " is reduced over no elements of the shape ", shape, ", and its reducer has no result for that");
  }
  for (int group = 0; facts.positions.per_term > 0 && group < static_cast<int>(groups.size()); ++group)
    check_positions(operands, facts.positions, group, volume_of(shape.begin(), shape.size(), groups[group]));
  operands.use_counters(facts.mapped, facts.reducer.needs_positions, true);
  const bool is_invariant = sink.is_batch_invariant && (facts.widest_output == 0 || operands.continues_reduction);
  reduce_passes{shape, groups, source, sink, tune, is_invariant, operands.goes_backward, operands.scattered}.run(
      operands, static_cast<int>(groups.size()) - 1);
}

}  // namespace stridewise::detail
