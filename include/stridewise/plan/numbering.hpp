// Fills in the structs with which kernels turn an index into offsets, for the first K operands.
#pragma once

#include "box.hpp"

namespace stridewise::detail {

template <int K>
global_memory<K> memory_of(const problem& p) {
  global_memory<K> memory{};
  for (int k = 0; k < K; ++k) {
    memory.data[k] = p.operands[k].data;
    memory.steps[k] = p.operands[k].strides[0];
  }
  return memory;
}

/// Numbers the positions along `axes`; along axis 0, those of packs.
template <class Index, int K>
indexer<Index, K> make_indexer(const problem& p, axis_set axes, int pack = 1) {
  indexer<Index, K> places{};
  uint64_t reached[K] = {};
  uint64_t previous_extent = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(axes, axis)) continue;
    const int unit = axis == 0 ? pack : 1;
    if (places.rank > 0) places.extents[places.rank - 1] = divisor<Index>::of(static_cast<Index>(previous_extent));
    previous_extent = static_cast<uint64_t>(p.extents[axis] / unit);
    for (int k = 0; k < K; ++k) {
      const uint64_t stride = static_cast<uint64_t>(p.operands[k].strides[axis]) * unit;
      places.carries[places.rank][k] = static_cast<cstd::make_signed_t<Index>>(stride - reached[k]);
      reached[k] = stride * previous_extent;
    }
    ++places.rank;
  }
  return places;
}

template <int K>
tile_grid<K> make_tile_grid(const problem& p, const box& tile, axis_set axes) {
  tile_grid<K> grid{};
  grid.count = static_cast<uint32_t>(tile.tiles(p, axes));
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(axes, axis) || tile.tiles_along(p, axis) == 1) continue;
    auto& next = grid.axes[grid.rank++];
    next.tiles = divisor<uint32_t>::of(static_cast<uint32_t>(tile.tiles_along(p, axis)));
    next.axis_bit = 1U << axis;
    for (int k = 0; k < K; ++k) next.strides[k] = p.operands[k].strides[axis] * tile.extents[axis];
  }
  return grid;
}

/// The axis along which a thread walks through a tile, and the step, which is also the number of threads on one line.
struct sweep_plan {
  int axis = -1;
  int64_t step = 1;
};

/// Steps along an axis so that each of `lanes` threads has one item, unless that is less than `least`.
inline sweep_plan sweep_along(const box& tile, axis_set axes, int axis, int64_t lanes, int64_t least) {
  if (axis < 0) return {};
  const int64_t extent = tile.extents[axis];
  return {axis, std::min(std::max(lanes / (tile.volume(axes) / extent), least), extent)};
}

/// Sweeps the first long axis, or else the longest. A warp then covers a patch of `least` by
/// 32 / `least` positions or wider, which keeps bank conflicts low whichever way an operand lies.
inline sweep_plan plan_sweep(const box& tile, axis_set axes, int64_t lanes, int64_t least = 1) {
  constexpr int64_t long_enough = 24;
  int chosen = -1;
  int64_t extent = 1;
  for (int axis = 0; axis < max_fast_rank && extent < long_enough; ++axis) {
    if (!contains(axes, axis) || tile.extents[axis] <= extent) continue;
    chosen = axis;
    extent = tile.extents[axis];
  }
  return sweep_along(tile, axes, chosen, lanes, extent < long_enough ? 1 : least);
}

/// Sweeps so that a warp's lanes take neighbouring positions, and store to global memory together.
inline sweep_plan plan_coalesced_sweep(const box& tile, axis_set axes, int64_t lanes) {
  int axis = -1;
  int64_t faster = 1;
  while (tile.volume(axes & first_axes(axis + 1)) < lanes) faster = tile.volume(axes & first_axes(++axis));
  return sweep_along(tile, axes, axis, lanes, ceil_div(32, faster));
}

template <int K>
tile_items<K> make_tile_items(const problem& p, const box& tile, axis_set axes, sweep_plan sweep = {}) {
  tile_items<K> items{};
  items.count = 1;
  items.swept = -1;
  items.sweep_step = static_cast<uint32_t>(sweep.step);
  items.sweep_extent = sweep.axis < 0 ? clipped{1, 1, 0} : tile.clip(p, sweep.axis);
  for (int k = 0; k < K && sweep.axis >= 0; ++k) {
    for (int u = 0; u <= max_sweep_unroll; ++u)
      items.after_steps[u][k] = static_cast<int32_t>(u * sweep.step * p.operands[k].shared_strides[sweep.axis]);
  }
  for (int axis = 0; axis < p.rank; ++axis) {
    const auto radix = static_cast<uint32_t>(axis == sweep.axis ? sweep.step : tile.extents[axis]);
    if (!contains(axes, axis) || radix == 1) continue;
    if (axis == sweep.axis) items.swept = items.rank;
    auto& digit = items.digits[items.rank++];
    digit.radix = divisor<uint32_t>::of(radix);
    digit.extent = tile.clip(p, axis);
    for (int k = 0; k < K; ++k) digit.strides[k] = p.operands[k].shared_strides[axis];
    items.count *= radix;
  }
  return items;
}

}  // namespace stridewise::detail
