// The driver of sw::reduce, and of an elementwise call with reduced outputs.
#pragma once

#include <vector>

#include "../plan/broadcast.hpp"
#include "../plan/make_params.hpp"
#include "../plan/passes.hpp"
#include "../runtime/sink.hpp"
#include "operands.hpp"

namespace stridewise::detail {

/// Merges the states that several blocks left in `partials` for each of the results.
inline void run_merge(const kernel_source& source, launch_sink& sink, const problem& work, const merge_plan& plan,
                      void* partials) {
  map_plan merge;
  merge.kernel = kernel_kind::merge;
  merge.shape = plan.merge_shape;
  sink.run(source, {{}, 2, {work.results, plan.splits}, 2}, merge, make_merge_params(work, plan, partials));
}

/// The results are along the axes that `along` keeps. Without it, each reduced output's shape says.
inline void drive_reduce(call_operands& operands, std::optional<any_axes> along, const kernel_source& source,
                         launch_sink& sink, const tuning& tune) {
  operands.add_counters();
  operand* const counters = std::partition_point(operands.begin(), operands.end(), is_ungrouped) - counter_count;
  const dims shape = broadcast(operands);
  per_operand<output_group> groups;
  if (along) {
    groups.add(resolve_axes(*along, shape, counters[counter_count]));
    line_up_results(operands, shape, groups[0].reduced);
  } else {
    for (operand& each : operands) each.group -= each.group > 0 ? 1 : 0;
    for (int group = 0; group < operands.groups; ++group) groups.add(line_up_reduced(operands, shape, group));
  }
  const reducer_facts reducer = source.facts().reducer;
  check_reduction(operands, shape, groups, reducer.allows_empty);
  if (reducer.needs_positions) counters[0].kind = role::position;
  counters[1].kind = role::result_number;

  // Every pass is planned before any runs, so that none can refuse once something is written.
  struct pass {
    per_operand<operand> operands;
    problem work;
    reduce_plan plan;
    explicit pass(const per_operand<operand>& all) : operands(all) {}
  };
  std::vector<pass> passes;
  passes.reserve(groups.size());
  int64_t scratch_bytes = 0;
  for (size_t group = 0; group < groups.size(); ++group) {
    if (!has_pass(groups, group)) continue;
    auto& [own, work, plan] = passes.emplace_back(operands);
    work = make_pass({own.data(), own.size()}, shape, groups, group);
    if (work.results == 0 || sink.is_host()) continue;
    sink.check(work.operands);
    const planning given{source.facts(), tune, sink.device()};
    plan = plan_reduce(work, given);
    if (sink.explained()) sink.take_scratch(plan.scratch_bytes);  // which a GPU without clusters needs
    const std::optional<reduce_plan> clustered = plan_clusters(work, given, plan);
    if (clustered && sink.fits_clusters(source, clustered->kernel, clustered->shape)) plan = *clustered;
    scratch_bytes = std::max(scratch_bytes, plan.scratch_bytes);
  }

  void* const partials = scratch_bytes > 0 ? sink.take_scratch(scratch_bytes) : nullptr;
  for (const auto& [own, work, plan] : passes) {
    if (work.results == 0) continue;
    if (sink.is_host()) source.run_on_host(work);
    else if (plan.is_tiled()) sink.run(source, work, plan, make_tiled_reduce_params(work, plan, partials));
    else if (plan.pack > 1) sink.run(source, work, plan, make_direct_reduce_params<uint32_t>(work, plan, partials));
    else sink.run(source, work, plan, make_direct_reduce_params<uint64_t>(work, plan, partials));
    if (plan.splits > 1) run_merge(source, sink, work, plan, partials);
  }
}

}  // namespace stridewise::detail
