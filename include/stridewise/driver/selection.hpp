// The driver of row functors with an sw::top_k or an sw::cutoff, and of a top-k's derivatives.
#pragma once

#include "../plan/selection_plan.hpp"
#include "rowwise.hpp"

namespace stridewise::detail {

/// Checks k, and lines up the operands that have only the k best of each row.
template <class Lazily = void>
void line_up_narrow(call_operands& operands, const row_shape& rows, int64_t k) {
  if (rows.axes == 0 || (rows.axes & (rows.axes - 1)) != 0)
    fail("sw::top_k goes along one axis; the inputs have shape ", rows.shape);
  if (k < 0 || k > std::min(rows.length(), max_top_k))
    fail("sw::top_k(", k, ") is out of range; the rows have ", rows.length(), " elements, and the limit is ",
         max_top_k);
  dims shape = rows.shape;
  shape[static_cast<int>(floor_log2(rows.axes))] = k;
  for (operand& each : operands) {
    if (k == 0 && is_row_output(each)) fail(each, " is written for each row, but sw::top_k(0) keeps no element");
    for (const operand& input : operands) {
      const bool may_meet = each.kind == role::output && input.kind == role::input && each.data == input.data;
      if (may_meet && each.array->size() > 0)
        fail(each, " overlaps ", input, "; with sw::top_k no output replaces an input");
    }
    if (each.group != narrow_group || !each.is_array()) continue;
    if (each.is_output() ? each.array->shape() != shape : !broadcasts_to(each.array->shape(), shape))
      fail(each.is_output() ? "output " : "input ", each.number, " has shape ", each.array->shape(), "; expected ",
           shape, ", for the best ", k, " of each row");
    line_up(each, shape.size(), first_axes(shape.size()));
  }
}

template <class Index>
void launch_selection(const problem& work, selection_plan plan, const kernel_source& source, launch_sink& sink) {
  const int64_t entry_bytes = 2 * source.facts().selection.key_bytes;
  auto made =
      make_selection_params<Index>(work, plan, sink.take_scratch(work.results * plan.candidates() * entry_bytes));
  sink.run(source, work, plan, made);
  if (plan.candidates() == 0) return;
  made.params.splits = 1;
  made.params.candidate_count = static_cast<uint32_t>(plan.candidates());
  plan.shape.grid = work.results;
  sink.run(source, work, plan, made);
}

/// The operands are described as a row call's.
template <class Lazily = void>
void drive_selection(call_operands& operands, any_axes along, int64_t k, const kernel_source& source, launch_sink& sink,
                     const tuning& tune) {
  const call_facts& facts = source.facts();
  const selection_facts& selection = facts.selection;
  if (along.segments) fail("sw::top_k and sw::cutoff take no sw::segments");
  for (operand& each : operands) {
    if (selection.saves && each.is_output() && !(&each)[1].is_output()) each.group = whole_shape;
  }
  const row_shape found = find_rows(operands, along, selection.state_input < 0 ? max_operands : selection.state_input);
  line_up_per_row_inputs(operands, found);
  add_row_counters(operands, found, facts);
  operands.add_counters();
  check_positions(operands, facts.positions, whole_shape, found.length());
  for (int i = 0; i < facts.mapped; ++i) {
    if ((selection.narrow >> i & 1) != 0 && operands[i].is_array()) operands[i].group = narrow_group;
  }
  const row_shape rows = check_rows(operands, along, facts);
  if (selection.narrows) line_up_narrow(operands, rows, k);
  if (const int64_t limit = selection.narrows ? INT32_MAX : max_cutoff_length; rows.length() > limit)
    fail("the rows have ", rows.length(), " elements; the limit for ", selection.narrows ? "sw::top_k" : "sw::cutoff",
         " is ", limit);
  if (count_elements(rows.shape) == 0 || (selection.narrows && k == 0 && !selection.clears)) return;

  operands.use_counters(facts.mapped, facts.reducer.needs_positions, false);
  const problem work = simplify(operands, rows.shape, rows.axes, term_order::elements);
  if (sink.is_host()) {
    selection_plan plan;
    plan.k = k;
    return source.select_on_host(make_selection_params<uint64_t>(work, plan, nullptr));
  }
  sink.check(operands);
  const planning given{facts, tune, sink.device()};
  const auto with = [&](int cluster) {
    return std::optional(plan_selection(work, given, k, sink.is_batch_invariant, cluster));
  };
  const int largest = std::min(given.device.largest_cluster, tune.selection.cutoff_cluster);
  const selection_plan plan = *detail::plan_with_clusters(with, largest, source, sink);  // NOLINT(*-optional-access)
  sink.review(work, given, plan);
  if (plan.pack > 1) launch_selection<uint32_t>(work, plan, source, sink);
  else launch_selection<uint64_t>(work, plan, source, sink);
}

}  // namespace stridewise::detail
