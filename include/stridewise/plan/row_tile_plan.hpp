// Plans short rows that the row kernel does not suit, as tiles of many whole rows.
#pragma once

#include "row_plan.hpp"

namespace stridewise::detail {

/// Whether `plan_rows` has no plan for the rows, or one that spends too much on their ends or on setting up.
inline bool lacks_good_packs(const problem& p, const planning& given) {
  const tiled_row_tuning& tune = given.tune.tiled_rows;
  const int pack = given.facts.row_pack();
  const auto staging = plan_staging(p, given.tune.rows, pack);
  if (!staging) return true;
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

/// Nothing, if another way is faster.
inline std::optional<reduce_plan> plan_tiled_rows(const problem& p, const planning& given) {
  const tiled_row_tuning& tune = given.tune.tiled_rows;
  const tile_tuning& tile_tune = given.tune.tile;
  if (p.terms == 0 || p.terms > tune.max_length || p.results * p.terms < tile_tune.min_work) return std::nullopt;
  if (!lacks_good_packs(p, given)) return std::nullopt;
  const auto tile = plan_tiles(p, given, tile_tune, 0, p.reduced);
  if (!tile || tile->volume(p.kept()) < tune.min_tile_rows) return std::nullopt;
  const int pack = pack_in_tile(p, given.facts.tiled_row_pack());
  const tile_walk rows = walk_along_results(p, *tile, tile_tune.threads);
  if (has_conflicts(p, *tile, rows, [&](int64_t size) { return std::max(size * pack, tune.free_bank_turns); }))
    return std::nullopt;

  reduce_plan plan;
  plan.kernel = kernel_kind::tiled_rows;
  plan.pack = pack;
  plan.tile = *tile;
  plan.traversal = plan_traversal(*tile, p.reduced, 1);
  plan.along_results = rows.traversal;
  plan.shape = {std::min(tile->tiles(p, p.kept()), given.tune.max_grid), tile_tune.threads, tile->shared_bytes};
  return plan;
}

}  // namespace stridewise::detail
