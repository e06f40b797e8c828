// Plans rows that stay on the chip while some outputs are reduced over them, column by column.
#pragma once

#include "row_plan.hpp"

namespace stridewise::detail {

/// What the kernel was compiled with.
struct row_column_traits {
  int pack;
  int thread_packs;
  int64_t row_state_bytes;
  int64_t column_state_bytes;
};

struct row_column_plan : row_plan, merge_plan {
  seating seats{};
  int64_t stage_bytes = 0;
};

/// The same call as a reduction over its rows.
inline problem by_columns(problem p) {
  p.reduced = p.kept();
  std::swap(p.results, p.terms);
  return p;
}

/// Whether every reduced output has an element for each place in a row, which all the rows share.
inline bool reduces_columns(const problem& p) {
  for (const operand& each : p.operands) {
    for (int axis = 0; axis < p.rank && each.kind == role::output && each.group > 0; ++axis) {
      if (contains(p.reduced, axis) == (each.strides[axis] == 0)) return false;
    }
  }
  return true;
}

/// Nothing, if the rows must take two passes. A block may have `shared_bytes`, which the scratch does not depend on.
inline std::optional<row_column_plan> plan_rows_and_columns(const problem& p, const tuning& tune,
                                                            const row_column_traits& traits, int64_t shared_bytes) {
  const auto held = plan_holding(p, tune.sparing(), traits.pack);
  // In ragged rows, a thread's packs would cover other columns from row to row.
  if (!held || held->ragged.operand >= 0 || p.results > 1 << 30 || !reduces_columns(p)) return std::nullopt;
  row_column_plan plan{*held, {}};
  plan.kernel = kernel_kind::rows_and_columns;

  const int64_t packs = p.terms / traits.pack;
  const int64_t threads = plan.shape.threads = tune.row_column_threads;
  const int64_t slots = first_slot(2 * threads / 32, traits.row_state_bytes);
  plan.lanes = floor_pow2(std::max(2 * ceil_div(packs, traits.thread_packs) - 1, std::min<int64_t>(packs, 4)));
  if (plan.lanes > threads) return std::nullopt;
  for (;; plan.lanes *= 2) {
    plan.stage_bytes = round_up(lay_out_slots(p, plan, slots) - slots, 128);
    const bool is_light = traits.column_state_bytes <= tune.light_state_bytes && 4 * plan.lanes <= threads;
    const int64_t most = is_light ? tune.light_row_stage_bytes : tune.row_stage_bytes;
    const bool is_small = plan.stage_bytes <= std::min(most, (shared_bytes - slots) / 2);
    if (is_small || plan.lanes >= std::min(threads, packs)) break;
  }
  plan.seats = make_seating(threads / plan.lanes, plan.lanes, false);
  plan.shape.shared_bytes =
      std::max(slots + 2 * plan.stage_bytes, merge_bytes(plan.seats, threads, traits.pack * traits.column_state_bytes));
  if (plan.shape.shared_bytes > shared_bytes) return std::nullopt;

  const int64_t row_bytes = p.terms * traits.column_state_bytes;
  const int64_t wave = tune.row_column_blocks;
  const int64_t wanted = round_up(ceil_div(p.results, tune.max_thread_terms), wave);
  const int64_t allowed = std::min(scratch_limit(p, tune) / row_bytes, tune.max_grid);
  const int64_t unit = allowed > wave ? wave : allowed > tune.min_row_column_blocks ? ceil_div(wave, 8) : 1;
  const int64_t blocks = std::min({p.results, wanted, allowed / unit * unit});
  if (blocks < std::min(p.results, tune.min_row_column_blocks)) return std::nullopt;
  const bool is_deep = blocks == wave && plan.stage_bytes > tune.light_row_stage_bytes;
  const int64_t running = is_deep ? ceil_div(blocks * tune.deep_stage_sixteenths, 16) : blocks;
  plan.shape.grid = plan.splits = std::min(running, ceil_div(p.results, plan.seats.lanes));
  plan_merge(p.terms, tune, traits.column_state_bytes, plan);
  plan.scratch_bytes = blocks * row_bytes;
  return plan;
}

}  // namespace stridewise::detail
