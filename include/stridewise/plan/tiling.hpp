// Lays each operand's part of a tile out in shared memory.
#pragma once

#include "sweep.hpp"

namespace stridewise::detail {

/// A block has this much on every GPU without asking for more.
inline constexpr int64_t max_shared_bytes = 48 << 10;

/// Lets tiles that lie well within a view without gaps load whole chunks at their runs' ends.
inline void allow_widening(const problem& p, operand& each, const box& tile) {
  box whole;
  std::copy_n(p.extents, p.rank, whole.extents);
  const bool has_gaps = footprint(p, each, whole).runs > 1;
  each.runs.widens_from = chunk_bytes - 1;
  each.runs.widens_to = -(chunk_bytes - 1);
  for (int axis = 0; axis < p.rank && !has_gaps; ++axis) {
    (each.strides[axis] < 0 ? each.runs.widens_from : each.runs.widens_to) +=
        each.strides[axis] * (p.extents[axis] - tile.extents[axis]);
  }
}

/// Whether some run starts or ends within a chunk.
inline bool has_ragged_runs(const problem& p, const operand& each, const footprint& part) {
  const tile_runs& runs = each.runs;
  auto boundaries = static_cast<int64_t>(reinterpret_cast<uintptr_t>(each.data)) + runs.backward_end;
  boundaries |= runs.bytes.whole | runs.bytes.last;
  for (int axis = 0; axis < p.rank; ++axis) boundaries |= contains(part.run_set, axis) ? 0 : each.strides[axis];
  return boundaries % chunk_bytes != 0;
}

/// Shares an operand's runs among groups of lanes. A group steps along the longest axis, so that it
/// finds its place only once.
inline void assign_lanes(tile_runs& runs, const footprint& part, int64_t threads) {
  const int64_t line_lanes = runs.is_ragged ? 16 : 8;  // enough for a cache line in one go
  runs.lanes_log2 = floor_log2(
      std::min({std::max(threads / part.runs, line_lanes), 2 * ceil_div(part.run_bytes, chunk_bytes), threads}));

  if (runs.rank == 0) runs.axes[runs.rank++].extent = {1, 1, 0};
  const auto shorter = [](const tile_runs::axis& a, const tile_runs::axis& b) {
    return a.extent.whole < b.extent.whole;
  };
  tile_runs::axis& swept = runs.axes[0];
  std::swap(swept, *std::max_element(runs.axes, runs.axes + runs.rank, shorter));
  const int64_t extent = swept.extent.whole;
  const int64_t step = std::clamp<int64_t>((threads >> runs.lanes_log2) / (part.runs / extent), 1, extent);
  swept.radix = divisor<uint32_t>::of(static_cast<uint32_t>(step));
  runs.step = step * swept.stride;
  runs.shared_step = static_cast<int32_t>(step * swept.shared_stride);
  runs.lines = static_cast<uint32_t>(part.runs / extent * step);
}

/// Fills in an operand's runs and shared strides, from byte `start` on. Returns the byte after it.
inline int64_t lay_out(const problem& p, operand& each, const box& tile, const tuning& tune, int64_t start) {
  const footprint part(p, each, tile);
  tile_runs& runs = each.runs;
  const auto size = static_cast<uint32_t>(each.size);
  const bool backward = part.run_axes > 0 && each.strides[part.axes[0]] < 0;
  runs.data = each.data;
  runs.bytes = {size, size, 0};
  for (int i = 0; i < part.run_axes; ++i) {
    const int axis = part.axes[i];
    runs.bytes = tile.clip(p, axis, runs.bytes.whole);
    each.shared_strides[axis] = static_cast<int32_t>(each.strides[axis]);
  }
  runs.backward_end = backward ? static_cast<int32_t>(size) : 0;
  runs.shared_base = static_cast<int32_t>(start + (backward ? round_up(part.run_bytes, chunk_bytes) : 0));
  runs.is_ragged = has_ragged_runs(p, each, part);
  runs.is_small = each.array->end_byte() - each.array->begin_byte() <= tune.small_operand_bytes;
  allow_widening(p, each, tile);

  int64_t span = part.run_bytes + (runs.is_ragged ? chunk_bytes - 1 : 0);  // no two runs share a chunk
  for (int i = part.run_axes; i < part.rank; ++i) {
    const int axis = part.axes[i];
    int64_t stride = span + ((each.strides[axis] - span) & (chunk_bytes - 1));
    if (stride % (2 * chunk_bytes) == 0) stride += chunk_bytes;  // an odd number of chunks goes through all the banks
    each.shared_strides[axis] = static_cast<int32_t>(stride);
    runs.axes[runs.rank++] = {divisor<uint32_t>::of(static_cast<uint32_t>(tile.extents[axis])), tile.clip(p, axis),
                              each.shared_strides[axis], each.strides[axis]};
    span = stride * tile.extents[axis];
  }
  assign_lanes(runs, part, tune.tiled_threads);
  return start + round_up(span, chunk_bytes) + (backward ? chunk_bytes + round_up(each.size, chunk_bytes) : 0);
}

/// A counter is not copied, but its steps within a tile must fit 32 bits.
inline bool lay_out_counter(const problem& p, operand& each, const box& tile) {
  int64_t reach = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (tile.extents[axis] == 1) continue;
    reach += each.strides[axis] * tile.extents[axis];
    each.shared_strides[axis] = static_cast<int32_t>(each.strides[axis]);
  }
  return reach < 1 << 27;
}

struct tiling {
  box tile;
  int64_t shared_bytes;
};

/// Plans the tiles after `reserved` bytes of shared memory, or finds that the problem does not suit them.
inline std::optional<tiling> plan_tiles(const problem& p, const tuning& tune, int64_t reserved = 0) {
  const auto over_aligned = [](const operand& each) { return each.alignment > chunk_bytes; };
  if (p.rank > max_fast_rank || p.results * p.terms < tune.min_tiled_elements ||
      std::any_of(p.operands.begin(), p.operands.end(), over_aligned)) {
    return std::nullopt;
  }
  tiling plan{grow_box(p, tune), round_up(reserved, chunk_bytes)};
  balance(p, plan.tile);
  const traffic moved(p, plan.tile);
  if (moved.bytes < moved.runs * tune.min_run_bytes || moved.bytes > max_shared_bytes) return std::nullopt;
  if (plan.tile.tiles(p, first_axes(p.rank)) > 1 << 30) return std::nullopt;

  for (operand& each : p.operands) {
    each.runs = {};
    std::fill_n(each.shared_strides, max_fast_rank, 0);
    if (each.has_whole_shape()) plan.shared_bytes = lay_out(p, each, plan.tile, tune, plan.shared_bytes);
    if (each.is_counter() && !lay_out_counter(p, each, plan.tile)) return std::nullopt;
  }
  if (plan.shared_bytes > max_shared_bytes) return std::nullopt;
  return plan;
}

}  // namespace stridewise::detail
