// Plans short rows that the row kernel does not suit, as tiles of many whole rows.
#pragma once

#include "row_plan.hpp"

namespace stridewise::detail {

/// Whether `plan_rows` has no plan for the rows, or one that spends too much on their ends or on setting up.
inline bool lacks_good_packs(const problem& p, const tuning& tune, int pack) {
  const auto held = plan_holding(p, tune, pack);
  if (!held) return true;
  const int64_t packs = p.terms / pack;
  const bool is_tiny = packs <= 2 && pack >= tune.min_costly_pack;
  const bool is_odd = packs > 1 && packs % 2 == 1 && packs <= tune.max_odd_tiled_packs;
  return (held->ragged.operand >= 0 || is_tiny || is_odd) && p.results >= p.terms * tune.min_ragged_rows_per_term;
}

/// The elements that a thread takes from its row in one access. A tile keeps each operand's alignment.
inline int pack_in_tile(const problem& p, int row_pack) {
  const int pack = tuning::tiled_row_pack(row_pack);
  const auto packable = [&](const operand& each) { return each.group != whole_shape || is_packable(p, each, pack); };
  const bool is_whole_packs = p.reduced == 1 && p.terms % pack == 0;
  return is_whole_packs && std::all_of(p.operands.begin(), p.operands.end(), packable) ? pack : 1;
}

/// Nothing, if another way is faster.
inline std::optional<reduce_plan> plan_tiled_rows(const problem& p, const tuning& tune, int pack) {
  if (p.terms == 0 || p.terms > tune.max_tiled_row || p.results * p.terms < tune.min_tiled_elements)
    return std::nullopt;
  if (!lacks_good_packs(p, tune, pack)) return std::nullopt;
  const auto tiles = plan_tiles(p, tune, 0, p.reduced);
  if (!tiles || tiles->tile.volume(p.kept()) < tune.min_tile_rows) return std::nullopt;

  reduce_plan plan;
  plan.kernel = kernel_kind::tiled_rows;
  plan.pack = pack_in_tile(p, pack);
  plan.tile = tiles->tile;
  plan.sweep = plan_sweep(plan.tile, p.reduced, 1);
  const int64_t threads = tune.tiled_threads;
  plan.shape = {std::min(plan.tile.tiles(p, p.kept()), tune.max_grid), threads, tiles->shared_bytes};

  const tile_walk rows = walk_along_results(p, plan.tile, threads);
  for (const operand& each : p.operands) {
    const int64_t free_turns = std::max(each.size * plan.pack, tune.free_bank_turns);
    if (each.has_whole_shape() && bank_turns(p, each, plan.tile, rows) > free_turns) return std::nullopt;
  }
  return plan;
}

}  // namespace stridewise::detail
