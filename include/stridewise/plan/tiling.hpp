// Lays each operand's part of a tile out in shared memory.
#pragma once

#include "traversal.hpp"

namespace stridewise::detail {

/// Lets tiles that lie well within a view without gaps load whole chunks at their runs' ends.
inline void allow_widening(const problem& p, const operand& each, const box& tile, tile_runs& runs) {
  box whole;
  std::copy_n(p.extents, p.rank, whole.extents);
  const bool has_gaps = footprint(p, each, whole).runs > 1;
  runs.widens_from = chunk_bytes - 1;
  runs.widens_to = -(chunk_bytes - 1);
  for (int axis = 0; axis < p.rank && !has_gaps; ++axis) {
    (each.strides[axis] < 0 ? runs.widens_from : runs.widens_to) +=
        each.strides[axis] * (p.extents[axis] - tile.extents[axis]);
  }
}

/// Whether some run starts or ends within a chunk.
inline bool has_ragged_runs(const problem& p, const operand& each, const footprint& part, const tile_runs& runs) {
  auto boundaries = static_cast<int64_t>(reinterpret_cast<uintptr_t>(each.data)) + runs.backward_end;
  boundaries |= runs.bytes.whole | runs.bytes.last;
  for (int axis = 0; axis < p.rank; ++axis) boundaries |= contains(part.run_set, axis) ? 0 : each.strides[axis];
  return boundaries % chunk_bytes != 0;
}

/// Shares an operand's runs among groups of lanes. A group steps along the longest axis, so that it
/// finds its place only once.
inline void assign_lanes(tile_runs& runs, const footprint& part, const tile_tuning& tune) {
  const int64_t threads = tune.threads;
  const int64_t line_lanes = tune.line_lanes * (runs.is_ragged ? 2 : 1);
  runs.lanes_log2 = floor_log2(std::min(
      {std::max(threads / part.runs, line_lanes), 2 * ceil_div(part.run_bytes, chunk_bytes), threads & -threads}));

  if (runs.rank == 0) runs.axes[runs.rank++].extent = {1, 1, 0};
  const auto shorter = [](const tile_runs::axis& a, const tile_runs::axis& b) {
    return a.extent.whole < b.extent.whole;
  };
  tile_runs::axis& stepped = runs.axes[0];
  std::swap(stepped, *std::max_element(runs.axes, runs.axes + runs.rank, shorter));
  const int64_t extent = stepped.extent.whole;
  const int64_t step = std::clamp<int64_t>((threads >> runs.lanes_log2) / (part.runs / extent), 1, extent);
  stepped.radix = divisor<uint32_t>::of(static_cast<uint32_t>(step));
  runs.step = step * stepped.stride;
  runs.shared_step = static_cast<int32_t>(step * stepped.shared_stride);
  runs.lines = static_cast<uint32_t>(part.runs / extent * step);
}

/// Fills in an operand's runs and shared strides, from byte `start` on. Returns the byte after it.
[[gnu::cold]] inline int64_t lay_out(const problem& p, const operand& each, const box& tile, const tile_tuning& tune,
                                     int64_t start, tile_layout& place) {
  const footprint part(p, each, tile);
  tile_runs& runs = place.runs;
  const auto size = static_cast<uint32_t>(each.size);
  const bool backward = part.run_axes > 0 && each.strides[part.axes[0]] < 0;
  runs.data = each.data;
  runs.bytes = {size, size, 0};
  for (int i = 0; i < part.run_axes; ++i) {
    const int axis = part.axes[i];
    runs.bytes = tile.clip(p, axis, runs.bytes.whole);
    place.strides[axis] = static_cast<int32_t>(each.strides[axis]);
  }
  runs.backward_end = backward ? static_cast<int32_t>(size) : 0;
  runs.shared_base = static_cast<int32_t>(start + (backward ? round_up(part.run_bytes, sector_bytes) : 0));
  runs.phase = reinterpret_cast<uintptr_t>(each.data) % sector_bytes;
  runs.is_ragged = has_ragged_runs(p, each, part, runs);
  runs.is_small = each.array->end_byte() - each.array->begin_byte() <= tune.small_operand_bytes;
  allow_widening(p, each, tile, runs);

  int64_t span = part.run_bytes + (runs.is_ragged ? chunk_bytes - 1 : 0);  // no two runs share a chunk
  for (int i = part.run_axes; i < part.rank; ++i) {
    const int axis = part.axes[i];
    int64_t stride = span + ((each.strides[axis] - span) & (sector_bytes - 1));
    if (stride % (2 * chunk_bytes) == 0) stride += chunk_bytes;  // an odd number of chunks goes through all the banks
    place.strides[axis] = static_cast<int32_t>(stride);
    runs.axes[runs.rank++] = {divisor<uint32_t>::of(static_cast<uint32_t>(tile.extents[axis])), tile.clip(p, axis),
                              place.strides[axis], each.strides[axis]};
    span = stride * tile.extents[axis];
  }
  assign_lanes(runs, part, tune);
  return start + round_up(span + chunk_bytes, sector_bytes) +
         (backward ? sector_bytes + round_up(each.size, sector_bytes) : 0);
}

/// A counter is not copied, but its steps within a tile must fit 32 bits.
[[gnu::noinline]] inline bool lay_out_counter(const problem& p, const operand& each, const box& tile,
                                              tile_layout& place) {
  int64_t reach = 0;
  for (int axis = 0; axis < p.rank; ++axis) {
    if (tile.extents[axis] == 1) continue;
    reach += std::abs(each.strides[axis]) * tile.extents[axis];
    place.strides[axis] = static_cast<int32_t>(each.strides[axis]);
  }
  return reach < 1 << 27;
}

/// For each input, the output that overwrites it, or null. One that lies just as the input does can, which leaves room
/// for a larger tile.
[[gnu::cold]] inline per_operand<const operand*> pair_outputs(const problem& p) {
  per_operand<const operand*> outputs;
  while (outputs.size() < p.operands.size()) outputs.add();
  for (const operand& output : p.operands) {
    if (!is_stored(output)) continue;
    const auto lies_alike = [&](const operand& each) {
      const uintptr_t apart = reinterpret_cast<uintptr_t>(each.data) - reinterpret_cast<uintptr_t>(output.data);
      return each.has_whole_shape() && each.kind == role::input && !outputs[p.number_of(each)] &&
             each.size == output.size && apart % chunk_bytes == 0 &&
             std::equal(each.strides, each.strides + p.rank, output.strides);
    };
    const auto input = std::find_if(p.operands.begin(), p.operands.end(), lies_alike);
    if (input != p.operands.end()) outputs[p.number_of(*input)] = &output;
  }
  return outputs;
}

/// Lays every operand out after `reserved` bytes. Nothing, if a counter's steps are too long.
[[gnu::noinline]] inline std::optional<tiling> lay_out_tile(const problem& p, const tile_tuning& tune, const box& tile,
                                                            const per_operand<const operand*>& overwriters,
                                                            int64_t reserved) {
  tiling tiles(tile);
  tiles.shared_bytes = round_up(reserved, sector_bytes);
  for (const operand& each : p.operands) {
    tile_layout& place = tiles.layouts.add();
    if (each.is_counter() && !lay_out_counter(p, each, tile, place)) return std::nullopt;
    if (!each.has_whole_shape()) continue;
    const int64_t end = lay_out(p, each, tile, tune, tiles.shared_bytes, place);
    if (const operand* const output = overwriters[p.number_of(each)]) {  // which is laid out already
      tile_runs& shared = tiles.layouts[p.number_of(*output)].runs;
      place.runs.shared_base = shared.shared_base;
      shared.phase = place.runs.phase;
    } else {
      tiles.shared_bytes = end;
    }
  }
  return tiles;
}

/// Plans tiles that hold the `whole_axes`, after `reserved` bytes of shared memory; or finds that they do not suit.
[[gnu::cold]] inline std::optional<tiling> plan_tiles(const problem& p, const planning& given, const tile_tuning& tune,
                                                      int64_t reserved = 0, axis_set whole_axes = 0,
                                                      axis_set padded_axes = 0) {
  const auto over_aligned = [](const operand& each) { return each.alignment > chunk_bytes; };
  if (given.facts.is_compact || p.rank > max_fast_rank || p.results * p.terms < tune.min_work ||
      any_of(p.operands, over_aligned)) {
    return std::nullopt;
  }
  const per_operand<const operand*> overwriters = pair_outputs(p);
  box least;
  for (size_t k = 0; k < overwriters.size(); ++k) least.overwritten |= overwriters[k] ? uint64_t{1} << k : 0;
  for (int axis = 0; axis < p.rank; ++axis) least.extents[axis] = contains(whole_axes, axis) ? p.extents[axis] : 1;

  // A box grows by an estimate of its padding, so it may turn out too large.
  for (int64_t room = std::min(tune.bytes, tune.most_bytes - reserved);; room -= room / 4) {
    box tile = grow_box(p, tune, given.device.sm_count, room, least);
    balance(p, tile);
    const traffic moved(p, tile);
    if (moved.bytes < moved.runs * tune.min_run_bytes || moved.shared_bytes > room) return std::nullopt;
    if (tile.tiles(p, first_axes(p.rank)) > 1 << 30) return std::nullopt;
    tile.padded = padded_axes;
    std::optional<tiling> tiles = lay_out_tile(p, tune, tile, overwriters, reserved);
    if (!tiles || tiles->shared_bytes <= tune.most_bytes) return tiles;
  }
}

}  // namespace stridewise::detail
