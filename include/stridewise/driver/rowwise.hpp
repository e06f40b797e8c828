// The driver of sw::rowwise.
#pragma once

#include "row_passes.hpp"

namespace stridewise::detail {

/// Checks the operands, which have their counters, and lines them up.
inline row_shape check_rows(call_operands& operands, any_axes along, const call_facts& facts) {
  const auto is_output = [](const operand& each) { return each.is_output(); };
  row_shape rows{broadcast(operands, false)};
  rows.axes = resolve_axes(along, rows.shape, *std::find_if(operands.begin(), operands.end(), is_output));
  line_up_results(operands, rows.shape, rows.axes);
  for (int group = whole_shape; group <= operands.groups; ++group) {
    const axis_set reduced = group > 0 ? operands.line_up_group(rows.shape, group) : rows.axes;
    check_positions(operands, facts.positions, group, volume_of(rows.shape.begin(), rows.shape.size(), reduced));
  }
  check_memory(operands, rows.shape.size(), true);
  for (const operand& each : operands) {
    // A row with no elements has no first one, at which a per-row output could be worked out.
    if (is_row_output(each) && rows.length() == 0 && each.array->size() > 0)
      fail(each, " is written for each row, but the rows of the shape ", rows.shape, " are empty");
    if (!each.is_input() || !is_ungrouped(each) || (facts.per_row_inputs >> each.number & 1) == 0) continue;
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

/// Whether a row stays on the chip changes its bits, so where a batch-invariant call's codes lie must have no say in
/// that.
[[gnu::cold]] inline void check_invariant_codes(const call_operands& operands, int pack) {
  for (const operand& each : operands) {
    if (!is_quantized_output(each)) continue;
    const quantized_arrays& own = *each.quantized;
    const block_shape& blocks = own.format.blocks;
    const int last = own.codes.rank() - 1;
    const bool could_stay = blocks.rows == 1 && blocks.own_axis(last + 1) == last && own.shape()[last] % pack == 0;
    if (could_stay && own.codes.size() > 0 && !own.has_packs_along(each.array->strides()[last], pack))
      fail("in a batch-invariant call, the q of ", each, " needs aligned rows with a unit stride");
  }
}

/// With the largest clusters that fit. `planner` takes a limit for their size, and gives an optional plan.
template <class Planner>
auto plan_with_clusters(const Planner& planner, int largest, const kernel_source& source, launch_sink& sink) {
  auto plan = planner(largest);
  while (plan && plan->shape.cluster > 1 && !sink.fits_clusters(source, plan->kernel, plan->shape))
    plan = planner(plan->shape.cluster / 2);
  return plan;
}

/// Chooses among the row kernels, the tiled ones and several passes, and runs the first that has a plan.
class row_driver {
 public:
  row_driver(call_operands& operands, problem& work, const row_passes& passes, launch_sink& sink)
      : operands_(operands),
        work_(work),
        passes_(passes),
        source_(passes.sources.on_chip),
        sink_(sink),
        given_(source_.facts(), passes.tune, sink.device()) {}

  void run() {
    const bool tries_tiles_first = operands_.groups == 0 && prefers_tiles(work_, given_);
    if ((tries_tiles_first && run_in_tiles()) || run_in_rows()) return;
    const bool are_tiled = !tries_tiles_first && run_in_tiles();
    sink_.review_refused_rows(work_, given_, are_tiled);
    if (!are_tiled) passes_.run(sink_);
  }

 private:
  bool run_in_rows() {
    const bool has_packs = !work_.is_invariant() || work_.order == term_order::packs;
    if (!has_packs || !contains(work_.reduced, 0) || (operands_.groups > 0 && !given_.facts.reduces_on_chip()))
      return false;
    move_last(work_, operands_, work_.kept());
    if (!needs_column_states(work_, given_)) return run_in_rows(plan_rows, make_row_params);
    move_last(work_, operands_, work_.kept() & axes_of_reduced_outputs(work_));
    return run_in_rows(plan_rows_and_columns, make_row_column_params);
  }

  template <class Planner, class MakeParams>
  bool run_in_rows(Planner planner, MakeParams make_params) const {
    const auto plan = plan_within_scratch([&](const planning& own) {
      const auto with = [&](int cluster) { return planner(work_, own, cluster); };
      return detail::plan_with_clusters(with, own.device.largest_cluster, source_, sink_);
    });
    if (!plan) return false;
    sink_.review_rows(work_, *plan);
    // What sw::explain asks for must also do for a lesser GPU, which may take tiles or several passes.
    if (sink_.explained() && !fits_any_gpu(planner)) {
      sink_.take_scratch(passes_.scratch_bytes(sink_));
      if (const auto tiles = plan_groups()) sink_.take_scratch(tiles->scratch_bytes);
    }
    void* const partials = sink_.take_scratch(plan->scratch_bytes);
    sink_.run(source_, work_, *plan, make_params(work_, *plan, partials));

    // A merge for each set of axes that some outputs are reduced over.
    for (const operand& first : operands_) {
      const auto is_alike = [&](const operand& each) {
        return is_reduced_output(each) && work_.axes_of(each) == work_.axes_of(first);
      };
      if (std::find_if(operands_.begin(), operands_.end(), is_alike) == &first)
        merge(is_alike, first_axes(work_.rank) & ~work_.axes_of(first), *plan, partials);
    }
    return true;
  }

  bool run_in_tiles() const {
    if (work_.is_invariant() || given_.facts.quantizes) return false;
    if (given_.facts.gathers && !contains(work_.reduced, 0)) return false;  // in passes it keeps its packs
    if (operands_.groups > 0) return run_groups_in_tiles();
    const auto plan = plan_tiled_rows(work_, given_);
    if (plan) sink_.run(source_, work_, *plan, make_tiled_reduce_params(work_, *plan, nullptr));
    return plan.has_value();
  }

  /// One launch for all the groups of outputs, and a merge for each that it leaves in scratch.
  bool run_groups_in_tiles() const {
    const auto plan = plan_groups();
    if (!plan) return false;
    if (sink_.explained() && plan->shape.shared_bytes > default_shared_bytes)
      sink_.take_scratch(passes_.scratch_bytes(sink_));
    char* const scratch = static_cast<char*>(sink_.take_scratch(plan->scratch_bytes));
    sink_.run(source_, work_, *plan, make_tiled_groups_params(work_, *plan, given_.facts, scratch));
    for (int number = 0; number < max_tiled_groups; ++number) {
      const group_plan& group = plan->each_group[number];
      const auto is_own = [&](const operand& each) { return each.group == group.output->group; };
      if (group.splits > 1) merge(is_own, group.finished, group, scratch + group.scratch_base, number);
    }
    return true;
  }

  /// It writes only the outputs that `is_wanted` picks.
  template <class IsWanted>
  void merge(const IsWanted& is_wanted, axis_set reduced, const merge_plan& plan, void* partials,
             int group = -1) const {
    operand_list own = work_.operands;
    for (operand& each : own) {
      if (each.kind == role::output && !is_wanted(each)) each.data = nullptr;
    }
    run_merge(source_, sink_, given_.tune.reduce, problem{work_, own}.along(reduced), plan, partials, group);
  }

  /// A plan takes more scratch than the usual limit only if it can have it.
  template <class Planner>
  std::invoke_result_t<Planner, planning> plan_within_scratch(const Planner& planner) const {
    planning generous = given_;
    generous.spare_scratch = given_.tune.spare_scratch;
    auto plan = planner(generous);
    if (plan && !sink_.has_scratch_for(plan->scratch_bytes)) plan = planner(given_);
    return plan;
  }

  std::optional<tiled_groups_plan> plan_groups() const {
    return plan_within_scratch([&](const planning& own) { return plan_tiled_groups(work_, own); });
  }

  /// Whether a GPU with the least shared memory has a plan too, with clusters and without.
  template <class Planner>
  bool fits_any_gpu(Planner planner) const {
    planning least = given_;
    least.device.shared_bytes = default_shared_bytes;
    return planner(work_, least, 1) && planner(work_, least, max_cluster);
  }

  call_operands& operands_;  // those of `work_`
  problem& work_;
  const row_passes& passes_;
  const kernel_source& source_;
  launch_sink& sink_;
  const planning given_;
};

inline void drive_rowwise(call_operands& described, any_axes along, const row_sources& sources, launch_sink& sink,
                          const tuning& tune) {
  if (any_of(described, [](const operand& each) { return each.is_uniform; }))
    line_up_per_row_inputs(described, find_rows(described, along));
  call_operands operands = described;
  operands.add_counters();
  const call_facts& facts = sources.on_chip.facts();
  const row_shape rows = check_rows(operands, along, facts);
  const row_passes passes{described, along, rows, sources, tune};
  if (sink.is_host()) return passes.run(sink);

  // Positions also keep the rows from being reversed, so that each one's first element stays first.
  const bool has_row_outputs = any_of(operands, is_row_output);
  operands.use_counters(facts.mapped, facts.reducer.needs_positions || has_row_outputs, has_row_outputs);
  const term_order order = sink.is_batch_invariant ? invariant_row_order(rows, facts.row_pack()) : term_order::any;
  if (order == term_order::packs && facts.quantizes) check_invariant_codes(operands, facts.row_pack());
  problem work = simplify(operands, rows.shape, rows.axes, order);
  sink.check(work.operands);
  row_driver(operands, work, passes, sink).run();
}

}  // namespace stridewise::detail
