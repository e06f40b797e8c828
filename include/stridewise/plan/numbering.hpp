// Fills in the structs with which kernels turn an index into offsets, for the first K operands.
#pragma once

#include "banding.hpp"
#include "sweep.hpp"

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

/// Numbers the positions along `axes`; along axis 0, those of packs. With `only_results` it serves the operands that
/// are shaped like a reduction's results, for which more axes run on into the next.
template <class Index, int K>
indexer<Index, K> make_indexer(const problem& p, axis_set axes, int pack = 1, bool only_results = false) {
  indexer<Index, K> places{};
  uint64_t reached[K] = {};
  uint64_t previous_extent = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(axes, axis)) continue;
    const int unit = axis == 0 ? pack : 1;
    const auto extent = static_cast<uint64_t>(p.extents[axis] / unit);
    bool runs_on = places.rank > 0;
    for (int k = 0; k < K; ++k) {
      if (only_results && p.operands[k].group == whole_shape) continue;
      const uint64_t stride = static_cast<uint64_t>(p.operands[k].strides[axis]) * unit;
      places.carries[places.rank][k] = static_cast<cstd::make_signed_t<Index>>(stride - reached[k]);
      runs_on &= stride == reached[k];
      reached[k] = stride * extent;
    }
    if (runs_on) {
      previous_extent *= extent;
      continue;
    }
    if (places.rank > 0) places.extents[places.rank - 1] = divisor<Index>::of(static_cast<Index>(previous_extent));
    previous_extent = extent;
    ++places.rank;
  }
  return places;
}

template <int K>
tile_grid<K> make_tile_grid(const problem& p, const box& tile, axis_set axes, const axis_order& order = natural_order) {
  tile_grid<K> grid{};
  grid.count = static_cast<uint32_t>(tile.tiles(p, axes));
  for (const int axis : order) {
    if (!contains(axes, axis) || tile.tiles_along(p, axis) == 1) continue;
    auto& next = grid.axes[grid.rank++];
    next.tiles = divisor<uint32_t>::of(static_cast<uint32_t>(tile.tiles_along(p, axis)));
    next.axis_bit = 1U << axis;
    for (int k = 0; k < K; ++k) next.strides[k] = p.operands[k].strides[axis] * tile.extents[axis];
  }
  return grid;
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
