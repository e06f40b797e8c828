// Chooses how a block's threads walk through a tile in shared memory.
#pragma once

#include "box.hpp"

namespace stridewise::detail {

/// The axis along which a thread walks through a tile, and the step, which is also the number of threads on one line.
struct tile_traversal {
  int axis = -1;
  int64_t step = 1;
};

/// Steps along an axis so that each of `lanes` threads has one item, unless that is less than `least`.
inline tile_traversal traverse_along(const box& tile, axis_set axes, int axis, int64_t lanes, int64_t least) {
  if (axis < 0) return {};
  const int64_t extent = tile.extents[axis];
  return {axis, std::min(std::max(lanes / (tile.volume(axes) / extent), least), extent)};
}

/// Steps along the first long axis, or else the longest. A warp then covers a patch of `least` by
/// 32 / `least` positions or wider, which keeps bank conflicts low whichever way an operand lies.
inline tile_traversal plan_traversal(const box& tile, axis_set axes, int64_t lanes, int64_t least = 1) {
  constexpr int64_t long_enough = 24;
  int chosen = -1;
  int64_t extent = 1;
  for (int axis = 0; axis < max_fast_rank && extent < long_enough; ++axis) {
    if (!contains(axes, axis) || tile.extents[axis] <= extent) continue;
    chosen = axis;
    extent = tile.extents[axis];
  }
  return traverse_along(tile, axes, chosen, lanes, extent < long_enough ? 1 : least);
}

/// Steps so that a warp's lanes take neighbouring positions, and store to global memory together.
inline tile_traversal plan_coalesced_traversal(const box& tile, axis_set axes, int64_t lanes) {
  int axis = -1;
  int64_t faster = 1;
  const int64_t together = std::min(lanes, tile.volume(axes));
  while (tile.volume(axes & first_axes(axis + 1)) < together) faster = tile.volume(axes & first_axes(++axis));
  return traverse_along(tile, axes, axis, lanes, ceil_div(32, faster));
}

[[gnu::noinline]] inline thread_layout make_thread_layout(int64_t lanes, int64_t width, bool adjacent) {
  const auto faster = divisor<uint32_t>::of(static_cast<uint32_t>(adjacent ? lanes : width));
  return {static_cast<uint32_t>(lanes), static_cast<uint32_t>(width), adjacent, faster};
}

/// A result's lanes share the positions along `axes`. The results are the positions along the others.
struct tile_walk {
  axis_set axes = 0;
  thread_layout block_layout{};
  tile_traversal traversal;

  uint32_t radix(const box& tile, int axis) const {
    return static_cast<uint32_t>(axis == traversal.axis ? traversal.step : tile.extents[axis]);
  }
};

/// The turns that the banks take when the first warp reads an element of an operand in each lane.
[[gnu::cold]] inline int bank_turns(const problem& p, const operand& each, const tiling& tile, const tile_walk& walk) {
  constexpr uint32_t banks = 32;
  uint32_t words[banks][banks];
  int counts[banks] = {};
  for (uint32_t thread = 0; thread < banks; ++thread) {
    uint32_t slower = thread;
    const uint32_t faster = walk.block_layout.faster.pop_digit(slower);
    uint32_t lane = walk.block_layout.lanes_are_adjacent ? faster : slower;
    uint32_t result = walk.block_layout.lanes_are_adjacent ? slower : faster;
    uint32_t offset = 0;
    for (int axis = 0; axis < p.rank; ++axis) {
      uint32_t& number = contains(walk.axes, axis) ? lane : result;
      offset += number % walk.radix(tile, axis) * tile.layouts[p.number_of(each)].strides[axis];
      number /= walk.radix(tile, axis);
    }
    const uint32_t word = offset / 4;
    uint32_t* const asked = words[word % banks];
    int& count = counts[word % banks];
    if (std::find(asked, asked + count, word) == asked + count) asked[count++] = word;
  }
  return *std::max_element(counts, counts + banks);
}

/// Whether some operand takes more turns than `allowed(its element size)`.
template <class Allowed>
bool has_conflicts(const problem& p, const tiling& tile, const tile_walk& walk, const Allowed& allowed) {
  return any_of(p.operands, [&](const operand& each) {
    return each.has_whole_shape() && bank_turns(p, each, tile, walk) > allowed(each.size);
  });
}

/// A thread to each of a tile's results, or rows.
inline tile_walk walk_along_results(const problem& p, const box& tile, int64_t threads) {
  return {p.kept(), make_thread_layout(threads, 1, true), plan_coalesced_traversal(tile, p.kept(), threads)};
}

/// An estimate of the clocks that an SM spends on walking through one tile.
inline int64_t walk_clocks(const problem& p, const tiling& tile, const tile_walk& walk) {
  constexpr int64_t clocks_to_find_an_item = 32;
  int64_t turns = 0;
  for (const operand& each : p.operands) turns += each.has_whole_shape() ? bank_turns(p, each, tile, walk) : 0;
  const int64_t extent = tile.extents[walk.traversal.axis];
  const int64_t items = tile.volume(walk.axes) / extent * walk.traversal.step;
  const int64_t warps = ceil_div(int64_t{walk.block_layout.lanes} * walk.block_layout.width, 32);
  return warps * ceil_div(items, walk.block_layout.lanes) *
         (clocks_to_find_an_item + ceil_div(extent, walk.traversal.step) * turns);
}

/// Keeps the `usual` walk unless its bank conflicts take too much of the time in which the tile is copied. Then it
/// tries each axis, patch and thread layout.
[[gnu::cold]] inline tile_walk avoid_conflicts(const problem& p, const tile_tuning& tune, const tiling& tile,
                                               const tile_walk& usual,
                                               std::initializer_list<thread_layout> block_layouts) {
  if (usual.traversal.axis < 0 || p.results * p.terms < tune.min_searched_elements) return usual;
  tile_walk best = usual;
  int64_t least = walk_clocks(p, tile, usual);
  if (least * tune.min_walk_bytes_per_clock <= traffic(p, tile).bytes) return usual;

  for (const thread_layout& block_layout : block_layouts) {
    for (int axis = 0; axis < p.rank; ++axis) {
      if (!contains(usual.axes, axis) || tile.extents[axis] == 1) continue;
      for (int64_t step = 1; step <= 32;) {
        const tile_walk walk{usual.axes, block_layout,
                             traverse_along(tile, usual.axes, axis, block_layout.lanes, step)};
        if (const int64_t clocks = walk_clocks(p, tile, walk); clocks < least) {
          best = walk;
          least = clocks;
        }
        step = 2 * floor_pow2(std::max(step, walk.traversal.step));
      }
    }
  }
  return best;
}

}  // namespace stridewise::detail
