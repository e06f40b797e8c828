// Chooses an elementwise kernel and its grid.
#pragma once

#include "banding.hpp"
#include "tiling.hpp"

namespace stridewise::detail {

struct launch_shape {
  int64_t grid = 0;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  int cluster = 1;  // blocks
};

struct map_plan {
  kernel_kind kernel = kernel_kind::general;
  int pack = 1;
  launch_shape shape;
  tiling tile{};
  tile_traversal traversal{};  // through a tile; in a reduction, through its terms
  banding bands{};
  int64_t segments = 1;  // of a row; with several, each lies along the fastest axis

  bool is_tiled() const { return tile.layouts.size() > 0; }
};

/// Whether an operand can be taken `width` elements at a time along axis 0: adjacent and aligned, or broadcast.
[[gnu::noinline]] inline bool is_packable(const problem& p, const operand& each, int width) {
  if (!each.is_array()) return true;
  const bool is_broadcast = each.strides[0] == 0 && each.kind == role::input;
  if (each.is_uniform) return is_broadcast || width == 1;
  if (!is_broadcast && each.strides[0] != each.size) return false;
  auto addresses = static_cast<int64_t>(reinterpret_cast<uintptr_t>(each.data));
  for (int axis = 1; axis < p.rank; ++axis) addresses |= each.strides[axis];
  return width == 1 || (addresses & (access_width(each.size * (is_broadcast ? 1 : width)) - 1)) == 0;
}

/// The same from one segment's results to the next's too.
inline bool is_packable_in_segments(const problem& p, const operand& each, int width) {
  const int64_t bytes = each.is_array() ? access_width(each.size * (each.strides[0] == 0 ? 1 : width)) : 1;
  return is_packable(p, each, width) && each.per_segment % bytes == 0;
}

/// Whether the packs along `axes` can be numbered in 32 bits, with room for a grid to run past their end.
[[gnu::noinline]] inline bool has_narrow_index(const problem& p, axis_set axes, int pack) {
  constexpr int64_t limit = int64_t{1} << 31;
  int64_t packs = 1;
  for (int axis = 0, previous = -1; axis < p.rank; ++axis) {
    if (!contains(axes, axis)) continue;
    for (const operand& each : p.operands) {
      const int64_t reached = previous < 0 ? 0 : each.strides[previous] * p.extents[previous];
      if (std::abs(each.strides[axis] - reached) >= limit / (axis == 0 ? pack : 1)) return false;
    }
    packs *= axis == 0 ? p.extents[0] / pack : p.extents[axis];
    previous = axis;
  }
  return p.rank <= max_fast_rank && packs < limit - (1 << 16);
}

/// Whether the rows of each operand are whole cache lines apart.
[[gnu::noinline]] inline bool rows_are_whole_lines(const problem& p) {
  for (const operand& each : p.operands) {
    for (int axis = 0; axis < p.rank && each.has_whole_shape(); ++axis) {
      if (each.strides[axis] != each.size && each.strides[axis] % 128 != 0) return false;
    }
  }
  return true;
}

/// Returns false if tiles do not suit the problem.
[[gnu::cold]] inline bool plan_tiled_map(const problem& p, const planning& given, map_plan& plan) {
  tile_tuning tune = given.tune.tile;
  const auto is_transposed = [](const operand& each) {
    return each.has_whole_shape() && each.strides[0] != 0 && each.strides[0] != each.size;
  };
  if (any_of(p.operands, is_transposed) && rows_are_whole_lines(p)) tune.suit_whole_lines();
  const auto tile = plan_tiles(p, given, tune);
  if (!tile) return false;
  const tile_walk usual{p.kept(), make_thread_layout(tune.threads, 1, true),
                        plan_traversal(*tile, p.kept(), tune.threads, 4)};
  plan.kernel = kernel_kind::tiled;
  plan.tile = *tile;
  plan.traversal = avoid_conflicts(p, tune, *tile, usual, {usual.block_layout}).traversal;
  plan.bands = order_tiles(p, given.tune.map, *tile);
  plan.shape = {std::min(plan.bands.turns(), given.tune.max_grid), tune.threads,
                std::max(tile->shared_bytes, tune.min_map_shared_bytes)};
  return true;
}

inline map_plan plan_direct_map(const problem& p, const planning& given, int pack) {
  const map_tuning& tune = given.tune.map;
  const int unroll = pack > 1 ? given.facts.unroll() : call_facts::general_unroll;
  const bool has_ids = given.facts.gathers || given.facts.scatters;  // small blocks leave fewer warps waiting
  const int64_t threads = pack > 1 ? round_up(tune.threads / (has_ids ? 2 : unroll), 32) : tune.threads;
  map_plan plan;
  plan.kernel = pack > 1 ? kernel_kind::packed : kernel_kind::general;
  plan.pack = pack;
  plan.bands = order_blocks(p, tune, threads * pack * unroll);
  plan.shape = {std::min(plan.bands.turns(), given.tune.max_grid), threads, 0};
  return plan;
}

inline map_plan plan_map(const problem& p, const planning& given) {
  const int pack = given.facts.pack();
  const auto packable = [&](const operand& each) { return is_packable(p, each, pack); };
  const bool is_packed =
      (p.rank == 1 || p.extents[0] % pack == 0) && all_of(p.operands, packable) && has_narrow_index(p, p.kept(), pack);
  if (!is_packed) {
    if (map_plan tiled; plan_tiled_map(p, given, tiled)) return tiled;
  }
  return plan_direct_map(p, given, is_packed ? pack : 1);
}

}  // namespace stridewise::detail
