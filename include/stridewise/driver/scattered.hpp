// What the drivers need of sw::scattered outputs: how they are described, and the pass of one that is reduced.
#pragma once

#include "../array/scattered.hpp"
#include "../plan/indirect_check.hpp"
#include "operands.hpp"
#include "segment_pass.hpp"

namespace stridewise::detail {

/// Ids as segments: one for each row, and a last one for the padding.
struct sorted_ids {
  segment_offsets offsets;
  const keyed_position* order;
};

inline void describe_scattered(operand& into, const indexed_arrays& arrays, bool is_reduced) {
  if (is_reduced) {
    describe_array(into, role::output, arrays.table, arrays.data, arrays.alignment);
  } else {
    into.kind = into.quantized ? role::quantized_output : role::scattered_output;
    into.array = &arrays.positions;
    into.data = const_cast<char*>(arrays.located.ids);
    into.size = 1;
    if (arrays.if_empty) fail(into, " has .if_empty, which is for an sw::scattered under sw::reduced");
  }
  into.indexed = &arrays;
}

inline void describe_scattered_codes(operand& into, const quantized_arrays& codes, const indexed_arrays& arrays) {
  describe_quantized(into, role::output, codes);
  describe_scattered(into, arrays, false);
  if (codes.positions && codes.format.blocks.extent(arrays.axis, arrays.table.rank()) > 1)
    fail(into, " has both its blocks and its ids along axis ", arrays.axis, "; an id must name whole blocks");
}

template <class Array, class Repeats>
void describe_indexed(operand& into, const scattered_view<Array, Repeats>& given) {
  if constexpr (is_quantized<Array>) describe_scattered_codes(into, given, given.arrays);
  else describe_scattered(into, given.arrays, cstd::is_same_v<Repeats, reduced_rows>);
}

inline bool have_same_ids(const indexed_arrays& a, const indexed_arrays& b) {
  return are_same(a.ids, b.ids) && a.located.rows == b.located.rows && a.located.are_padded == b.located.are_padded;
}

inline const operand& first_of_group(const operand_list& operands, int group) {
  return *std::find_if(operands.begin(), operands.end(),
                       [&](const operand& each) { return each.group == group && each.indexed; });
}

/// The axes of a call that are an operand's ids, and those along which its rows are reduced as well.
struct scattered_axes {
  int first;  // of the ids
  axis_set ragged = 0;
  axis_set reduced = 0;

  scattered_axes(const indexed_arrays& own, const dims& shape) : first(shape.size() - own.positions.rank() + own.axis) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      const bool is_broadcast = extent_from_end(own.positions.shape(), shape.size() - axis) != shape[axis];
      if (!is_broadcast && axis >= first && axis < first + own.ids.rank()) ragged |= 1U << axis;
      if (is_broadcast || contains(ragged, axis)) reduced |= 1U << axis;
    }
  }
};

/// A group's views, and the inputs of its `.then`, have the table's shape. Above the axes that it returns is the
/// group's number, so that it takes a pass of its own.
inline axis_set line_up_scattered(operand_list& operands, const dims& shape, int group) {
  const operand& first = first_of_group(operands, group);
  const indexed_arrays& own = *first.indexed;
  if (!broadcasts_to(own.positions.shape(), shape))
    fail(first, " is reduced, but with its ids it has the shape ", own.positions.shape(),
         ", which does not broadcast to the inputs' ", shape, "; it needs a term for each id");
  const scattered_axes along(own, shape);
  const int rank = own.table.rank();
  for (operand& each : operands) {
    if (each.group != group || !each.is_array()) continue;
    if (!each.indexed && !broadcasts_to(each.array->shape(), own.table.shape()))
      fail(each, " does not broadcast to ", first);
    if (each.indexed && (each.array->shape() != own.table.shape() || each.indexed->axis != own.axis ||
                         !have_same_ids(*each.indexed, own) || (&each != &first && each.indexed->if_empty)))
      fail(each, " must have the shape, the axis and the ids of ", first, ", whose .if_empty serves both");
    operand in_table = each;
    line_up(in_table, rank, first_axes(rank));
    std::fill_n(each.strides, shape.size(), 0);
    std::copy_n(in_table.strides, own.axis, each.strides + along.first - own.axis);
    std::copy(in_table.strides + own.axis + 1, in_table.strides + rank, each.strides + along.first + own.ids.rank());
    each.per_segment = in_table.strides[own.axis];
  }
  return along.reduced | static_cast<axis_set>(group + 1) << max_rank;
}

/// A pass that stores whole-shaped outputs has to take the terms with padded ids too.
inline void reduce_scattered(operand_list& operands, const dims& shape, int group, const kernel_source& source,
                             launch_sink& sink, const tuning& tune) {
  const operand& first = first_of_group(operands, group);
  const indexed_arrays& own = *first.indexed;
  const scattered_axes along(own, shape);
  segment_walk walk{first.sorted->offsets, first.sorted->order, own.located.rows, {}, {}, first.number, false};
  set_empty_rule(walk, own.if_empty,
                 (source.facts().reducer.allows_empty >> group & 1) != 0 ? empty_rule::finish : empty_rule::stop);
  if (!own.located.are_padded ||
      !any_of(operands, [](const operand& each) { return each.is_output() && is_ungrouped(each); }))
    --walk.offsets.count;
  segment_pass{shape, along.ragged, along.reduced, walk}.run(operands, source, sink, tune);
}

inline constexpr call_operands::scattered_groups sorted_groups{line_up_scattered, reduce_scattered};

}  // namespace stridewise::detail
