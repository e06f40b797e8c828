// Plans rows that the row kernel does not suit, as tiles of whole rows.
#pragma once

#include "row_plan.hpp"
#include "tile_walks.hpp"

namespace stridewise::detail {

/// Whether `plan_rows` would spend too much on the rows' ends, or on setting up.
inline bool prefers_tiles(const problem& p, const planning& given) {
  const tiled_row_tuning& tune = given.tune.tiled_rows;
  const int pack = given.facts.row_pack();
  if (p.terms > tune.max_short_length || p.results * p.terms < given.tune.tile.min_work) return false;
  const auto staging = plan_staging(p, given.tune.rows, pack);
  if (!staging) return false;
  const int64_t packs = p.terms / pack;
  const bool is_tiny = packs <= 2 && pack >= tune.min_costly_pack;
  const bool is_odd = packs > 1 && packs % 2 == 1 && packs <= tune.max_odd_packs;
  return (staging->ragged.operand >= 0 || is_tiny || is_odd) && p.results >= p.terms * tune.min_ragged_rows_per_term;
}

/// The elements that a thread takes from its row in one access. A tile keeps each operand's alignment.
inline int pack_in_tile(const problem& p, int pack) {
  const auto packable = [&](const operand& each) { return each.group != whole_shape || is_packable(p, each, pack); };
  const bool is_whole_packs = p.reduced == 1 && p.terms % pack == 0;
  return is_whole_packs && all_of(p.operands, packable) ? pack : 1;
}

/// Tiles in which the operands that are shaped like results are counted, so that a walk finds their places too.
[[gnu::cold]] inline std::optional<tiling> plan_tiles_with_results(const problem& p, const planning& given,
                                                                   tile_tuning tune, int64_t reserved,
                                                                   axis_set whole_axes) {
  tune.min_run_bytes = std::max(tune.min_run_bytes, given.tune.tiled_rows.min_run_bytes);
  tune.line_lanes = given.tune.tiled_rows.line_lanes;
  std::optional<tiling> tile = plan_tiles(p, given, tune, reserved, whole_axes);
  for (const operand& each : p.operands) {
    if (tile && each.is_array() && !is_ungrouped(each) &&
        !lay_out_counter(p, each, *tile, tile->layouts[p.number_of(each)]))
      tile.reset();
  }
  return tile;
}

/// Gives each row of a plan's tile its threads.
inline void share_tile_rows(const problem& p, const tile_tuning& tune, const tile_walk& walk, reduce_plan& plan) {
  plan.block_layout = walk.block_layout;
  plan.traversal = walk.traversal;
  if (walk.block_layout.lanes == 1) plan.along_results = plan_coalesced_traversal(plan.tile, p.kept(), tune.threads);
}

/// Nothing, if the rows do not fit a tile.
[[gnu::cold]] inline std::optional<reduce_plan> plan_tiled_rows(const problem& p, const planning& given) {
  const tiled_row_tuning& tune = given.tune.tiled_rows;
  const tile_tuning& tile_tune = given.tune.tile;
  if (p.terms == 0 || p.terms > tune.max_length || is_streamed(p, given)) return std::nullopt;
  const int64_t reserved = exchange_bytes(tile_tune.threads / 32, given.facts.reducer);
  const auto tile = plan_tiles_with_results(p, given, tile_tune, reserved, p.reduced);
  if (!tile) return std::nullopt;

  reduce_plan plan;
  plan.kernel = kernel_kind::tiled_rows;
  plan.tile = *tile;
  plan.shape = {std::min(tile->tiles(p, p.kept()), given.tune.max_grid), tile_tune.threads, tile->shared_bytes};
  const int pack = pack_in_tile(p, given.facts.tiled_row_pack());
  const auto free_turns = [&](int64_t size) { return std::max(size * pack, tune.free_bank_turns); };
  const bool is_short_line = p.reduced == 1 && p.terms <= tune.max_short_length;
  if ((pack > 1 || is_short_line) && tile->volume(p.kept()) >= tune.min_unshared_rows &&
      !has_conflicts(p, *tile, walk_along_results(p, *tile, tile_tune.threads), free_turns)) {
    plan.pack = pack;
    const thread_layout alone = make_thread_layout(1, tile_tune.threads, true);
    share_tile_rows(p, tile_tune, {p.reduced, alone, plan_traversal(*tile, p.reduced, 1)}, plan);
  } else {
    share_tile_rows(p, tile_tune, choose_walk(p, tile_tune, *tile, p.reduced, false), plan);
  }
  return plan;
}

}  // namespace stridewise::detail
