// Plans tiles of whole rows, from which each group of reduced outputs takes its terms. A result is finished within a
// tile, or over the tiles of one block, or else from states in scratch, whose limit decides which tiles a block takes.
#pragma once

#include "row_tile_plan.hpp"

namespace stridewise::detail {

/// It has `splits` states in scratch for each result, unless that is 1.
struct group_plan : merge_plan {
  const operand* output = nullptr;  // its first; null if the call has fewer groups
  int64_t state_bytes = 0;
  bool stays = false;  // a block's tiles all have the same results
  tile_walk walk;
  int64_t held_base = 0;
  int64_t scratch_base = 0;

  int64_t bytes_of_split(const problem& p) const { return p.volume(~finished) * state_bytes; }
};

struct tiled_groups_plan : reduce_plan {
  axis_set looped = 0;  // along which a block takes several tiles
  batch<group_plan, max_tiled_groups> each_group;
  int64_t results_base = 0;
  tile_walk rows;
  int64_t tile_clocks = 0;  // estimates, for an SM
  double clocks = 0;
};

/// Shares the tiles among blocks. Returns false if scratch has no room for their states.
inline bool share_tiles(const problem& p, const planning& given, tiled_groups_plan& plan) {
  const tiled_group_tuning& tune = given.tune.tiled_groups;
  const tiling& tile = plan.tile;
  const int64_t steps = tile.tiles(p, plan.looped);
  plan.groups = tile.tiles(p, ~plan.looped);

  const int64_t limit = std::clamp<int64_t>(scratch_limit(p, given.tune), given.spare_scratch, 1 << 30);
  int64_t room = limit - max_tiled_groups * chunk_bytes;
  int64_t split_bytes = 0;
  int64_t for_accuracy = 1;
  for (group_plan& group : plan.each_group) {
    if (!group.output) continue;
    group.stays = (plan.looped & ~group.finished) == 0;
    group.splits = tile.tiles(p, group.finished & ~(group.stays ? plan.looped : 0));
    if (group.splits > 1 && product_exceeds(group.splits, group.bytes_of_split(p), room)) return false;
    if (group.stays) {
      split_bytes += group.splits * group.bytes_of_split(p);
      const int64_t chain = steps * ceil_div(tile.volume(group.finished), group.walk.block_layout.lanes);
      for_accuracy = std::max(for_accuracy, std::min(ceil_div(chain, given.tune.max_thread_terms), steps));
    } else if (group.splits > 1) {
      room -= group.splits * group.bytes_of_split(p);
    }
  }
  if (split_bytes == 0) return false;  // a loop would serve no group

  const int64_t sms = given.device.sm_count;
  const int64_t to_fill = splits_for_wave(given.tune.reduce, sms, plan.groups, tune.wave_blocks, tune.wave_blocks);
  plan.splits = std::max<int64_t>(std::min({std::max(to_fill, for_accuracy), steps, room / split_bytes}), 1);
  plan.scratch_bytes = 0;
  for (group_plan& group : plan.each_group) {
    if (group.stays) group.splits *= plan.splits;
    group.scratch_base = plan.scratch_bytes;
    group.scratch_bytes = group.splits > 1 ? round_up(group.splits * group.bytes_of_split(p), chunk_bytes) : 0;
    plan.scratch_bytes += group.scratch_bytes;
  }
  plan.shape.grid = plan.groups * plan.splits;

  // An SM with fewer blocks takes each tile sooner, but not in proportion.
  constexpr int64_t scratch_bytes_per_clock = 500;  // written, and read again
  const int64_t sm_blocks = ceil_div(plan.shape.grid, sms);
  const double turns =
      static_cast<double>(std::max(sm_blocks * (tune.wave_blocks + 1), (sm_blocks + 1) * tune.wave_blocks)) /
      static_cast<double>(tune.wave_blocks + 1);
  plan.clocks = turns * static_cast<double>(ceil_div(steps, plan.splits) * plan.tile_clocks) +
                static_cast<double>(plan.scratch_bytes) / scratch_bytes_per_clock;
  return plan.splits >= for_accuracy && plan.scratch_bytes <= limit && plan.shape.grid <= given.tune.max_grid;
}

/// After the tile come its rows' results, and then the states that threads hold from tile to tile.
inline void lay_out_states(const problem& p, const planning& given, tiled_groups_plan& plan) {
  int64_t& end = plan.shape.shared_bytes = plan.results_base = round_up(plan.tile.shared_bytes, chunk_bytes);
  end += round_up(plan.tile.volume(p.kept()) * given.facts.row_results_bytes, chunk_bytes);
  for (group_plan& group : plan.each_group) {
    group.held_base = end;
    if (!group.stays || plan.splits == plan.tile.tiles(p, plan.looped)) continue;
    const int64_t rounds = ceil_div(plan.tile.volume(~group.finished), group.walk.block_layout.width);
    end += round_up(rounds * plan.shape.threads * group.state_bytes, chunk_bytes);
  }
}

/// With what else the kernel does for any tile.
inline int64_t clocks_to_copy(const problem& p, const box& tile) {
  constexpr int64_t for_tile = 800;
  constexpr int64_t for_run = 4;
  constexpr int64_t bytes_per_clock = 64;
  const traffic moved(p, tile);
  return for_tile + moved.runs * for_run + moved.bytes / bytes_per_clock;
}

/// Tries each set of axes to loop along, and keeps the `best` plan. Returns false if the tile leaves some no room
/// for their states.
inline bool try_tile(const problem& p, const planning& given, const tile_tuning& tune, tiled_groups_plan& plan,
                     std::optional<tiled_groups_plan>& best) {
  axis_set cut = 0;
  for (int axis = 0; axis < p.rank; ++axis) cut |= plan.tile.tiles_along(p, axis) > 1 ? 1U << axis : 0;
  const auto add_walk = [&](axis_set axes, bool may_be_apart) {
    const tile_walk walk = choose_walk(p, tune, plan.tile, axes, may_be_apart);
    plan.tile_clocks += reduction_clocks(p, plan.tile, walk);
    return walk;
  };
  plan.tile_clocks = clocks_to_copy(p, plan.tile);
  plan.rows = add_walk(p.reduced, false);
  for (group_plan& group : plan.each_group) {
    if (group.output) group.walk = add_walk(group.finished, true);
  }
  bool fits = true;
  for (plan.looped = cut;; plan.looped = (plan.looped - 1) & cut) {
    if (share_tiles(p, given, plan)) {
      lay_out_states(p, given, plan);
      const bool is_better = !best || plan.clocks < best->clocks;
      if (is_better && plan.shape.shared_bytes <= tune.most_bytes) best = plan;
      else fits &= !is_better;
    }
    if (plan.looped == 0) return fits;
  }
}

/// The plan is the same on any GPU, and so is its scratch.
[[gnu::cold]] inline std::optional<tiled_groups_plan> plan_tiled_groups(const problem& p, const planning& actual) {
  const call_facts& facts = actual.facts;
  planning given{facts, actual.tune, {}};
  given.spare_scratch = actual.spare_scratch;
  const tiled_group_tuning& own = given.tune.tiled_groups;
  if (!facts.has_tiled_groups() || p.results == 0 || p.terms == 0 || p.terms > given.tune.tiled_rows.max_length)
    return std::nullopt;
  tile_tuning tune = given.tune.tile;
  tune.most_bytes = own.shared_bytes;
  tune.bytes = tune.bytes * tune.most_bytes / default_shared_bytes;
  tune.run_cost_bytes = tune.stored_run_cost_bytes = own.run_cost_bytes;
  tune.result_cost_bytes = own.result_cost_bytes;
  const int64_t reserved =
      std::max(exchange_bytes(tune.threads / 32, facts.reducer), tune.threads * facts.columns.state_bytes);

  tiled_groups_plan plan;
  plan.kernel = kernel_kind::tiled_groups;
  plan.shape.threads = tune.threads;
  for (const operand& each : p.operands) {
    const int number = each.group - 1;
    if (!is_reduced_output(each) || plan.each_group[number].output) continue;
    group_plan& group = plan.each_group[number];
    group.output = &each;
    group.finished = first_axes(p.rank) & ~p.axes_of(each);
    group.state_bytes = facts.group_bytes[number];
  }

  // A tile that holds all of a group's terms spares it scratch.
  std::optional<tiled_groups_plan> best;
  per_operand<axis_set> tried;
  for (int chosen = 0; chosen < 1 << facts.groups; ++chosen) {
    axis_set whole = p.reduced;
    for (int number = 0; number < max_tiled_groups; ++number)
      whole |= (chosen >> number & 1) != 0 ? plan.each_group[number].finished : 0;
    if (p.volume(whole) > tune.max_elements || std::count(tried.begin(), tried.end(), whole) > 0) continue;
    tried.add(whole);
    for (tile_tuning sized = tune; sized.bytes > tune.bytes / 2; sized.bytes -= tune.bytes / 4) {
      const auto tile = plan_tiles_with_results(p, given, sized, reserved, whole);
      if (!tile) break;
      plan.tile = *tile;
      if (try_tile(p, given, tune, plan, best)) break;
    }
  }
  if (!best || best->shape.shared_bytes > actual.device.shared_bytes) return std::nullopt;
  const int64_t sm_elements = std::max(p.results * p.terms / given.device.sm_count, own.min_sm_elements);
  if (100 * best->clocks > static_cast<double>(own.max_clocks_per_100) * static_cast<double>(sm_elements))
    return std::nullopt;
  share_tile_rows(p, tune, best->rows, *best);
  return best;
}

}  // namespace stridewise::detail
