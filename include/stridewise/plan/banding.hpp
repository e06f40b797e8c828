// Orders the pieces of a map, so that L2 still has what one shares with its neighbour.
#pragma once

#include "box.hpp"

namespace stridewise::detail {

/// What a `band_order` is made from.
struct banding {
  int64_t pieces = 0;
  int64_t row_length = 0;
  int64_t rows = 1;
  int64_t width = 1;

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

inline banding in_bands(int64_t pieces, int64_t row_length, int64_t rows, const tuning& tune) {
  return {pieces, row_length, rows, ceil_div(row_length, ceil_div(row_length, tune.band_pieces))};
}

/// Whether each step along an axis reads much of some input again.
inline bool rereads_along(const problem& p, const tuning& tune, int axis) {
  return std::any_of(p.operands.begin(), p.operands.end(), [&](const operand& each) {
    if (!each.has_whole_shape() || each.strides[axis] != 0) return false;
    int64_t elements = 1;
    for (int faster = 0; faster < axis; ++faster) elements *= each.strides[faster] == 0 ? 1 : p.extents[faster];
    return elements > tune.cached_input_bytes / each.size;
  });
}

/// Whether the tiles along an axis cut some operand into short runs, and so share what DRAM fetches together.
inline bool cuts_runs_along(const problem& p, const tuning& tune, const box& tile, int axis) {
  return std::any_of(p.operands.begin(), p.operands.end(), [&](const operand& each) {
    if (!each.has_whole_shape()) return false;
    const footprint part(p, each, tile);
    return part.run_axes > 0 && part.axes[part.run_axes - 1] == axis && part.run_bytes < tune.short_run_bytes;
  });
}

/// For pieces that are so many neighbouring elements.
inline banding order_blocks(const problem& p, const tuning& tune, int64_t block_elements) {
  const int64_t pieces = ceil_div(p.results, block_elements);
  int64_t faster = p.extents[0];
  for (int axis = 1; axis < p.rank; faster *= p.extents[axis++]) {
    if (rereads_along(p, tune, axis)) return in_bands(pieces, ceil_div(faster, block_elements), p.extents[axis], tune);
  }
  return {pieces};
}

inline banding order_tiles(const problem& p, const tuning& tune, const box& tile) {
  const int64_t pieces = tile.tiles(p, p.kept());
  for (int axis = 1; axis < p.rank; ++axis) {
    const int64_t faster = tile.tiles(p, first_axes(axis));
    const int64_t rows = tile.tiles_along(p, axis);
    if (rows == 1 || faster <= tune.cached_tiles) continue;
    if (rereads_along(p, tune, axis) || cuts_runs_along(p, tune, tile, axis))
      return in_bands(pieces, faster, rows, tune);
  }
  return {pieces};
}

}  // namespace stridewise::detail
