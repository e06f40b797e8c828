// The driver of sw::rowwise.
#pragma once

#include "row_passes.hpp"

namespace stridewise::detail {

/// Checks the operands, which have their counters, and lines them up.
inline row_shape check_rows(call_operands& operands, any_axes along, uint64_t per_row_inputs) {
  const auto is_output = [](const operand& each) { return each.kind == role::output; };
  row_shape rows{broadcast(operands, false)};
  rows.axes = resolve_axes(along, rows.shape, *std::find_if(operands.begin(), operands.end(), is_output));
  line_up_results(operands, rows.shape, rows.axes);
  for (int group = 1; group <= operands.groups; ++group) line_up_reduced(operands, rows.shape, group);
  check_memory(operands, rows.shape.size(), true);
  for (const operand& each : operands) {
    // A row with no elements has no first one, at which a per-row output could be worked out.
    if (is_row_output(each) && rows.length() == 0 && each.array->size() > 0)
      fail(each, " is written for each row, but the rows of the shape ", rows.shape, " are empty");
    if (each.kind != role::input || !is_ungrouped(each) || (per_row_inputs >> each.number & 1) == 0) continue;
    for (int axis = 0; axis < rows.shape.size(); ++axis) {
      if (contains(rows.axes, axis) && each.strides[axis] != 0)
        fail(each, " must be the same along a row; give it the shape ", rows.kept(), ", or pass sw::per_row of it");
    }
  }
  return rows;
}

/// Batch-invariant rows stay on the chip only if their axes are the last. A kept axis between them would come and go
/// with the batch.
inline term_order invariant_row_order(const row_shape& rows, int pack) {
  const axis_set kept = first_axes(rows.shape.size()) & ~rows.axes;
  return (kept & (kept + 1)) == 0 ? invariant_order(rows.shape, rows.axes, pack) : term_order::elements;
}

/// The plan of `planner` with the largest clusters that fit, if it has one.
template <class Planner>
auto plan_with_clusters(Planner planner, const problem& work, const planning& given, const kernel_source& source,
                        launch_sink& sink) {
  auto plan = planner(work, given, given.device.largest_cluster);
  while (plan && plan->shape.cluster > 1 && !sink.fits_clusters(source, plan->kernel, plan->shape))
    plan = planner(work, given, plan->shape.cluster / 2);
  return plan;
}

/// A plan takes more scratch than the usual limit only if it can have it.
template <class Planner>
auto plan_within_scratch(const Planner& planner, planning given, const launch_sink& sink) {
  given.spare_scratch = given.tune.spare_scratch;
  auto plan = planner(given);
  given.spare_scratch = 0;
  if (plan && !sink.has_scratch_for(plan->scratch_bytes)) plan = planner(given);
  return plan;
}

/// Whether a GPU with the least shared memory has a plan too, with clusters and without.
template <class Planner>
bool fits_any_gpu(Planner planner, const problem& work, planning given) {
  given.device.shared_bytes = default_shared_bytes;
  return planner(work, given, 1) && planner(work, given, max_cluster);
}

/// A merge for each set of axes that some outputs are reduced over.
inline void merge_reduced_outputs(const kernel_source& source, launch_sink& sink, const tuning& tune,
                                  const problem& work, const merge_plan& plan, void* partials) {
  for (const operand& first : work.operands) {
    const auto is_alike = [&](const operand& each) {
      return is_reduced_output(each) && work.axes_of(each) == work.axes_of(first);
    };
    if (std::find_if(work.operands.begin(), work.operands.end(), is_alike) != &first) continue;
    operand_list operands = work.operands;
    for (operand& each : operands) {
      if (is_reduced_output(each) && !is_alike(each)) each.data = nullptr;
    }
    const problem alike{work, operands};
    run_merge(source, sink, tune.reduce, alike.along(first_axes(work.rank) & ~work.axes_of(first)), plan, partials);
  }
}

/// One launch for all the groups of outputs, and a merge for each that it leaves in scratch.
inline void run_tiled_groups(const kernel_source& source, launch_sink& sink, const tuning& tune, const problem& work,
                             const tiled_groups_plan& plan) {
  char* const scratch = static_cast<char*>(sink.take_scratch(plan.scratch_bytes));
  sink.run(source, work, plan, make_tiled_groups_params(work, plan, source.facts(), scratch));
  for (int number = 0; number < max_tiled_groups; ++number) {
    const group_plan& group = plan.each_group[number];
    if (group.splits == 1) continue;
    operand_list operands = work.operands;
    for (operand& each : operands) {
      if (each.kind == role::output && each.group != group.output->group) each.data = nullptr;
    }
    run_merge(source, sink, tune.reduce, problem{work, operands}.along(group.finished), group,
              scratch + group.scratch_base, number);
  }
}

inline void drive_rowwise(call_operands& described, any_axes along, const row_sources& sources, launch_sink& sink,
                          const tuning& tune) {
  if (any_of(described, [](const operand& each) { return each.is_uniform; }))
    line_up_per_row_inputs(described, find_rows(described, along));
  call_operands operands = described;
  operands.add_counters();
  const kernel_source& source = sources.on_chip;
  const call_facts& facts = source.facts();
  const row_shape rows = check_rows(operands, along, facts.per_row_inputs);
  const row_passes passes{described, along, rows, sources, tune};
  if (sink.is_host()) return passes.run(sink);

  // Positions also keep the rows from being reversed, so that each one's first element stays first.
  const bool has_row_outputs = any_of(operands, is_row_output);
  operands.use_counters(facts.mapped, facts.reducer.needs_positions || has_row_outputs, has_row_outputs);
  const term_order order = sink.is_batch_invariant ? invariant_row_order(rows, facts.row_pack()) : term_order::any;
  problem work = simplify(operands, rows.shape, rows.axes, order);
  sink.check(work.operands);

  const planning given{facts, tune, sink.device()};
  const auto plan_groups = [&] {
    return plan_within_scratch([&](const planning& own) { return plan_tiled_groups(work, own); }, given, sink);
  };
  const auto run_in_tiles = [&] {
    if (work.is_invariant()) return false;
    if (operands.groups == 0) {
      const auto plan = plan_tiled_rows(work, given);
      if (plan) sink.run(source, work, *plan, make_tiled_reduce_params(work, *plan, nullptr));
      return plan.has_value();
    }
    const auto plan = plan_groups();
    if (!plan) return false;
    if (sink.explained() && plan->shape.shared_bytes > default_shared_bytes)
      sink.take_scratch(passes.scratch_bytes(sink));
    run_tiled_groups(source, sink, tune, work, *plan);
    return true;
  };
  const auto run_otherwise = [&] {
    const bool are_tiled = run_in_tiles();
    sink.review_refused_rows(work, given, are_tiled);
    if (!are_tiled) passes.run(sink);
  };
  if (operands.groups == 0 && prefers_tiles(work, given) && run_in_tiles()) return;
  const bool has_packs = !work.is_invariant() || order == term_order::packs;
  if (!has_packs || !contains(work.reduced, 0) || (operands.groups > 0 && !facts.reduces_on_chip()))
    return run_otherwise();
  move_last(work, operands, work.kept());

  const auto run = [&](auto planner, auto make_params) {
    const auto plan = plan_within_scratch(
        [&](const planning& own) { return plan_with_clusters(planner, work, own, source, sink); }, given, sink);
    if (!plan) return run_otherwise();
    sink.review_rows(work, *plan);
    // What sw::explain asks for must also do for a lesser GPU, which may take tiles or several passes.
    if (sink.explained() && !fits_any_gpu(planner, work, given)) {
      sink.take_scratch(passes.scratch_bytes(sink));
      if (const auto tiles = plan_groups()) sink.take_scratch(tiles->scratch_bytes);
    }
    void* const partials = sink.take_scratch(plan->scratch_bytes);
    sink.run(source, work, *plan, make_params(work, *plan, partials));
    merge_reduced_outputs(source, sink, tune, work, *plan, partials);
  };
  if (!needs_column_states(work, given)) return run(plan_rows, make_row_params);
  move_last(work, operands, work.kept() & axes_of_reduced_outputs(work));
  run(plan_rows_and_columns, make_row_column_params);
}

}  // namespace stridewise::detail
