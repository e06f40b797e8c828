// Plans an untyped row call, on the chip or in two passes, as exec/row_executors.cuh does a typed one.
#pragma once

#include "../exec/bind_rows.hpp"
#include "../plan/row_tile_plan.hpp"
#include "launches.hpp"

namespace stridewise::detail {

inline type_facts measure(const functor_text& f, const std::string& type, int architecture) {
  return f.source->evaluate<type_facts>("facts_of_type<" + type + '>', architecture);
}

/// The per-row inputs have no say.
inline row_shape rows_of(const any_axes& along, const untyped_operands& inputs) {
  std::vector<operand> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_per_row) describe_operand(operands[i], inputs[i], role::input, i, whole_shape);
  }
  return find_rows_among({operands.data(), operands.size()}, along);
}

inline untyped_operand reshaped(untyped_operand operand, const dims& shape) {
  operand.array = operand.array.reshape(shape);
  operand.is_per_row = false;
  return operand;
}

/// Gives the per-row inputs the call's axes.
inline void make_uniform(untyped_operands& inputs, const row_shape& rows) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_per_row) continue;
    inputs[i] = reshaped(inputs[i], rows.keep_axes(inputs[i].array.shape(), static_cast<int>(i)));
    inputs[i].is_uniform = true;
  }
}

inline untyped_operands firsts_of_rows(untyped_operands inputs, const dims& kept) {
  for (untyped_operand& each : inputs) {
    int64_t first = 0;
    for (int back = 1; each.is_array && !each.is_uniform && back <= each.array.rank(); ++back)
      each.array = each.array.slice(each.array.rank() - back, 0, extent_from_end(kept, back), 1, first);
  }
  return inputs;
}

inline void queue_two_passes(launch_queue& queue, const any_tuning& tune, const functor_text& f, const any_axes& along,
                             const row_shape& rows, const untyped_operands& outputs, const untyped_operands& inputs) {
  const std::string type = "decltype(" + f.expression + ')';
  untyped_operand saved{std::nullopt, "saved_row<row_results_t<" + precision_for(inputs) + ", " + seen_tuple(inputs) +
                                          ", " + type + ">>"};
  const type_facts facts = measure(f, saved.spelling, queue.architecture());
  const dims kept = rows.kept();
  saved.is_array = true;
  saved.array = layout(kept, static_cast<size_t>(facts.bytes));
  saved.alignment = facts.alignment;

  // The outputs for each row take a map of their own.
  const auto queue_map = [&](launch_queue& into, bool per_row, const any_tuning& tuned, untyped_operands arguments) {
    std::string resumed = type;
    untyped_operands own;
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (outputs[o].is_per_row != per_row) continue;
      append(resumed, std::to_string(o));
      own.push_back(per_row ? reshaped(outputs[o], kept) : outputs[o]);
    }
    arguments.push_back(saved);
    arguments.back().is_uniform = !per_row && facts.bytes > max_packed_saved_bytes;
    if (!own.empty())
      queue_elementwise(into, tuned, f.with("resume_row<" + resumed + ">{" + f.expression + '}'), own, arguments);
  };
  queue.in_passes(round_up(saved.array.size() * facts.bytes, chunk_bytes), [&](launch_queue& into, void* memory) {
    saved.data = memory;
    if (count_elements(rows.shape) > 0) {
      queue_reduce(into, tune, f.with("saving_each_row(" + f.expression + ')'), along, {saved}, inputs);
      queue_map(into, true, tune.compact(), firsts_of_rows(inputs, kept));
    }
    queue_map(into, false, tune, inputs);
  });
}

/// Returns false, with nothing queued, if the rows must take two passes.
inline bool queue_on_chip(launch_queue& queue, const any_tuning& tune, const untyped_call& call,
                          const call_facts& facts, const problem& work) {
  const int pack = tune.pack(tuning::row_pack_width(call.sizes));
  const auto fill = [&](const row_plan& plan) {
    queue.explain(work, plan);
    return fill_rows<blank_map, blank_map, wide_operands>(blank_terms{}, blank_fold{}, widened(work), plan);
  };
  if (call.groups == 0) {
    if (const auto plan = plan_tiled_rows(work, tune, pack)) {
      const problem p = widened(work);
      const auto to = make_destination<wide_operands>(blank_fold{}, p, *plan, nullptr);
      queue.add(call,
                spell_kernel("rowwise_tiled", {tuning::tiled_row_pack(pack), tuning::tiled_map_unroll},
                             "F, Ports, RowPorts, Fold, K"),
                plan->shape, fill_tiled_reduce(blank_map{}, to, p, *plan));
      queue.explain(work, *plan);
      return true;
    }
    const std::string kernel = spell_kernel("rowwise_on_chip", {pack}, "F, Ports, RowPorts, Fold, K");
    const auto plan = queue.plan_clusters_for(call, kernel, [&](int largest) {
      return plan_rows(work, tune, pack, facts.fold.state_bytes, largest, queue.shared_bytes());
    });
    if (!plan) return false;
    queue.add(call, kernel, plan->shape, fill(*plan));
    return true;
  }

  const int64_t state_bytes = facts.columns.state_bytes;
  const int packs = tune.is_compact || facts.columns.needs_positions ? 0 : tuning::column_packs(pack, state_bytes);
  if (packs == 0) return false;
  const std::string kernel =
      spell_kernel("rowwise_with_columns", {pack, packs}, "F, Ports, RowPorts, Fold, Columns, K");
  const auto plan = queue.plan_clusters_for(call, kernel, [&](int largest) {
    return plan_rows_and_columns(work, tune, {pack, packs, facts.fold.state_bytes, state_bytes}, largest,
                                 queue.shared_bytes());
  });
  if (!plan) return false;
  void* const partials = queue.take_scratch(plan->scratch_bytes);
  queue.add(call, kernel, plan->shape, fill_columns(fill(*plan), blank_columns{}, *plan, partials));
  queue_merge<blank_columns>(queue, call, by_columns(work), *plan, state_bytes, partials);
  return true;
}

inline void queue_rowwise(launch_queue& queue, const any_tuning& tune, const functor_text& f, const any_axes& along,
                          const untyped_operands& outputs, untyped_operands inputs) {
  const auto is_per_row = [](const untyped_operand& each) { return each.is_per_row; };
  if (std::any_of(inputs.begin(), inputs.end(), is_per_row)) make_uniform(inputs, rows_of(along, inputs));
  untyped_call call(verb::rowwise, f, outputs, inputs);
  const operand_list operands = call.operands();
  const row_shape rows = check_rows(operands, along, call.groups);
  const bool has_row_outputs = std::any_of(outputs.begin(), outputs.end(), is_per_row);
  if (has_row_outputs) refuse_empty_rows(operands[call.mapped + counter_count], rows);
  const call_facts facts = call.facts(queue.architecture());
  if (facts.fold.needs_positions || has_row_outputs) operands[call.mapped].kind = role::position;
  if (has_row_outputs) operands[call.mapped + 1].kind = role::result_number;
  const problem work = simplify(operands, rows.shape, rows.axes);
  queue.check(operands);
  if (!queue_on_chip(queue, tune, call, facts, work)) queue_two_passes(queue, tune, f, along, rows, outputs, inputs);
}

}  // namespace stridewise::detail
