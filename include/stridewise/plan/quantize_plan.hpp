// Chooses the kernel of an elementwise call with quantised outputs, and makes its parameters.
#pragma once

#include "../kernel/quantize_tile.hpp"
#include "map_plan.hpp"
#include "numbering.hpp"

namespace stridewise::detail {

/// The x and the y of the tiles: the axes that blocks lie along, or else the fastest.
struct tile_plane {
  int axes[2] = {0, 0};  // y is x again if there is no other

  explicit tile_plane(const problem& p) {
    axis_set chosen = 0;
    for (const operand& each : p.operands) {
      for (int axis = 0; is_quantized_output(each) && axis < p.rank; ++axis)
        chosen |= each.quantized->block_log2_along(each.strides[axis]) > 0 ? 1U << axis : 0;
    }
    const auto count = [&] { return __builtin_popcount(chosen); };
    if (count() > 2) fail("the quantised outputs have blocks along ", count(), " axes; the limit for one call is 2");
    if (count() < 2) chosen |= 1;
    for (const operand& each : p.operands) {
      for (int axis = 0; is_quantized_output(each) && axis < p.rank && count() < 2; ++axis)
        chosen |= each.strides[axis] == 1 ? 1U << axis : 0;
    }
    if (count() < 2 && p.rank > 1) chosen |= 2;
    axes[0] = __builtin_ctz(chosen);
    axes[1] = static_cast<int>(floor_log2(chosen));
  }

  bool has(int side) const { return side == 0 || axes[1] != axes[0]; }
  int64_t extent(const problem& p, int side) const { return has(side) ? p.extents[axes[side]] : 1; }
  int64_t stride(const operand& each, int side) const { return has(side) ? each.strides[axes[side]] : 0; }
  uint32_t block_log2(const operand& each, int side) const {
    return each.quantized->block_log2_along(stride(each, side));
  }
};

inline uint32_t ceil_log2(int64_t n) {
  return floor_log2(2 * n - 1);
}

struct quantize_plan : map_plan {
  kernel_params<quantize_params> made;

  /// With the least tile that has whole blocks. One that is longer than its axis is cut short.
  quantize_plan(const problem& p, const tile_plane& plane) : made(p) {
    quantize_params& params = made.params;
    number(params.matrices, made.records, p, p.kept() & ~(1U << plane.axes[0] | 1U << plane.axes[1]));
    for (const int side : {0, 1}) {
      params.extents[side] = plane.extent(p, side);
      for (const operand& each : p.operands) {
        quantize_params::record& own = made.records[p.number_of(each)];
        own.strides[side] = plane.stride(each, side);
        if (!is_quantized_output(each)) continue;
        const quantized_layout& located = each.quantized->located;
        own.block_log2[side] = std::min(plane.block_log2(each, side), ceil_log2(params.extents[side]));
        own.steps[side] = located.locate(own.strides[side]);
        params.tile_log2[side] = std::max(params.tile_log2[side], own.block_log2[side]);
        if (each.quantized->format.per_byte() == 2 && own.strides[side] == int64_t{1} << located.nibble_bit)
          params.cell_log2[side] = 1;
      }
    }
  }

  /// Widens the tile along one side, up to its axis, while it has fewer elements than `area` and than `most` there.
  void grow(int side, int64_t area, int64_t most = max_span) {
    uint32_t* const own = made.params.tile_log2;
    while (int64_t{1} << (own[0] + own[1]) < area &&
           int64_t{1} << own[side] < std::min(most, made.params.extents[side]))
      ++own[side];
  }

  void count_tiles(const problem& p) {
    quantize_params& params = made.params;
    params.tile_count = static_cast<uint64_t>(p.results / params.extents[0] / params.extents[1]);
    for (const int side : {0, 1}) {
      params.tiles[side] = divisor<uint64_t>::of(
          static_cast<uint64_t>(ceil_div(params.extents[side], int64_t{1} << params.tile_log2[side])));
      params.tile_count *= params.tiles[side].value;
    }
  }
};

inline quantize_plan plan_general_quantize(const problem& p, const tuning& tune) {
  quantize_plan plan(p, tile_plane(p));
  quantize_params& params = plan.made.params;
  for (const int side : {0, 1}) plan.grow(side, tune.quantize.general_elements);
  plan.count_tiles(p);
  for (const operand& each : p.operands) {
    if (!is_quantized_output(each)) continue;
    quantize_params::record& own = plan.made.records[p.number_of(each)];
    own.first_maximum = params.maxima;
    params.maxima += 1U << (params.tile_log2[0] + params.tile_log2[1] - own.block_log2[0] - own.block_log2[1]);
  }
  plan.kernel = kernel_kind::general_blocks;
  plan.shape = {std::min(static_cast<int64_t>(params.tile_count), tune.max_grid), tune.map.threads,
                params.maxima * int64_t{sizeof(uint32_t)}};
  if (plan.shape.shared_bytes > default_shared_bytes)
    fail("a tile with whole blocks of each quantised output has ", params.maxima, " scales; the limit for one call is ",
         default_shared_bytes / sizeof(uint32_t));
  return plan;
}

inline bool has_packs(const problem& p, int pack) {
  return pack > 1 && p.extents[0] % pack == 0 &&
         all_of(p.operands, [&](const operand& each) { return is_packable(p, each, pack); });
}

/// Nothing, unless the blocks follow one another along the fastest axis.
inline std::optional<map_plan> plan_direct_quantize(const problem& p, const planning& given) {
  const int pack = given.facts.pack();
  if (!has_packs(p, pack) || !has_narrow_index(p, p.kept(), pack)) return std::nullopt;
  map_plan plan = plan_direct_map(p, given, pack);
  plan.kernel = kernel_kind::packed_blocks;
  for (const operand& each : p.operands) {
    if (!is_quantized_output(each)) continue;
    const int64_t lanes = each.quantized->lanes_of_line(each.strides[0], pack);
    if (lanes == 0 || lanes > plan.shape.threads || (p.rank > 1 && p.extents[0] % (lanes * pack) != 0))
      return std::nullopt;
    if (lanes > 32) plan.shape.shared_bytes = plan.shape.threads * int64_t{sizeof(float)};
  }
  return plan;
}

/// Nothing, unless each thread's patch lies within a block or across whole ones, and stores aligned runs of codes.
inline std::optional<quantize_plan> plan_tiled_quantize(const problem& p, const planning& given) {
  constexpr int patch[2] = {call_facts::patch_columns, call_facts::patch_rows};
  constexpr uint32_t patch_log2[2] = {floor_log2(patch[0]), floor_log2(patch[1])};
  const tile_plane plane(p);
  if (given.facts.is_compact || given.facts.scatters || plane.axes[0] != 0 || !plane.has(1) || !has_packs(p, patch[0]))
    return std::nullopt;
  quantize_plan plan(p, plane);
  quantize_params& params = plan.made.params;
  bool has_transposed = false;
  for (const operand& each : p.operands) {
    if (!is_quantized_output(each)) continue;
    quantize_params::record& own = plan.made.records[p.number_of(each)];
    own.is_transposed = each.quantized->has_packs_along(own.strides[1], patch[1]) && params.extents[1] % patch[1] == 0;
    if (!own.is_transposed && !each.quantized->has_packs_along(own.strides[0], patch[0])) return std::nullopt;
    has_transposed |= own.is_transposed;
    if (own.block_log2[0] + own.block_log2[1] == 0) return std::nullopt;
    for (const int side : {0, 1}) {
      if (own.block_log2[side] == 0) continue;
      if (plane.block_log2(each, side) < patch_log2[side]) return std::nullopt;
      own.block_log2[side] = std::max(own.block_log2[side], patch_log2[side]);
    }
  }

  const quantize_tuning& tune = given.tune.quantize;
  params.lanes_log2 = std::min(floor_log2(tune.lanes), ceil_log2(params.extents[0] / patch[0]));
  const uint32_t lanes_log2[2] = {params.lanes_log2, 5 - params.lanes_log2};
  for (const int side : {0, 1})
    params.tile_log2[side] = std::max(params.tile_log2[side], patch_log2[side] + lanes_log2[side]);
  const int64_t area = tune.threads * patch[0] * patch[1];
  plan.grow(0, area, tune.min_run);
  if (has_transposed) plan.grow(1, area, tune.min_run);
  for (const int side : {0, 1}) plan.grow(side, area);
  plan.count_tiles(p);
  params.warps_log2 = params.tile_log2[0] - patch_log2[0] - lanes_log2[0];

  for (quantize_params::record& own : plan.made.records) {
    for (const int side : {0, 1}) {
      const uint32_t threads = ((1U << own.block_log2[side]) - 1) >> patch_log2[side];
      const uint32_t in_warp = threads & ((1U << lanes_log2[side]) - 1);
      own.block_threads |= in_warp << (side * params.lanes_log2) | threads >> lanes_log2[side]
                                                                                  << (5 + side * params.warps_log2);
    }
  }
  const int64_t threads = (int64_t{1} << (params.tile_log2[0] + params.tile_log2[1])) / patch[0] / patch[1];
  const bool spans_warps =
      any_of(plan.made.records, [](const quantize_params::record& own) { return own.block_threads >= 32; });
  plan.kernel = kernel_kind::tiled_blocks;
  plan.pack = patch[0];
  plan.shape = {static_cast<int64_t>(params.tile_count), threads,
                spans_warps ? threads * patch[0] * int64_t{sizeof(float)} : 0};
  if (threads > max_row_threads || plan.shape.grid > given.tune.max_grid) return std::nullopt;
  return plan;
}

}  // namespace stridewise::detail
