// Turns a plan into its kernel's parameters.
#pragma once

#include <numeric>

#include "numbering.hpp"
#include "row_column_plan.hpp"
#include "row_group_plan.hpp"
#include "strip_plan.hpp"

namespace stridewise::detail {

template <class Index>
kernel_params<direct_map_params<Index>> make_direct_map_params(const problem& p, const map_plan& plan) {
  kernel_params<direct_map_params<Index>> made(p);
  made.params.order = plan.bands.order<Index>();
  made.params.packs = static_cast<Index>(p.results / plan.pack);
  made.params.tail = static_cast<uint32_t>(p.results % plan.pack);
  detail::number(made.params.places, made.records, p, p.kept(), plan.pack);
  return made;
}

inline kernel_params<tiled_map_params> make_tiled_map_params(const problem& p, const map_plan& plan) {
  kernel_params<tiled_map_params> made(p);
  made.params.order = plan.bands.order<uint32_t>();
  number(made.params.tiles, made.records, p, plan.tile, p.kept(), plan.bands.axes);
  number(made.params.items, made.records, p, plan.tile, p.kept(), plan.traversal);
  for (size_t k = 0; k < p.operands.size(); ++k) made.records[k].runs = plan.tile.layouts[k].runs;
  return made;
}

/// `pack` and `only_results` are as `number` takes them.
template <class Params>
void set_destination(kernel_params<Params>& made, const problem& p, int64_t splits, void* partials, int pack,
                     bool only_results) {
  destination& to = made.params.to;
  to = {{}, static_cast<uint64_t>(p.results), p.terms, static_cast<uint32_t>(splits), partials};
  detail::number(to.results, made.records, p, p.kept(), pack, only_results);
}

template <class Index>
kernel_params<direct_reduce_params<Index>> make_direct_reduce_params(const problem& p, const reduce_plan& plan,
                                                                     void* partials) {
  kernel_params<direct_reduce_params<Index>> made(p);
  auto& params = made.params;
  // This kernel also finds its terms from the results.
  detail::set_destination(made, p, plan.splits, partials, plan.kernel == kernel_kind::packed_columns ? plan.pack : 1,
                          false);
  params.block_layout = plan.block_layout;
  params.blocks = static_cast<Index>(plan.groups * plan.splits);
  params.splits_are_adjacent = p.reduced == 1;
  params.faster = divisor<Index>::of(static_cast<Index>(params.splits_are_adjacent ? plan.splits : plan.groups));
  params.ragged = plan.ragged;
  params.columns = plan.columns;
  detail::number(params.terms, made.records, p, p.reduced, plan.pack);
  return made;
}

/// A block takes several tiles along the `looped` axes.
template <class Params>
kernel_params<Params> make_tiled_params(const problem& p, const reduce_plan& plan, axis_set looped, void* partials) {
  kernel_params<Params> made(p);
  tiled_reduce_params& params = made.params;
  detail::set_destination(made, p, plan.splits, partials, 1, true);
  params.block_layout = plan.block_layout;
  params.has_packs = plan.pack > 1;
  number(params.result_tiles, made.records, p, plan.tile, first_axes(p.rank) & ~looped);
  number(params.term_tiles, made.records, p, plan.tile, looped);
  number(params.results, made.records, p, plan.tile, p.kept(), plan.along_results);
  number(params.terms, made.records, p, plan.tile, p.reduced, plan.traversal);
  for (size_t k = 0; k < p.operands.size(); ++k) made.records[k].runs = plan.tile.layouts[k].runs;
  return made;
}

inline kernel_params<tiled_reduce_params> make_tiled_reduce_params(const problem& p, const reduce_plan& plan,
                                                                   void* partials) {
  return make_tiled_params<tiled_reduce_params>(p, plan, p.reduced, partials);
}

/// Makes an operand count items of `bytes` that lie densely along some axes, of those extents.
inline void count_bytes(const problem& p, const int64_t* extents, axis_set axes, int64_t bytes, operand& counter,
                        tile_layout& place) {
  count_along(counter, extents, p.rank, axes, false);
  for (int axis = 0; axis < p.rank; ++axis) place.strides[axis] = static_cast<int32_t>(counter.strides[axis] *= bytes);
}

[[gnu::cold]] inline kernel_params<tiled_groups_params> make_tiled_groups_params(const problem& given,
                                                                                 tiled_groups_plan plan,
                                                                                 const call_facts& facts,
                                                                                 char* scratch) {
  operand_list operands = given.operands;
  const problem p{given, operands, given.results, given.terms};
  const auto count = [&](size_t k, const int64_t* extents, axis_set axes, int64_t bytes) {
    count_bytes(p, extents, axes, bytes, operands[k], plan.tile.layouts[k]);
  };
  count(facts.mapped + 1, plan.tile.extents, p.kept(), facts.row_results_bytes);
  for (const group_plan& group : plan.each_group) {
    if (group.splits > 1) count(given.number_of(*group.output), p.extents, ~group.finished, group.state_bytes);
  }

  auto made = make_tiled_params<tiled_groups_params>(p, plan, plan.looped, plan.scratch_bytes > 0 ? scratch : nullptr);
  tiled_groups_params& params = made.params;
  params.result_tile_count = divisor<uint32_t>::of(params.result_tiles.count);
  params.results_base = static_cast<uint32_t>(plan.results_base);
  for (int number = 0; number < max_tiled_groups; ++number) {
    const group_plan& group = plan.each_group[number];
    if (!group.output) continue;
    tiled_group& own = params.groups[number];
    group_strides& strides = made.records[0].groups[number];
    own.block_layout = group.walk.block_layout;
    number_items(own.results, {made.records, strides.results}, p, plan.tile, first_axes(p.rank) & ~group.finished, {});
    number_items(own.terms, {made.records, strides.terms}, p, plan.tile, group.finished, group.walk.traversal);
    own.term_count = p.volume(group.finished);
    own.stays = group.stays;
    own.held_base = static_cast<uint32_t>(group.held_base);
    if (group.splits == 1) continue;

    // Tiles that share results have states of their own, unless one block takes them.
    own.partials = scratch + group.scratch_base;
    int64_t apart = group.bytes_of_split(p);
    const auto set_apart = [&](const tile_axes& grid, grid_strides& of_output) {
      for (int d = 0; d < grid.rank; ++d) {
        if ((grid.axes[d].axis_bit & group.finished) != 0)
          of_output[d] = std::exchange(apart, apart * grid.axes[d].tiles.value);
      }
    };
    auto& record = made.records[given.number_of(*group.output)];
    set_apart(params.result_tiles, record.result_tiles);
    if (group.stays) own.split_bytes = apart;
    else set_apart(params.term_tiles, record.term_tiles);
  }
  return made;
}

inline kernel_params<strip_params> make_strip_params(const problem& p, const reduce_plan& plan, void* partials) {
  const problem strips = p.along(plan.finished);
  kernel_params<strip_params> made(p);
  strip_params& params = made.params;
  number(params.columns, made.records, p, strips.kept());
  for (size_t k = 0; k < p.operands.size(); ++k)
    made.records[k].stride = static_cast<int32_t>(p.operands[k].strides[floor_log2(strips.reduced)]);
  params.column_count = static_cast<uint32_t>(strips.results);
  params.step_count = static_cast<uint32_t>(strips.terms);
  params.block_layout = plan.block_layout;
  params.groups = divisor<uint32_t>::of(static_cast<uint32_t>(plan.groups));
  params.splits = static_cast<uint32_t>(plan.splits);
  params.is_reversed = plan.is_reversed;
  params.partials = plan.scratch_bytes > 0 ? partials : nullptr;
  return made;
}

/// `states` is from `lay_out_states`.
inline kernel_params<merge_params> make_merge_params(const problem& p, const problem& states,
                                                     const thread_layout& block_layout, void* partials, int group) {
  kernel_params<merge_params> made(states);
  set_destination(made, {p, states.operands, p.results, p.terms}, states.terms, partials, 1, true);
  number(made.params.states, made.records, states, states.reduced, 1, true);
  made.params.block_layout = block_layout;
  made.params.group = group;
  return made;
}

inline kernel_params<row_params> make_row_params(const problem& rows, const row_plan& plan, void* partials) {
  const problem p = plan.segments > 1 ? rows.along(1) : rows;
  kernel_params<row_params> made(p);
  row_params& params = made.params;
  number(params.rows, made.records, p, p.kept());
  number(params.packs, made.records, p, p.reduced, plan.pack);
  params.row_count = static_cast<uint32_t>(p.results);
  params.length = static_cast<uint32_t>(p.terms);
  params.lanes = static_cast<uint32_t>(plan.lanes);
  params.lanes_log2 = floor_log2(plan.lanes);
  params.cluster = divisor<uint32_t>::of(static_cast<uint32_t>(plan.shape.cluster));
  params.ragged = plan.ragged;
  const int64_t run_packs = p.reduced == 1 ? 0 : p.extents[0] / plan.pack;
  params.team = static_cast<uint32_t>(std::gcd(std::min<int64_t>(plan.lanes, 32), run_packs));
  params.partials = partials;
  params.segments = static_cast<uint32_t>(plan.segments);
  params.row_length = static_cast<uint32_t>(rows.terms);
  params.row_lanes = static_cast<uint32_t>(plan.row_lanes);
  params.row_lanes_log2 = floor_log2(2 * plan.row_lanes - 1);
  for (size_t k = 0; k < p.operands.size(); ++k) {
    made.records[k].advance = p.operands[k].strides[0] * plan.pack * plan.lanes;
    made.records[k].stride = static_cast<int32_t>(p.operands[k].strides[0]);
    made.records[k].staging = plan.staging[k];
    params.has_elements |= plan.staging[k].mode == staging_mode::by_element;
  }
  return made;
}

inline kernel_params<row_params> make_row_column_params(const problem& p, const row_column_plan& plan, void* partials) {
  kernel_params<row_params> made = make_row_params(p, plan, partials);
  row_params& params = made.params;
  params.block_layout = plan.block_layout;
  params.buffer_bytes = static_cast<uint32_t>(plan.buffer_bytes);
  params.set_rows = static_cast<uint32_t>(p.volume(plan.finished));
  params.sets = params.row_count / params.set_rows;
  params.set_blocks = divisor<uint32_t>::of(static_cast<uint32_t>(plan.shape.grid / params.sets));
  for (const operand& each : p.operands) {
    const size_t k = p.number_of(each);
    const bool is_cached =
        has_packs_in_rows(each) && each.kind == role::input && plan.staging[k].mode == staging_mode::no;
    if (is_cached && (p.axes_of(each) & plan.finished) != 0) params.prefetched |= uint64_t{1} << k;
  }
  return made;
}

}  // namespace stridewise::detail
