// Plans a batch-invariant reduction. The number of a result's terms alone says how many lanes and blocks share them.
// The results, the strides and the addresses do not even choose the kernel, unless it has nothing to multiply: the
// compiler fuses other multiplications with their additions in each.
#pragma once

#include "reduce_plan.hpp"

namespace stridewise::detail {

/// It looks at the call's own axes, since which of them merge, or have any order in memory, changes with the batch.
inline term_order invariant_order(const dims& shape, axis_set reduced, int pack) {
  const int last = shape.size() - 1;
  if (last < 0 || !contains(reduced, last)) return term_order::columns;
  const int64_t before = volume_of(shape.begin(), last, reduced);
  const bool has_packs = before > 0 && shape[last] >= pack && (before == 1 || shape[last] % pack == 0);
  return has_packs ? term_order::packs : term_order::elements;
}

/// A usual call would go to another kernel, whose bits differ.
inline void require_narrow_index(const problem& p, bool has_one) {
  if (has_one) return;
  fail("a batch-invariant call takes fewer than 2^30 results, steps under 2 GiB, and ", max_fast_rank,
       " axes after merging; split this one, of ", p.results, " results with ", p.terms, " terms each");
}

/// Gives each thread about `share` of the `pieces` of a result.
inline void split_invariantly(const problem& p, const planning& given, int64_t pieces, int64_t share,
                              reduce_plan& plan) {
  const int64_t lanes = plan.block_layout.lanes;
  const int64_t for_accuracy = ceil_div(p.terms, lanes * given.tune.max_thread_terms);
  const int64_t wanted = std::min(pieces / (lanes * share), given.tune.invariant.max_splits);
  set_splits(p, given, std::max(wanted, for_accuracy), plan);
}

inline reduce_plan plan_invariant_rows(const problem& p, const planning& given) {
  const invariant_tuning& tune = given.tune.invariant;
  const call_facts& facts = given.facts;
  reduce_plan plan;
  if (p.order == term_order::packs && facts.has_invariant_packs() && p.terms < int64_t{1} << 31) {
    plan.kernel = kernel_kind::invariant;
    plan.pack = facts.pack();
    require_narrow_index(p, has_narrow_index(p, p.reduced, plan.pack) && p.results < int64_t{1} << 30);
  }
  const int64_t packs = p.terms / plan.pack;
  const bool is_long = packs >= tune.min_long_row_packs;
  const bool is_heavy = facts.reducer.state_bytes >= tune.heavy_state_bytes;
  const int64_t threads = is_long && !is_heavy ? given.tune.reduce.split_row_threads : given.tune.reduce.row_threads;
  const int64_t lanes = floor_pow2(std::min(packs / tune.min_row_packs, threads));
  plan.block_layout = make_thread_layout(lanes, threads / lanes, true);
  plan.groups = ceil_div(p.results, plan.block_layout.width);
  plan.shape = {0, threads, merge_bytes(plan.block_layout, threads, facts.reducer.state_bytes)};
  split_invariantly(p, given, packs, is_long && is_heavy ? tune.heavy_row_packs : tune.row_packs, plan);
  return plan;
}

inline reduce_plan plan_invariant_columns(const problem& p, const planning& given) {
  const invariant_tuning& tune = given.tune.invariant;
  const call_facts& facts = given.facts;
  reduce_plan plan;
  if (facts.has_invariant_columns()) {
    const reduce_plan usual = choose_reduce_kernel(p, given);
    if (usual.kernel == kernel_kind::packed_columns || usual.kernel == kernel_kind::ragged_columns) {
      plan.kernel = usual.kernel;
      plan.pack = usual.pack;
      plan.columns = usual.columns;
    }
  }
  const int64_t packs = count_column_packs(p, plan.pack);
  const int64_t most_lanes = p.terms < tune.min_long_column ? tune.column_lanes : tune.long_column_lanes;
  const int64_t lanes = floor_pow2(std::min(p.terms / tune.min_column_terms, most_lanes));
  plan.block_layout = make_thread_layout(lanes, std::min(max_threads / lanes, packs), false);
  plan.groups = ceil_div(packs, plan.block_layout.width);
  const int64_t threads = round_up(lanes * plan.block_layout.width, 32);
  plan.shape = {0, threads, merge_bytes(plan.block_layout, threads, plan.pack * facts.reducer.state_bytes)};
  const int64_t root = int64_t{1} << floor_log2(p.terms) / 2;
  split_invariantly(p, given, p.terms, std::clamp(root / 4, tune.min_column_terms, tune.max_column_terms), plan);
  return plan;
}

[[gnu::cold]] inline reduce_plan plan_invariant_reduce(const problem& p, const planning& given) {
  return p.order == term_order::columns ? plan_invariant_columns(p, given) : plan_invariant_rows(p, given);
}

}  // namespace stridewise::detail
