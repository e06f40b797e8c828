// Plans tiles from which each group of reduced outputs takes its terms. A result is finished within a tile, or over the
// tiles of one block, or else from states in scratch, whose limit decides which tiles a block takes.
#pragma once

#include "row_tile_plan.hpp"

namespace stridewise::detail {

/// It has `splits` states in scratch for each result, unless that is 1.
struct group_plan : merge_plan {
  const operand* output = nullptr;  // its first; null if this launch leaves the group out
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
  double time = 0;  // an estimate, to compare plans by
};

/// Shares the tiles among blocks. Returns false if scratch has no room for their states.
inline bool share_tiles(const problem& p, const planning& given, tiled_groups_plan& plan) {
  const tiled_group_tuning& tune = given.tune.tiled_groups;
  const tiling& tile = plan.tile;
  const int64_t steps = tile.tiles(p, plan.looped);
  plan.groups = tile.tiles(p, ~plan.looped);

  int64_t room = std::min<int64_t>(scratch_limit(p, given.tune), 1 << 30) - max_tiled_groups * chunk_bytes;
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
  const int64_t sm_blocks = ceil_div(plan.shape.grid, sms);
  const int64_t turns = std::max(sm_blocks * (tune.wave_blocks + 1), (sm_blocks + 1) * tune.wave_blocks);
  const traffic moved(p, tile);
  const int64_t tile_cost = tile.volume() * tune.element_cost_bytes + moved.runs * tune.run_cost_bytes + moved.bytes;
  plan.time = static_cast<double>(turns * ceil_div(steps, plan.splits)) * static_cast<double>(tile_cost) +
              static_cast<double>(plan.scratch_bytes);
  const bool is_busy = plan.shape.grid >= std::min(tune.min_blocks, plan.groups * steps);
  return is_busy && plan.splits >= for_accuracy && plan.scratch_bytes <= scratch_limit(p, given.tune) &&
         plan.shape.grid <= given.tune.max_grid;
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

/// Tries each set of axes to loop along, and keeps the `best` plan.
inline void try_tile(const problem& p, const planning& given, const tile_tuning& tune, tiled_groups_plan& plan,
                     std::optional<tiled_groups_plan>& best) {
  axis_set cut = 0;
  for (int axis = 0; axis < p.rank; ++axis) cut |= plan.tile.tiles_along(p, axis) > 1 ? 1U << axis : 0;
  for (group_plan& group : plan.each_group) {
    if (group.output) group.walk = choose_walk(p, tune, plan.tile, group.finished, true);
  }
  for (plan.looped = cut;; plan.looped = (plan.looped - 1) & cut) {
    if (share_tiles(p, given, plan)) {
      lay_out_states(p, given, plan);
      if (plan.shape.shared_bytes <= tune.most_bytes && (!best || plan.time < best->time)) best = plan;
    }
    if (plan.looped == 0) return;
  }
}

/// The plan is the same on any GPU, and so is its scratch. In a row call, `p` has the rows' axes reduced; else none.
[[gnu::cold]] inline std::optional<tiled_groups_plan> plan_tiled_groups(const problem& p, const planning& actual) {
  const call_facts& facts = actual.facts;
  const planning given{facts, actual.tune, {}};
  if (!facts.has_tiled_groups() || p.results == 0 || p.terms == 0 || p.terms > given.tune.tiled_rows.max_length)
    return std::nullopt;
  tile_tuning tune = given.tune.tile;
  if (facts.has_rows()) tune.most_bytes = given.tune.tiled_groups.row_bytes;
  tune.bytes = std::min(tune.bytes * tune.most_bytes / default_shared_bytes, tune.most_bytes * 3 / 4);
  const int64_t reserved =
      std::max(exchange_bytes(tune.threads / 32, facts.reducer), tune.threads * facts.merged().state_bytes);

  tiled_groups_plan plan;
  plan.kernel = kernel_kind::tiled_groups;
  plan.shape.threads = tune.threads;
  for (const operand& each : p.operands) {
    const int number = each.group - (facts.has_rows() ? 1 : 0);
    if (number < 0 || each.kind != role::output || !each.data || plan.each_group[number].output) continue;
    group_plan& group = plan.each_group[number];
    group.output = &each;
    group.finished = first_axes(p.rank) & ~p.axes_of(each);
    group.state_bytes = facts.group_bytes[number];
  }

  // A tile that holds all of a group's terms spares it scratch.
  std::optional<tiled_groups_plan> best;
  per_operand<axis_set> tried;
  for (int chosen = 0; chosen < 1 << facts.merged().groups; ++chosen) {
    axis_set whole = p.reduced;
    for (int number = 0; number < max_tiled_groups; ++number)
      whole |= (chosen >> number & 1) != 0 ? plan.each_group[number].finished : 0;
    if (p.volume(whole) > tune.max_elements || std::count(tried.begin(), tried.end(), whole) > 0) continue;
    tried.add(whole);
    const auto tile = plan_tiles_with_results(p, given, tune, reserved, whole);
    if (!tile) continue;
    plan.tile = *tile;
    try_tile(p, given, tune, plan, best);
  }
  if (!best || best->shape.shared_bytes > actual.device.shared_bytes) return std::nullopt;
  if (facts.has_rows()) share_tile_rows(p, tune, choose_walk(p, tune, best->tile, p.reduced, false), *best);
  return best;
}

}  // namespace stridewise::detail
