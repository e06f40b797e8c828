// Chooses how a block's threads share the results of a reduction that lies within a tile.
#pragma once

#include "traversal.hpp"

namespace stridewise::detail {

/// An estimate of the clocks that an SM spends on such a walk, if the large operands lie as the lead does.
inline int64_t reduction_clocks(const problem& p, const tiling& tile, const tile_walk& walk) {
  constexpr int64_t for_result = 12;
  constexpr int64_t for_item = 8;
  constexpr int64_t for_merge = 3;
  constexpr int64_t for_element = 4;  // unless its loads take longer
  const int64_t lanes = walk.block_layout.lanes;
  const operand* const lead = find_lead(p.operands);
  const int64_t turns = lead ? 2 * bank_turns(p, *lead, tile, walk) + 1 : 0;
  const int64_t extent = walk.traversal.axis < 0 ? 1 : tile.extents[walk.traversal.axis];
  const int64_t items = tile.volume(walk.axes) / extent * walk.traversal.step;
  const int64_t line = ceil_div(extent, walk.traversal.step) * std::max(turns, for_element);
  return ceil_div(tile.volume(~walk.axes) * lanes, 32) *
         (for_result + for_merge * floor_log2(lanes) + ceil_div(items, lanes) * (for_item + line));
}

/// Each result gets lanes enough to keep the block busy, or up to a warp if that avoids bank conflicts.
[[gnu::cold]] inline tile_walk choose_walk(const problem& p, const tile_tuning& tune, const tiling& tile, axis_set axes,
                                           bool may_be_apart) {
  const int64_t terms = tile.volume(axes);
  const int64_t to_fill = std::clamp<int64_t>(tune.threads / tile.volume(~axes), 1, terms);
  const auto adjacent = [&](int64_t lanes) {
    const int64_t whole = std::min(floor_pow2(lanes), tune.threads & -tune.threads);
    return make_thread_layout(whole, tune.threads / whole, true);
  };
  const thread_layout apart = make_thread_layout(to_fill, std::min(tune.threads, tile.volume(~axes)), false);
  const thread_layout usual = may_be_apart && !contains(axes, 0) ? apart : adjacent(to_fill);
  tile_walk best{axes, usual, plan_traversal(tile, axes, usual.lanes)};
  if (p.results * p.terms < tune.min_walked_elements) return best;

  int64_t least = reduction_clocks(p, tile, best);
  const auto try_layout = [&](const thread_layout& layout) {
    for (int axis = 0; axis < p.rank; ++axis) {
      if (!contains(axes, axis) || tile.extents[axis] == 1) continue;
      const tile_walk walk{axes, layout, traverse_along(tile, axes, axis, layout.lanes, 1)};
      if (const int64_t clocks = reduction_clocks(p, tile, walk); clocks < least) {
        best = walk;
        least = clocks;
      }
    }
  };
  if (may_be_apart) try_layout(apart);
  try_layout(adjacent(to_fill));
  for (int64_t lanes = 2 * floor_pow2(to_fill); contains(axes, 0) && lanes <= std::min<int64_t>(terms, 32); lanes *= 2)
    try_layout(adjacent(lanes));
  return best;
}

}  // namespace stridewise::detail
