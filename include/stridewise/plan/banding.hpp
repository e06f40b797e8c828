// Orders the pieces of a map, so that L2 still has what one shares with its neighbour.
#pragma once

#include "box.hpp"

namespace stridewise::detail {

/// The fastest first.
using axis_order = batch<int, max_fast_rank>;
inline constexpr axis_order natural_order{0, 1, 2, 3, 4, 5};

/// What a `band_order` is made from.
struct banding {
  int64_t pieces = 0;
  int64_t row_length = 0;
  int64_t rows = 1;
  int64_t width = 1;
  axis_order axes = natural_order;  // by which tiles are numbered

  int64_t bands() const { return ceil_div(row_length, width); }

  int64_t turns() const {
    return row_length == 0 ? pieces : ceil_div(pieces, rows * row_length) * rows * bands() * width;
  }

  template <class Index>
  band_order<Index> order() const {
    if (row_length == 0) return {static_cast<Index>(pieces), 0, {}, {}, {}};
    const auto by = [](int64_t value) { return divisor<Index>::of(static_cast<Index>(value)); };
    return {static_cast<Index>(turns()), static_cast<Index>(row_length), by(width), by(rows), by(bands())};
  }
};

inline banding in_bands(int64_t pieces, int64_t row_length, int64_t rows, const map_tuning& tune) {
  return {pieces, row_length, rows, ceil_div(row_length, ceil_div(row_length, tune.band_pieces))};
}

/// Whether each step along an axis reads much of some input again.
inline bool rereads_along(const problem& p, const map_tuning& tune, int axis) {
  return any_of(p.operands, [&](const operand& each) {
    if (!each.has_whole_shape() || each.strides[axis] != 0) return false;
    int64_t elements = 1;
    for (int faster = 0; faster < axis; ++faster) elements *= each.strides[faster] == 0 ? 1 : p.extents[faster];
    return elements > tune.cached_input_bytes / each.size;
  });
}

/// The fewest bytes from a tile to the next along an axis, in an operand that L2 would not keep. Where those are few,
/// the two share what DRAM fetches together.
inline int64_t tile_pitch(const problem& p, const map_tuning& tune, const box& tile, int axis) {
  int64_t least = rereads_along(p, tune, axis) ? 0 : max_span;
  for (const operand& each : p.operands) {
    if (!each.has_whole_shape() || each.strides[axis] == 0) continue;
    if (each.array->end_byte() - each.array->begin_byte() > tune.cached_input_bytes)
      least = std::min(least, std::abs(each.strides[axis]) * tile.extents[axis]);
  }
  return least;
}

/// For pieces that are so many neighbouring elements.
inline banding order_blocks(const problem& p, const map_tuning& tune, int64_t block_elements) {
  const int64_t pieces = ceil_div(p.results, block_elements);
  int64_t faster = p.extents[0];
  for (int axis = 1; axis < p.rank; faster *= p.extents[axis++]) {
    if (rereads_along(p, tune, axis)) return in_bands(pieces, ceil_div(faster, block_elements), p.extents[axis], tune);
  }
  return {pieces};
}

/// A band goes along the axes whose neighbours share data, the closest first, if some would come long after one
/// another.
[[gnu::cold]] inline banding order_tiles(const problem& p, const map_tuning& tune, const box& tile) {
  const int64_t pieces = tile.tiles(p, p.kept());
  int64_t keys[max_fast_rank] = {};  // to sort by; 0 for the axes that bands cut across
  axis_order order = natural_order;
  axis_set shared = 0;
  bool is_lost = false;
  for (int axis = 1; axis < p.rank; ++axis) {
    const int64_t between = tile.tiles(p, first_axes(axis));
    const int64_t pitch = tile_pitch(p, tune, tile, axis);
    if (tile.tiles_along(p, axis) > 1 && pitch < tune.close_tile_bytes && between > tune.band_pieces) {
      shared |= 1U << axis;
      keys[axis] = pitch + 1;
      is_lost |= between > tune.cached_tiles;
    }
    for (int place = axis; place > 0 && keys[order[place - 1]] > keys[axis]; --place)
      std::swap(order[place - 1], order[place]);
  }
  if (!is_lost) return {pieces};
  const int64_t rows = tile.tiles(p, shared);
  banding bands = in_bands(pieces, pieces / rows, rows, tune);
  bands.axes = order;
  return bands;
}

}  // namespace stridewise::detail
