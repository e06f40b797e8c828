// Finds a call's shape, checks each operand's against it, and gives each strides along its axes.
#pragma once

#include "operand.hpp"

namespace stridewise::detail {

/// The extent `back` axes before the end, or 1 where there is no such axis.
inline int64_t extent_from_end(const dims& shape, int back) {
  return back <= shape.size() ? shape[shape.size() - back] : 1;
}

/// A per-row input has a say only once it has been given the call's axes.
inline dims broadcast_shape(const operand_list& operands, bool with_outputs, bool without_per_row = false) {
  const auto counts = [&](const operand& each) {
    return (each.has_whole_shape() || each.is_indirect()) && (with_outputs || each.is_input()) &&
           !(without_per_row && each.is_uniform);
  };
  int rank = 0;
  for (const operand& each : operands) {
    if (counts(each)) rank = std::max(rank, each.array->rank());
  }
  dims shape;
  for (int back = rank; back > 0; --back) {
    const operand* source = nullptr;
    int64_t extent = 1;
    for (const operand& each : operands) {
      const int64_t own = counts(each) ? extent_from_end(each.array->shape(), back) : 1;
      if (own == 1 || own == extent) continue;
      if (source) fail(each, " does not broadcast with ", *source);
      source = &each;
      extent = own;
    }
    shape.push_back(extent);
  }
  if (count_elements(shape) < 0)
    fail("the operands broadcast to shape ", shape, ", which overflows: the limit is 2^60 elements");
  return shape;
}

/// Lines an array's last axes up with the last of `present`, among `rank` axes.
[[gnu::noinline]] inline void line_up(operand& each, int rank, axis_set present) {
  int own = each.array->size() == 0 ? 0 : each.array->rank();  // an empty view's strides mean nothing
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (contains(present, axis)) --own;
    const bool moves = contains(present, axis) && own >= 0 && each.array->shape()[own] != 1;
    each.strides[axis] = moves ? each.array->strides()[own] * each.size : 0;
  }
}

[[gnu::noinline]] inline bool broadcasts_to(const dims& from, const dims& to) {
  for (int back = 1; back <= from.size(); ++back) {
    const int64_t extent = extent_from_end(from, back);
    if (back > to.size() || (extent != 1 && extent != extent_from_end(to, back))) return false;
  }
  return true;
}

/// The counter of random bits with several keys. Its low bits step through those, and the rest count the positions
/// along the other axes.
[[gnu::cold]] inline void count_with_keys(operand& each, const layout& keys, const dims& shape) {
  if (!broadcasts_to(keys.shape(), shape))
    fail(each, " has random keys of shape ", keys.shape(), ", which do not broadcast to ", shape);
  int64_t stride = 1;
  while (stride * keys.element_size() < keys.end_byte() - keys.begin_byte()) stride *= 2;
  for (int back = 1; back <= shape.size(); ++back) {
    const int axis = shape.size() - back;
    const bool has_keys = extent_from_end(keys.shape(), back) != 1;
    each.strides[axis] = has_keys ? keys.strides()[keys.rank() - back] : stride;
    if (has_keys) continue;
    if (product_exceeds(stride, shape[axis], max_span)) fail(each, " has random keys that lie too far apart");
    stride *= shape[axis];
  }
}

/// Returns the call's shape, and lines up the operands that have it.
[[gnu::noinline]] inline dims broadcast(operand_list& operands, bool with_outputs = true) {
  const dims shape = broadcast_shape(operands, with_outputs);
  const int rank = shape.size();
  for (operand& each : operands) {
    if (each.has_whole_shape() || each.is_indirect()) {
      if (each.is_output() && each.array->shape() != shape) {
        fail(each, " must have the whole broadcast shape ", shape);
      }
      line_up(each, rank, first_axes(rank));
      continue;
    }
    std::fill_n(each.strides, rank, 0);
    if (each.kind != role::index) continue;
    if (each.group != whole_shape) fail(each, " depends on the position; .then takes views and scalars");
    if (each.counted) {
      const dims& counted = each.counted_shape ? *each.counted_shape : shape;
      if (const layout* keys = each.keys[0] ? each.keys[0] : each.keys[1]) count_with_keys(each, *keys, counted);
      else count_along(each, counted.begin(), rank, *each.counted, true);
      continue;
    }
    if (each.axis < -rank || each.axis >= rank)
      fail(each, " is sw::index(", each.axis, "), which is no axis of the shape ", shape);
    each.strides[each.axis < 0 ? each.axis + rank : each.axis] = 1;
  }
  return shape;
}

/// Lines up the inputs of a group's `.then` with its first output, which lies along `present`.
inline void line_up_extras(operand_list& operands, const operand& output, int rank, axis_set present) {
  for (operand& each : operands) {
    if (each.group != output.group || each.kind != role::input) continue;
    if (!broadcasts_to(each.array->shape(), output.array->shape())) fail(each, " does not broadcast to ", output);
    line_up(each, rank, present);
  }
}

struct segment_axis;

/// `sw::axes`, `sw::all_axes` or `sw::segments`. It borrows them.
struct any_axes {
  const axes* given = nullptr;
  const segment_axis* segments = nullptr;

  any_axes(const axes& list) : given(&list) {}
  any_axes(all_axes_t) {}

  template <class Segments, class = cstd::enable_if_t<cstd::is_same_v<Segments, segment_axis>>>
  any_axes(const Segments& along) : given(&along.axis), segments(&along) {}
};

[[gnu::noinline]] inline axis_set resolve_axes(any_axes along, const dims& shape, const operand& output) {
  if (!along.given) return first_axes(shape.size());
  const axes& given = *along.given;
  axis_set set = 0;
  for (const int64_t each : given.list()) {
    const int64_t axis = each < 0 ? each + shape.size() : each;
    const bool exists = axis >= 0 && axis < shape.size();
    if (!exists || contains(set, static_cast<int>(axis))) {
      fail("axis ", each, " of ", given.list(), exists ? " is repeated" : " is out of range",
           ", reducing inputs of shape ", shape, " into ", output);
    }
    set |= 1U << axis;
  }
  return set;
}

/// Lines up group 0: the outputs of `sw::reduce`, or those for each row, in which the reduced axes are dropped or kept
/// as 1.
[[gnu::noinline]] inline void line_up_results(operand_list& operands, const dims& shape, axis_set reduced) {
  dims kept = shape;
  dims dropped;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (contains(reduced, axis)) kept[axis] = 1;
    else dropped.push_back(shape[axis]);
  }
  for (operand& each : operands) {
    if (each.kind != role::output || each.group != 0) continue;
    const dims& own = each.array->shape();
    if (own != kept && own != dropped)
      fail(each, " must have shape ", dropped, " or ", kept, ", for inputs of shape ", shape);
    const axis_set present = own == kept ? first_axes(shape.size()) : ~reduced;
    line_up(each, shape.size(), present);
    if (each.number == 0) line_up_extras(operands, each, shape.size(), present);
  }
}

/// Lines up the views of one `sw::reduced`, and returns the axes along which they broadcast.
[[gnu::noinline]] inline axis_set line_up_reduced(operand_list& operands, const dims& shape, int group) {
  const operand* first = nullptr;
  for (operand& each : operands) {
    if (each.group != group || each.kind != role::output) continue;
    if (!first) first = &each;
    if (!broadcasts_to(each.array->shape(), shape))
      fail(each, " is reduced, but does not broadcast to the shape ", shape);
    if (each.array->shape() != first->array->shape()) fail(each, " must have the shape of ", *first);
    line_up(each, shape.size(), first_axes(shape.size()));
  }
  line_up_extras(operands, *first, shape.size(), first_axes(shape.size()));
  axis_set reduced = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (extent_from_end(first->array->shape(), shape.size() - axis) != shape[axis]) reduced |= 1U << axis;
  }
  return reduced;
}

}  // namespace stridewise::detail
