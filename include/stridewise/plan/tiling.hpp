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
  runs.lanes_log2 = floor_log2(std::min(
      {std::max(threads / part.runs, line_lanes), 2 * ceil_div(part.run_bytes, chunk_bytes), threads & -threads}));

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
  runs.shared_base = static_cast<int32_t>(start + (backward ? round_up(part.run_bytes, sector_bytes) : 0));
  runs.phase = reinterpret_cast<uintptr_t>(each.data) % sector_bytes;
  runs.is_ragged = has_ragged_runs(p, each, part);
  runs.is_small = each.array->end_byte() - each.array->begin_byte() <= tune.small_operand_bytes;
  allow_widening(p, each, tile);

  int64_t span = part.run_bytes + (runs.is_ragged ? chunk_bytes - 1 : 0);  // no two runs share a chunk
  for (int i = part.run_axes; i < part.rank; ++i) {
    const int axis = part.axes[i];
    int64_t stride = span + ((each.strides[axis] - span) & (sector_bytes - 1));
    if (stride % (2 * chunk_bytes) == 0) stride += chunk_bytes;  // an odd number of chunks goes through all the banks
    each.shared_strides[axis] = static_cast<int32_t>(stride);
    runs.axes[runs.rank++] = {divisor<uint32_t>::of(static_cast<uint32_t>(tile.extents[axis])), tile.clip(p, axis),
                              each.shared_strides[axis], each.strides[axis]};
    span = stride * tile.extents[axis];
  }
  assign_lanes(runs, part, tune.tiled_threads);
  return start + round_up(span + chunk_bytes, sector_bytes) +
         (backward ? sector_bytes + round_up(each.size, sector_bytes) : 0);
}

/// A counter is not copied, but its steps within a tile must fit 32 bits.
[[gnu::noinline]] inline bool lay_out_counter(const problem& p, operand& each, const box& tile) {
  int64_t reach = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (tile.extents[axis] == 1) continue;
    reach += each.strides[axis] * tile.extents[axis];
    each.shared_strides[axis] = static_cast<int32_t>(each.strides[axis]);
  }
  return reach < 1 << 27;
}

/// Lets each output overwrite an input that lies just as it does, which leaves room for a larger tile.
[[gnu::noinline]] inline void pair_outputs(const problem& p) {
  for (operand& each : p.operands) each.overwritten_by = nullptr;
  for (operand& output : p.operands) {
    if (!is_stored(output)) continue;
    const auto lies_alike = [&](const operand& each) {
      const uintptr_t apart = reinterpret_cast<uintptr_t>(each.data) - reinterpret_cast<uintptr_t>(output.data);
      return each.has_whole_shape() && each.kind == role::input && !each.overwritten_by && each.size == output.size &&
             apart % chunk_bytes == 0 && std::equal(each.strides, each.strides + p.rank, output.strides);
    };
    const auto input = std::find_if(p.operands.begin(), p.operands.end(), lies_alike);
    if (input != p.operands.end()) input->overwritten_by = &output;
  }
}

struct tiling {
  box tile;
  int64_t shared_bytes;
};

/// Lays every operand out after `reserved` bytes, and returns the byte after them.
[[gnu::noinline]] inline int64_t lay_out_arrays(const problem& p, const box& tile, const tuning& tune,
                                                int64_t reserved) {
  int64_t next = round_up(reserved, sector_bytes);
  for (operand& each : p.operands) {
    each.runs = {};
    std::fill_n(each.shared_strides, max_fast_rank, 0);
    if (!each.has_whole_shape()) continue;
    const int64_t end = lay_out(p, each, tile, tune, next);
    if (operand* const output = each.overwritten_by) {  // which is laid out already
      each.runs.shared_base = output->runs.shared_base;
      output->runs.phase = each.runs.phase;
    } else {
      next = end;
    }
  }
  return next;
}

/// Plans the tiles after `reserved` bytes of shared memory, or finds that the problem does not suit them.
inline std::optional<tiling> plan_tiles(const problem& p, const tuning& tune, int64_t reserved = 0,
                                        axis_set whole_axes = 0, axis_set padded_axes = 0) {
  const auto over_aligned = [](const operand& each) { return each.alignment > chunk_bytes; };
  if (p.rank > max_fast_rank || p.results * p.terms < tune.min_tiled_elements ||
      std::any_of(p.operands.begin(), p.operands.end(), over_aligned)) {
    return std::nullopt;
  }
  pair_outputs(p);
  // A box grows by an estimate of its padding, so it may turn out too large.
  for (int64_t room = std::min(tune.tile_bytes, max_shared_bytes - reserved);; room -= room / 4) {
    box tile = grow_box(p, tune, room, whole_axes);
    balance(p, tile);
    const traffic moved(p, tile);
    if (moved.bytes < moved.runs * tune.min_run_bytes || moved.shared_bytes > room) return std::nullopt;
    if (tile.tiles(p, first_axes(p.rank)) > 1 << 30) return std::nullopt;
    tile.padded = padded_axes;
    const int64_t shared_bytes = lay_out_arrays(p, tile, tune, reserved);
    if (shared_bytes > max_shared_bytes) continue;
    const auto fits = [&](operand& each) { return !each.is_counter() || lay_out_counter(p, each, tile); };
    if (!std::all_of(p.operands.begin(), p.operands.end(), fits)) return std::nullopt;
    return tiling{tile, shared_bytes};
  }
}

}  // namespace stridewise::detail
