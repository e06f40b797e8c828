// Fills in the structs with which kernels turn an index into offsets, and each operand's part of those.
#pragma once

#include "banding.hpp"
#include "traversal.hpp"

namespace stridewise::detail {

/// A kernel's arguments after its bound call.
template <class Params>
struct kernel_params {
  Params params{};
  per_operand<typename Params::record> records;

  explicit kernel_params(const problem& p) {
    for (const operand& each : p.operands) static_cast<global_operand&>(records.add()) = {each.data, each.strides[0]};
  }
};

/// One member of each operand's record. With it, what fills a member in is compiled once for all the kernels.
template <class Member>
class record_members {
 public:
  template <class Record, class Base>
  record_members(per_operand<Record>& records, Member Base::* member) : record_members(records, records[0].*member) {}

  template <class Record>
  record_members(per_operand<Record>&, Member& of_first)
      : first_(reinterpret_cast<char*>(&of_first)), spacing_(sizeof(Record)) {}

  Member& operator[](size_t k) const { return *reinterpret_cast<Member*>(first_ + k * spacing_); }

 private:
  char* first_;
  size_t spacing_;
};

/// Returns the rank.
template <class Index>
[[gnu::noinline]] int find_carries(const problem& p, axis_set axes, int pack, bool only_results,
                                   divisor<Index>* extents, record_members<carries<Index>> carried) {
  uint64_t reached[max_operands];
  std::fill_n(reached, p.operands.size(), 0);
  uint64_t previous_extent = 0;
  int rank = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (!contains(axes, axis)) continue;
    const int unit = axis == 0 ? pack : 1;
    const auto extent = static_cast<uint64_t>(p.extents[axis] / unit);
    bool runs_on = rank > 0;
    for (size_t k = 0; k < p.operands.size(); ++k) {
      if (only_results && p.operands[k].group == whole_shape) continue;
      const uint64_t stride = static_cast<uint64_t>(p.operands[k].strides[axis]) * unit;
      carried[k][rank] = static_cast<cstd::make_signed_t<Index>>(stride - reached[k]);
      runs_on &= stride == reached[k];
      reached[k] = stride * extent;
    }
    if (runs_on) {
      previous_extent *= extent;
      continue;
    }
    if (rank > 0) extents[rank - 1] = divisor<Index>::of(static_cast<Index>(previous_extent));
    previous_extent = extent;
    ++rank;
  }
  return rank;
}

/// Numbers the positions along `axes`; along axis 0, those of packs. With `only_results` it serves the operands that
/// are shaped like a reduction's results, for which more axes run on into the next.
template <class Index, auto Carries, class Records>
void number(indexer<Index, Carries>& places, Records& records, const problem& p, axis_set axes, int pack = 1,
            bool only_results = false) {
  places.rank = detail::find_carries<Index>(p, axes, pack, only_results, places.extents, {records, Carries});
}

[[gnu::noinline]] inline void number_tiles(tile_axes& grid, record_members<grid_strides> strides, const problem& p,
                                           const box& tile, axis_set axes, const axis_order& order) {
  grid.count = static_cast<uint32_t>(tile.tiles(p, axes));
  for (const int axis : order) {
    if (!contains(axes, axis) || tile.tiles_along(p, axis) == 1) continue;
    for (size_t k = 0; k < p.operands.size(); ++k)
      strides[k][grid.rank] = p.operands[k].strides[axis] * tile.extents[axis];
    grid.axes[grid.rank++] = {divisor<uint32_t>::of(static_cast<uint32_t>(tile.tiles_along(p, axis))), 1U << axis};
  }
}

template <auto Strides, class Records>
void number(tile_grid<Strides>& grid, Records& records, const problem& p, const box& tile, axis_set axes,
            const axis_order& order = natural_order) {
  number_tiles(grid, {records, Strides}, p, tile, axes, order);
}

[[gnu::noinline]] inline void number_items(item_digits& items, record_members<item_strides> strides, const problem& p,
                                           const tiling& tile, axis_set axes, tile_traversal traversal) {
  items.count = 1;
  items.stepped = -1;
  items.step = static_cast<uint32_t>(traversal.step);
  items.line_extent = traversal.axis < 0 ? clipped{1, 1, 0} : tile.clip(p, traversal.axis);
  for (size_t k = 0; k < p.operands.size() && traversal.axis >= 0; ++k) {
    for (int u = 0; u <= max_traversal_unroll; ++u)
      strides[k].after_steps[u] = static_cast<int32_t>(u * traversal.step * tile.layouts[k].strides[traversal.axis]);
  }
  for (int axis = 0; axis < p.rank; ++axis) {
    const auto radix = static_cast<uint32_t>(axis == traversal.axis ? traversal.step : tile.extents[axis]);
    if (!contains(axes, axis) || radix == 1) continue;
    if (axis == traversal.axis) items.stepped = items.rank;
    for (size_t k = 0; k < p.operands.size(); ++k) strides[k].digits[items.rank] = tile.layouts[k].strides[axis];
    items.digits[items.rank++] = {divisor<uint32_t>::of(radix), tile.clip(p, axis)};
    items.count *= radix;
  }
}

template <auto Strides, class Records>
void number(tile_items<Strides>& items, Records& records, const problem& p, const tiling& tile, axis_set axes,
            tile_traversal traversal) {
  number_items(items, {records, Strides}, p, tile, axes, traversal);
}

}  // namespace stridewise::detail
