// Plans rows that stay on the chip while some outputs are reduced over them, column by column.
#pragma once

#include "row_plan.hpp"

namespace stridewise::detail {

struct row_column_plan : row_plan {
  thread_layout block_layout{};
  int64_t buffer_bytes = 0;
  int64_t flying_bytes = 0;  // of those, what the rows fill
};

/// Whether some reduced output changes along a segment, so that one state for each would not do. A batch-invariant
/// call with such outputs has the one kernel, whatever their shapes.
inline bool needs_column_states(const problem& p, const planning& given) {
  if (p.is_invariant()) return given.facts.columns.state_bytes > 0;
  return (axes_of_reduced_outputs(p) & (has_good_segments(p, given) ? 1 : p.reduced)) != 0;
}

/// The blocks that share a row of states, where scratch has room for `state_rows`.
inline int choose_cluster(const row_column_tuning& tune, int64_t blocks, int64_t state_rows) {
  if (state_rows >= blocks) return 1;
  return blocks < 4 || 2 * state_rows >= std::min(blocks, tune.max_blocks_in_fours) ? 2 : 4;
}

/// The best number of blocks that is no more than `most`.
inline int64_t round_blocks_down(int64_t wave, int64_t most) {
  if (2 * most <= wave) return most;
  const int64_t unit = most > wave ? wave : ceil_div(wave, 8);
  return most / unit * unit;
}

/// The blocks for each of several sets of rows, up to `most`, that finish soonest. An SM holds one, and DRAM is as
/// busy as it can be with `enough`.
inline int64_t blocks_for_each_set(const planning& given, int64_t sets, int64_t rounds, int64_t least, int64_t most,
                                   int64_t enough) {
  const auto time = [&](int64_t each) {
    const int64_t waves = ceil_div(sets * each, given.device.sm_count);
    return (ceil_div(rounds, each) + given.tune.columns.setup_rounds) * std::max(waves * enough, sets * each);
  };
  int64_t best = least;
  for (int64_t each = least + 1; each <= most; ++each) best = time(each) < time(best) ? each : best;
  return best;
}

/// What so many `blocks` are to an H100's DRAM, a faster one needs more for.
inline int64_t for_dram(const planning& given, int64_t blocks) {
  return std::clamp(blocks * given.device.dram_gbps / gpu{}.dram_gbps, blocks,
                    std::max(blocks, given.tune.columns.blocks));
}

/// Shares the rows among blocks. Each leaves a row of states in scratch, or each cluster does, if there is no room for
/// so many. Returns false if there would be too few blocks.
inline bool share_rows(const problem& p, const planning& given, int largest_cluster, row_column_plan& plan) {
  const row_column_tuning& tune = given.tune.columns;
  const int64_t state_bytes = given.facts.columns.state_bytes;
  const int64_t set_rows = p.volume(plan.finished);
  const int64_t sets = p.results / set_rows;
  const int64_t rounds = ceil_div(set_rows, plan.block_layout.lanes);
  const int64_t for_accuracy = ceil_div(rounds, given.tune.max_thread_terms);
  const int64_t in_waves = round_up(for_accuracy, tune.blocks);
  const int64_t allowed = scratch_limit(p, given.tune) / (sets * p.terms * state_bytes);
  const int64_t wanted = std::max(ceil_div(in_waves, sets), for_accuracy);
  const bool has_room = p.is_invariant() || wanted <= given.spare_scratch / (sets * p.terms * state_bytes);
  const int64_t state_rows = std::min({set_rows, in_waves, std::max(allowed, has_room ? wanted : 0)});
  const bool is_deep = in_waves == tune.blocks && plan.flying_bytes > tune.light_buffer_bytes;
  const bool is_light = state_bytes <= given.tune.light_state_bytes;
  const int64_t if_deep = for_dram(given, is_light ? tune.light_deep_buffer_blocks : tune.deep_buffer_blocks);
  plan.scratch_bytes = state_rows * sets * p.terms * state_bytes;  // which is the same on any GPU
  if (sets > 1) {
    const bool are_brief =
        sets > tune.blocks && rounds < tune.setup_rounds;  // blocks would do little but start and end
    if (are_brief && !p.is_invariant()) return false;
    if (state_rows < for_accuracy || state_rows * sets < std::min(rounds * sets, tune.min_blocks)) return false;
    plan.splits = blocks_for_each_set(given, sets, rounds, for_accuracy, state_rows, is_deep ? if_deep : tune.blocks);
    plan.shape.grid = sets * plan.splits;
    return plan.shape.grid <= given.tune.max_grid;
  }

  int64_t blocks = std::min({in_waves, is_deep ? if_deep : in_waves, rounds, given.tune.max_grid});
  if (in_waves == tune.blocks) blocks = std::min<int64_t>(blocks, given.device.sm_count);  // an SM holds one
  const int cluster = std::min(choose_cluster(tune, blocks, state_rows), largest_cluster);
  if (state_rows * cluster < std::min(blocks, tune.min_blocks)) return false;
  if (cluster == 4) blocks = std::min(blocks, tune.max_blocks_in_fours);
  if (state_rows * cluster < blocks) blocks = round_blocks_down(tune.blocks, state_rows * cluster);
  plan.splits = blocks / cluster;
  plan.shape.cluster = cluster;
  plan.shape.grid = plan.splits * cluster;
  return true;
}

/// Nothing, if the rows must take two passes. A row's axes come first, and then those that all the outputs reduce.
inline std::optional<row_column_plan> plan_rows_and_columns(const problem& p, const planning& given,
                                                            int largest_cluster) {
  const row_column_tuning& tune = given.tune.columns;
  const call_facts& facts = given.facts;
  const int64_t shared_bytes = given.device.shared_bytes;
  if (facts.column_packs() == 0) return std::nullopt;
  row_tuning cached = given.tune.rows.sparing();
  cached.cached_row_bytes = max_span;  // or an input that the rows share would be copied for each, into both buffers
  const auto staging = plan_staging(p, cached, facts.row_pack());
  // In ragged rows, a thread's packs would cover other columns from row to row.
  if (!staging || staging->ragged.operand >= 0 || p.terms % facts.row_pack() != 0 || p.results > 1 << 30)
    return std::nullopt;
  row_column_plan plan{*staging};
  plan.kernel = kernel_kind::rows_and_columns;
  plan.finished = p.kept() & ~axes_of_reduced_outputs(p);

  const int64_t packs = p.terms / facts.row_pack();
  const int64_t threads = plan.shape.threads = tune.threads;
  const int64_t slots = first_slot(2 * threads / 32, facts.reducer);
  plan.lanes = floor_pow2(std::max(2 * ceil_div(packs, facts.column_packs()) - 1, std::min<int64_t>(packs, 4)));
  if (plan.lanes > threads) return std::nullopt;
  for (;; plan.lanes *= 2) {
    const slot_bytes outputs = lay_out_slots(p, plan, role::output, slots);
    const slot_bytes inputs = lay_out_slots(p, plan, role::input, slots + outputs.taken);
    plan.buffer_bytes = round_up(inputs.taken, 128);
    plan.shape.shared_bytes = slots + outputs.taken + 2 * plan.buffer_bytes;
    const bool fits = slots + outputs.counted + 2 * round_up(inputs.counted, 128) <= shared_bytes;
    const bool is_light = facts.columns.state_bytes <= given.tune.light_state_bytes;
    plan.flying_bytes = plan.buffer_bytes * packs / round_up(packs, plan.lanes);
    const bool is_small =
        p.is_invariant() || plan.flying_bytes <= (is_light ? tune.light_buffer_bytes : tune.buffer_bytes);
    const bool is_last = plan.lanes >= std::min(threads, packs);
    if (fits && (is_small || is_last)) break;
    if (is_last) return std::nullopt;
  }
  plan.row_lanes = plan.lanes;
  plan.block_layout = make_thread_layout(threads / plan.lanes, plan.lanes, false);
  plan.shape.shared_bytes = std::max(
      plan.shape.shared_bytes, merge_bytes(plan.block_layout, threads, facts.row_pack() * facts.columns.state_bytes));
  if (plan.shape.shared_bytes > shared_bytes) return std::nullopt;
  if (!share_rows(p, given, largest_cluster, plan)) return std::nullopt;
  return plan;
}

}  // namespace stridewise::detail
