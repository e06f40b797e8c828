// Chooses a tile's extents.
#pragma once

#include "problem.hpp"
#include "tuning.hpp"

namespace stridewise::detail {

struct box {
  int64_t extents[max_fast_rank] = {1, 1, 1, 1, 1, 1};
  axis_set padded = 0;  // where a run of whole sectors ends, though the operand goes on, so that padding can follow it
  uint64_t overwritten = 0;  // a bit for each input whose place an output takes

  int64_t volume(axis_set axes = first_axes(max_fast_rank)) const { return volume_of(extents, max_fast_rank, axes); }

  int64_t tiles_along(const problem& p, int axis) const { return ceil_div(p.extents[axis], extents[axis]); }

  [[gnu::noinline]] int64_t tiles(const problem& p, axis_set axes) const {
    int64_t product = 1;
    for (int axis = 0; axis < p.rank; ++axis) product *= contains(axes, axis) ? tiles_along(p, axis) : 1;
    return product;
  }

  /// The extent along an axis, times `unit`.
  clipped clip(const problem& p, int axis, int64_t unit = 1) const {
    const int64_t last = p.extents[axis] - (tiles_along(p, axis) - 1) * extents[axis];
    return {static_cast<uint32_t>(extents[axis] * unit), static_cast<uint32_t>(last * unit), 1U << axis};
  }
};

/// Where one operand's part of a tile lies in shared memory.
struct tile_layout {
  tile_runs runs;
  int32_t strides[max_fast_rank];
};

/// A box, with its operands laid out.
struct tiling : box {
  int64_t shared_bytes = 0;
  per_operand<tile_layout> layouts;

  tiling(const box& tile = {}) : box(tile) {}
};

/// One operand's part of a box. Its first `run_axes` axes make up a run, and the others count runs.
struct footprint {
  int axes[max_fast_rank] = {};  // along which the operand moves within the box, the fastest first
  int rank = 0;
  int run_axes = 0;
  axis_set run_set = 0;
  int64_t run_bytes;
  int64_t runs = 1;

  // Inlined and unrolled at each use, this and its kin would add a tenth to a file's time to compile.
  [[gnu::cold]] footprint(const problem& p, const operand& each, const box& tile) : run_bytes(each.size) {
    const auto pace = [&](int axis) { return std::abs(each.strides[axis]); };
    for (int axis = 0; axis < p.rank; ++axis) {
      if (pace(axis) == 0 || tile.extents[axis] == 1) continue;
      int place = rank++;
      for (; place > 0 && pace(axes[place - 1]) > pace(axis); --place) axes[place] = axes[place - 1];
      axes[place] = axis;
    }
    const int64_t direction = each.strides[axes[0]] < 0 ? -1 : 1;
    while (run_axes < rank && each.strides[axes[run_axes]] == direction * run_bytes) {
      const int axis = axes[run_axes];
      if (contains(tile.padded, axis) && run_bytes >= tile_tuning::min_padded_run_bytes &&
          run_bytes % sector_bytes == 0)
        break;
      ++run_axes;
      run_set |= 1U << axis;
      run_bytes *= tile.extents[axis];
      if (tile.extents[axis] < p.extents[axis]) break;
    }
    for (int i = run_axes; i < rank; ++i) runs *= tile.extents[axes[i]];
  }
};

/// What copying a box's operands comes to.
struct traffic {
  int64_t runs = 0;
  int64_t stored_runs = 0;  // among those; a short one counts twice
  int64_t bytes = 0;
  int64_t shared_bytes = 0;  // about

  [[gnu::noinline]] traffic(const problem& p, const box& tile) {
    for (const operand& each : p.operands) {
      if (!each.has_whole_shape()) continue;
      const footprint part(p, each, tile);
      runs += part.runs;
      if (is_stored(each)) stored_runs += part.runs * (part.run_bytes < tile_tuning::short_run_bytes ? 2 : 1);
      bytes += part.runs * part.run_bytes;
      if ((tile.overwritten >> p.number_of(each) & 1) == 0) shared_bytes += part.runs * (part.run_bytes + sector_bytes);
    }
  }
};

/// Grows a box to `room` bytes, an axis at a time, each time where that makes the copying
/// cheapest per position. More results than threads are allowed only in a box that holds all their terms.
[[gnu::cold]] inline box grow_box(const problem& p, const tile_tuning& tune, int64_t sm_count, int64_t room, box tile) {
  const int64_t most_elements =
      std::min(std::max(p.results * p.terms / sm_count, tune.min_elements), tune.max_elements);
  const auto cost = [&](const box& tried) -> std::optional<double> {
    const traffic moved(p, tried);
    const bool fits = moved.shared_bytes <= room && tried.volume() <= most_elements;
    if (!fits || (tried.volume(p.kept()) > tune.threads && tried.volume(p.reduced) < p.terms)) return std::nullopt;
    int64_t bytes = moved.runs * tune.run_cost_bytes + moved.stored_runs * tune.stored_run_cost_bytes + moved.bytes;
    for (const operand& each : p.operands) {
      if (tune.result_cost_bytes > 0 && each.kind == role::output && !is_stored(each))
        bytes += tried.volume(p.axes_of(each)) * tune.result_cost_bytes;
    }
    return static_cast<double>(bytes) / static_cast<double>(tried.volume());
  };

  for (;;) {
    box best = tile;
    std::optional<double> least;
    for (int axis = 0; axis < p.rank; ++axis) {
      const int64_t now = tile.extents[axis];
      const int64_t whole = p.extents[axis];
      // A whole axis lets a run go on into the next one, which is worth more than doubling. Half as much again uses up
      // the room that is left.
      const int64_t stretched = now >= 16 && now == floor_pow2(now) ? now + now / 2 : now;
      for (const int64_t extent :
           {whole < 4 * now ? whole : now, std::min(2 * now, whole), std::min(stretched, whole)}) {
        box larger = tile;
        larger.extents[axis] = extent;
        const std::optional<double> price = extent > now ? cost(larger) : std::nullopt;
        if (!price) continue;
        if (!least || *price < *least) {
          best = larger;
          least = price;
        }
        break;
      }
    }
    if (!least) return tile;
    tile = best;
  }
}

/// Evens out the tiles along each axis, so that the last is no sliver. The ends of runs stay aligned.
inline void balance(const problem& p, box& tile) {
  axis_set in_runs = 0;
  for (const operand& each : p.operands) in_runs |= each.has_whole_shape() ? footprint(p, each, tile).run_set : 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    const int64_t tiles = tile.tiles_along(p, axis);
    const int64_t unit = contains(in_runs, axis) ? ceil_div(floor_pow2(tile.extents[axis]), 4) : 1;
    if (tiles > 1) tile.extents[axis] = round_up(ceil_div(p.extents[axis], tiles), unit);
  }
}

}  // namespace stridewise::detail
