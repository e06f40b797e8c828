// Plans an untyped map or reduction, and queues the kernels that exec/launch.cuh would name.
#pragma once

#include "../plan/broadcast.hpp"
#include "../plan/passes.hpp"
#include "queue.hpp"

namespace stridewise::detail {

/// A `tuning` or a `compact_tuning`, told apart at run time.
struct any_tuning : tuning {
  bool is_compact = false;

  any_tuning compact() const { return {compact_tuning(*this), true}; }
  int pack(int usual) const { return is_compact ? 1 : usual; }
};

/// `sw::axes` or `sw::all_axes`.
struct any_axes {
  std::optional<axes> given;

  any_axes(const axes& list) : given(list) {}
  any_axes(all_axes_t) {}
};

inline axis_set resolve_axes(const any_axes& along, const dims& shape, const operand& output) {
  return along.given ? resolve_axes(*along.given, shape, output) : resolve_axes(all_axes, shape, output);
}

inline std::string spell_kernel(const char* name, std::initializer_list<int> numbers, const char* types) {
  std::string arguments;
  for (const int each : numbers) append(arguments, std::to_string(each));
  return name + ('<' + arguments) + ", " + types + '>';
}

template <class Blank>
void queue_merge(launch_queue& queue, const untyped_call& call, const problem& p, const merge_plan& plan,
                 int64_t state_bytes, void* partials) {
  const char* const types = cstd::is_same_v<Blank, blank_fold> ? "Fold, K" : "Columns, K";
  queue.add(call, spell_kernel("merge_partials", {tuning::merge_unroll(state_bytes)}, types), plan.merge_shape,
            fill_merge<wide_operands>(Blank{}, widened(p), plan, partials));
  queue.explain(plan, p.results);
}

inline void queue_pass(launch_queue& queue, const untyped_call& call, const problem& pass, const reduce_plan& plan,
                       const reduce_traits& traits, void* partials) {
  const problem p = widened(pass);
  const auto to = make_destination<wide_operands>(blank_fold{}, p, plan, partials);
  const auto add = [&](const char* name, std::initializer_list<int> numbers, const auto& params) {
    queue.add(call, spell_kernel(name, numbers, "Map, Fold, K"), plan.shape, params);
  };
  if (plan.kernel == kernel_kind::general) {
    add("reduce_direct", {1, 1, tuning::general_unroll}, fill_direct_reduce<uint64_t>(blank_map{}, to, p, plan));
  } else if (plan.kernel == kernel_kind::tiled) {
    add("reduce_tiled", {tuning::tiled_reduce_unroll}, fill_tiled_reduce(blank_map{}, to, p, plan));
  } else if (plan.kernel == kernel_kind::tiled_short) {
    add("reduce_tiled_short", {tuning::tiled_map_unroll}, fill_tiled_reduce(blank_map{}, to, p, plan));
  } else if (plan.kernel == kernel_kind::ragged_columns) {
    add("reduce_ragged_columns", {plan.pack, traits.unroll}, fill_direct_reduce<uint32_t>(blank_map{}, to, p, plan));
  } else {
    const int results = plan.kernel == kernel_kind::packed_columns ? plan.pack : 1;
    add("reduce_direct", {plan.pack, results, traits.unroll}, fill_direct_reduce<uint32_t>(blank_map{}, to, p, plan));
  }
  queue.explain(pass, static_cast<const map_plan&>(plan));
  if (plan.splits > 1) queue_merge<blank_fold>(queue, call, pass, plan, traits.state_bytes, partials);
}

/// `line_up(operands, shape, group)` gives the axes that a group reduces.
template <class LineUp>
void queue_reduction(launch_queue& queue, const any_tuning& tune, untyped_call& call, const LineUp& line_up) {
  const operand_list operands = call.operands();
  const dims shape = broadcast(operands);
  std::vector<output_group> groups(static_cast<size_t>(call.groups));
  for (int group = 0; group < call.groups; ++group) groups[group].reduced = line_up(operands, shape, group);
  const fold_facts fold = call.facts(queue.architecture()).fold;
  for (int group = 0; group < call.groups; ++group) groups[group].allows_empty = contains(fold.allows_empty, group);
  const group_list all(groups.data(), groups.size());
  check_reduction(operands, shape, all);
  if (fold.needs_positions) operands[call.mapped].kind = role::position;
  operands[call.mapped + 1].kind = role::result_number;

  const reduce_traits traits{tune.pack(tuning::pack_width(call.sizes)),
                             tune.pack(tuning::column_pack_width(call.sizes, fold.state_bytes)),
                             tuning::reduce_unroll(call.sizes), fold.state_bytes, call.sizes.widest_output > 0};
  std::vector<std::vector<operand>> copies(groups.size(), call.wide_operand_list());
  std::vector<std::pair<problem, reduce_plan>> passes;
  int64_t scratch_bytes = 0;
  for (size_t group = 0; group < groups.size(); ++group) {
    if (!has_pass(all, group)) continue;
    const problem pass = make_pass({copies[group].data(), operands.size()}, shape, all, group);
    if (pass.results == 0) continue;
    queue.check(pass.operands);
    const reduce_plan split = plan_reduce(pass, tune, traits);
    const auto clustered = queue.plan_clusters_for(
        call, spell_kernel("reduce_direct", {split.pack, 1, traits.unroll}, "Map, Fold, K"),
        [&](int largest) { return largest == max_cluster ? plan_clusters(pass, tune, traits, split) : std::nullopt; });
    passes.emplace_back(pass, clustered.value_or(split));
    scratch_bytes = std::max(scratch_bytes, passes.back().second.scratch_bytes);
    queue.explained.scratch_bytes = std::max(queue.explained.scratch_bytes, static_cast<size_t>(split.scratch_bytes));
  }
  void* const partials = queue.take_scratch(scratch_bytes);
  for (const auto& [pass, plan] : passes) queue_pass(queue, call, pass, plan, traits, partials);
}

inline void queue_elementwise(launch_queue& queue, const any_tuning& tune, const functor_text& f,
                              const untyped_operands& outputs, const untyped_operands& inputs) {
  untyped_call call(verb::elementwise, f, outputs, inputs);
  if (call.groups > 0) return queue_reduction(queue, tune, call, line_up_reduced);
  const dims shape = broadcast(call.operands());
  check_memory(call.operands(), shape.size());
  const problem work = simplify(call.operands(), shape);
  if (work.results == 0) return;
  queue.check(work.operands);

  const int unroll = tuning::map_unroll(call.sizes);
  const map_plan plan = plan_map(work, tune, tune.pack(tuning::pack_width(call.sizes)), unroll);
  const problem p = widened(work);
  const auto add = [&](const char* name, std::initializer_list<int> numbers, const auto& params) {
    queue.add(call, spell_kernel(name, numbers, "Map"), plan.shape, params);
  };
  if (plan.kernel == kernel_kind::packed)
    add("map_direct", {plan.pack, unroll}, fill_direct_map<uint32_t>(blank_map{}, p, plan));
  else if (plan.kernel == kernel_kind::tiled)
    add("map_tiled", {tuning::tiled_map_unroll}, fill_tiled_map(blank_map{}, p, plan));
  else add("map_direct", {1, tuning::general_unroll}, fill_direct_map<uint64_t>(blank_map{}, p, plan));
  queue.explain(work, plan);
}

inline void queue_reduce(launch_queue& queue, const any_tuning& tune, const functor_text& reducer,
                         const any_axes& along, const untyped_operands& outputs, const untyped_operands& inputs) {
  untyped_call call(verb::reduce, reducer, outputs, inputs);
  queue_reduction(queue, tune, call, [&](operand_list operands, const dims& shape, int /*group*/) {
    const axis_set reduced = resolve_axes(along, shape, operands[inputs.size() + counter_count]);
    line_up_results(operands, shape, reduced);
    return reduced;
  });
}

}  // namespace stridewise::detail
