// Where the states of one result meet: in shared memory, or in scratch and a second kernel.
#pragma once

#include "map_plan.hpp"

namespace stridewise::detail {

/// How the states that several blocks leave for each result come together.
struct merge_plan {
  int64_t splits = 1;  // those blocks
  int64_t scratch_bytes = 0;
  thread_layout merge_layout{};
  launch_shape merge_shape;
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

inline void plan_merge(const problem& p, const tuning& tune, int64_t state_bytes, merge_plan& plan) {
  const int64_t results = p.results;
  plan.scratch_bytes = plan.splits * results * state_bytes;
  const int64_t threads = tune.reduce.column_threads;
  const int64_t lanes =
      floor_pow2(std::min(plan.splits / tune.reduce.merge_thread_splits, threads / std::min<int64_t>(results, 8)));
  plan.merge_layout = make_thread_layout(lanes, std::min(threads / lanes, results), results == 1);
  plan.merge_shape = {ceil_div(results, plan.merge_layout.width), threads,
                      merge_bytes(plan.merge_layout, threads, state_bytes)};
}

}  // namespace stridewise::detail
