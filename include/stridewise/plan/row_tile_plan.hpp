// Plans short rows that packs do not suit, as tiles of many whole rows.
#pragma once

#include "row_plan.hpp"

namespace stridewise::detail {

/// Whether `plan_rows` has no plan for the rows, or one in which they end within a pack or a sector.
inline bool lacks_good_packs(const problem& p, const tuning& tune, int pack) {
  const auto held = plan_holding(p, tune, pack);
  if (!held) return true;
  const bool is_ragged = held->ragged.operand >= 0 || (p.terms > pack && p.terms / pack % 2 == 1);
  return is_ragged && p.results >= p.terms * tune.min_ragged_rows_per_term;
}

/// Nothing, if another way is faster.
inline std::optional<reduce_plan> plan_tiled_rows(const problem& p, const tuning& tune, int pack) {
  if (p.terms == 0 || p.terms > tune.max_tiled_row || p.results * p.terms < tune.min_tiled_elements)
    return std::nullopt;
  if (!lacks_good_packs(p, tune, pack)) return std::nullopt;
  const auto tiles = plan_tiles(p, tune, 0, p.reduced);
  if (!tiles || tiles->tile.volume(p.kept()) < tune.min_tile_rows) return std::nullopt;
  const box& tile = tiles->tile;
  const int64_t threads = tune.tiled_threads;
  const tile_walk rows{p.kept(), make_seating(threads, 1, true), plan_coalesced_sweep(tile, p.kept(), threads)};
  for (const operand& each : p.operands) {
    if (each.has_whole_shape() && bank_turns(p, each, tile, rows) > std::max(each.size, tune.free_bank_turns))
      return std::nullopt;
  }

  reduce_plan plan;
  plan.kernel = kernel_kind::tiled_rows;
  plan.tile = tile;
  plan.sweep = plan_sweep(tile, p.reduced, 1);
  plan.shape = {std::min(tile.tiles(p, p.kept()), tune.max_grid), threads, tiles->shared_bytes};
  return plan;
}

}  // namespace stridewise::detail
