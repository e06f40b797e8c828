// Chooses an elementwise kernel and its grid.
#pragma once

#include "banding.hpp"
#include "tiling.hpp"

namespace stridewise::detail {

enum class kernel_kind : uint8_t {
  packed,            // aligned packs along the fastest axis
  packed_columns,    // the same, where a reduction keeps that axis
  ragged_columns,    // the same, with packs that are not aligned
  tiled,             // through shared memory
  tiled_short,       // the same, where a tile holds every term of many results
  tiled_rows,        // the same, with a map after the reduction
  rows,              // a fused reduction and map
  rows_and_columns,  // the same, with outputs that are reduced over the rows
  general,           // an element at a time
};

struct launch_shape {
  int64_t grid = 0;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  int cluster = 1;  // blocks
};

struct map_plan {
  kernel_kind kernel = kernel_kind::general;
  int pack = 1;
  box tile;
  launch_shape shape;
  sweep_plan sweep = {};  // through a tile; in a reduction, through its terms
  banding bands = {};

  bool has_whole_rows() const { return kernel == kernel_kind::tiled_short || kernel == kernel_kind::tiled_rows; }
  bool is_tiled() const { return kernel == kernel_kind::tiled || has_whole_rows(); }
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

inline bool transposes_whole_lines(const problem& p) {
  const auto is_transposed = [](const operand& each) {
    return each.has_whole_shape() && each.strides[0] != 0 && each.strides[0] != each.size;
  };
  return std::any_of(p.operands.begin(), p.operands.end(), is_transposed) && rows_are_whole_lines(p);
}

inline std::optional<map_plan> plan_tiled_map(const problem& p, const tuning& usual_tune) {
  const tuning tune = transposes_whole_lines(p) ? usual_tune.for_whole_lines() : usual_tune;
  const auto tiles = plan_tiles(p, tune);
  if (!tiles) return std::nullopt;
  const box& tile = tiles->tile;
  const banding bands = order_tiles(p, tune, tile);
  const launch_shape shape{std::min(bands.turns(), tune.max_grid), tune.tiled_threads,
                           std::max(tiles->shared_bytes, tune.min_map_shared_bytes)};
  const tile_walk usual{p.kept(), make_seating(shape.threads, 1, true), plan_sweep(tile, p.kept(), shape.threads, 4)};
  return map_plan{
      kernel_kind::tiled, 1, tile, shape, avoid_conflicts(p, tune, tile, usual, {usual.seats}).sweep, bands};
}

/// `pack` and `unroll` are those that the packed kernel was compiled with.
inline map_plan plan_map(const problem& p, const tuning& tune, int pack, int unroll) {
  map_plan plan;
  const auto packable = [&](const operand& each) { return is_packable(p, each, pack); };
  if ((p.rank == 1 || p.extents[0] % pack == 0) && std::all_of(p.operands.begin(), p.operands.end(), packable) &&
      has_narrow_index(p, p.kept(), pack)) {
    plan.kernel = pack > 1 ? kernel_kind::packed : kernel_kind::general;
    plan.pack = pack;
  } else if (const auto tiled = plan_tiled_map(p, tune)) {
    return *tiled;
  }
  const int64_t threads = plan.pack > 1 ? round_up(tune.map_threads / unroll, 32) : tune.map_threads;
  plan.bands = order_blocks(p, tune, threads * (plan.pack > 1 ? pack * unroll : tuning::general_unroll));
  plan.shape = {std::min(plan.bands.turns(), tune.max_grid), threads, 0};
  return plan;
}

}  // namespace stridewise::detail
