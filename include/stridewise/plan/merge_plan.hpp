// Where the states of one result meet: in shared memory, or in scratch and a second kernel.
#pragma once

#include "map_plan.hpp"

namespace stridewise::detail {

/// The states that a kernel leaves in scratch: `splits` for each position along the axes that it has not `finished`.
/// They lie in the order of those axes, with the splits slowest.
struct merge_plan {
  axis_set finished = 0;
  int64_t splits = 1;
  int64_t scratch_bytes = 0;  // 0 if it writes the results itself
};

/// The shared memory in which lanes meet, when each has `state_bytes` to merge.
inline int64_t merge_bytes(const thread_layout& block_layout, int64_t threads, int64_t state_bytes) {
  if (block_layout.lanes_are_adjacent) return block_layout.lanes > 32 ? threads / 32 * state_bytes : 0;
  return block_layout.lanes > 1 ? threads * state_bytes : 0;
}

/// The shared memory of a `cluster_exchange` with a state for each of `warps`.
inline int64_t exchange_bytes(int64_t warps, const reducer_facts& reducer) {
  return mbarriers_bytes(reducer.stages) + warps * reducer.stages * round_up(reducer.state_bytes, 4);
}

[[gnu::noinline]] inline int64_t scratch_limit(const problem& p, const tuning& tune) {
  int64_t most = 0;
  for (const operand& each : p.operands) {
    if (!each.has_whole_shape() || each.kind != role::input) continue;
    int64_t elements = 1;
    for (int axis = 0; axis < p.rank; ++axis) elements *= each.strides[axis] == 0 ? 1 : p.extents[axis];
    most = std::max(most, std::min(elements / 100, max_span / each.size) * each.size);
  }
  return std::max(most, tune.min_scratch_limit) - 1;
}

/// Makes `p` the reduction of a plan's states, which `counter` then counts. One finished axis stands for the splits.
inline void lay_out_states(problem& p, operand& counter, const merge_plan& plan) {
  const axis_set unfinished = first_axes(p.rank) & ~plan.finished;
  count_along(counter, p.extents, p.rank, unfinished, false);
  counter.group = 0;
  if (plan.finished != 0) {
    const auto axis = static_cast<int>(floor_log2(plan.finished));
    counter.strides[axis] = p.volume(unfinished);
    p.extents[axis] = plan.splits;
    p.reduced = (p.reduced & unfinished) | 1U << axis;
  }
  p.terms = p.volume(p.reduced);
}

inline thread_layout lay_out_merge(const problem& states, const reduce_tuning& tune) {
  const int64_t results = states.results;
  const int64_t together =
      std::clamp<int64_t>(tune.merge_block_states / states.terms, 1, std::min<int64_t>(results, 8));
  const int64_t most = tune.column_threads / (states.is_invariant() ? 1 : together);
  const int64_t lanes = floor_pow2(std::min(states.terms / tune.merge_thread_splits, most));
  return make_thread_layout(lanes, std::min(tune.column_threads / lanes, results),
                            results == 1 && !states.is_invariant());
}

}  // namespace stridewise::detail
