// The driver of sw::rowwise.
#pragma once

#include "../plan/row_tile_plan.hpp"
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

/// The plan of `planner` with the largest clusters that fit, if it has one.
template <class Planner>
auto plan_with_clusters(Planner planner, const problem& work, const planning& given, const kernel_source& source,
                        launch_sink& sink) {
  auto plan = planner(work, given, given.device.largest_cluster);
  while (plan && plan->shape.cluster > 1 && !sink.fits_clusters(source, plan->kernel, plan->shape))
    plan = planner(work, given, plan->shape.cluster / 2);
  return plan;
}

/// Whether a GPU with the least shared memory has a plan too, with clusters and without.
template <class Planner>
bool fits_any_gpu(Planner planner, const problem& work, planning given) {
  given.device.shared_bytes = default_shared_bytes;
  return planner(work, given, 1) && planner(work, given, max_cluster);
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
  const problem work = simplify(operands, rows.shape, rows.axes);
  sink.check(work.operands);

  // What sw::explain asks for must also do for a lesser GPU, which may take several passes.
  const planning given{facts, tune, sink.device()};
  if (operands.groups > 0) {
    const auto plan = plan_with_clusters(plan_rows_and_columns, work, given, source, sink);
    if (!plan) return passes.run(sink);
    if (sink.explained() && !fits_any_gpu(plan_rows_and_columns, work, given))
      sink.take_scratch(passes.scratch_bytes(sink));
    void* const partials = sink.take_scratch(plan->scratch_bytes);
    sink.run(source, work, *plan, make_row_column_params(work, *plan, partials));
    run_merge(source, sink, by_columns(work), *plan, partials);
  } else if (const auto tiled = plan_tiled_rows(work, given)) {
    sink.run(source, work, *tiled, make_tiled_reduce_params(work, *tiled, nullptr));
  } else if (const auto plan = plan_with_clusters(plan_rows, work, given, source, sink)) {
    if (sink.explained() && !fits_any_gpu(plan_rows, work, given)) sink.take_scratch(passes.scratch_bytes(sink));
    sink.run(source, work, *plan, make_row_params(work, *plan));
  } else {
    passes.run(sink);
  }
}

}  // namespace stridewise::detail
