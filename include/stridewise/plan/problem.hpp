// A call with as few axes as it can have, the fastest first.
#pragma once

#include "operand.hpp"

namespace stridewise::detail {

/// How a result's terms are taken. Unless the call is batch-invariant, that is left to the strides.
enum class term_order : uint8_t {
  any,
  packs,     // in C order, by packs along the last axis, of which none runs on into the next line
  elements,  // the same, singly
  columns,   // in C order, singly; the last axis is kept
};

struct merged_axes {
  int rank = 0;  // at least 1
  int64_t extents[max_rank] = {};
  axis_set reduced = 0;
  term_order order = term_order::any;

  bool is_invariant() const { return order != term_order::any; }
};

struct problem : merged_axes {
  const operand_list& operands;
  int64_t results = 1;  // the positions along the kept axes
  int64_t terms = 1;    // and along the reduced ones

  axis_set kept() const { return first_axes(rank) & ~reduced; }
  size_t number_of(const operand& each) const { return static_cast<size_t>(&each - operands.begin()); }

  int64_t volume(axis_set axes) const { return volume_of(extents, rank, axes); }

  /// The same operands, with other axes reduced.
  problem along(axis_set axes) const {
    problem other{*this, operands, volume(~axes), volume(axes)};
    other.reduced = axes;
    return other;
  }

  /// The axes along which an operand moves.
  axis_set axes_of(const operand& each) const {
    axis_set axes = 0;
    for (int axis = 0; axis < rank; ++axis) axes |= each.strides[axis] != 0 ? 1U << axis : 0;
    return axes;
  }
};

/// The output, or else the largest input: its order in memory becomes the order of the axes.
inline const operand* find_lead(const operand_list& operands) {
  const operand* lead = nullptr;
  int64_t most_bytes = -1;
  for (const operand& each : operands) {
    if (is_stored(each)) return &each;
    if (!each.has_whole_shape()) continue;
    const int64_t bytes =
        std::min(each.array->size(), (each.array->end_byte() - each.array->begin_byte()) / each.size) * each.size;
    if (bytes > most_bytes) lead = &each;
    most_bytes = std::max(most_bytes, bytes);
  }
  return lead;
}

/// The same, or a larger input or a scattered output that is indirect. Its positions have the order of its memory.
inline const operand* find_order(const operand_list& operands) {
  const operand* lead = find_lead(operands);
  for (const operand& each : operands) {
    if (!each.is_indirect() || each.kind == role::quantized_output || (lead && is_stored(*lead))) continue;
    if (!lead || each.array->size() > lead->array->size()) lead = &each;
  }
  return lead;
}

/// Goes the other way along an axis, unless a counter needs its direction.
[[gnu::cold]] inline void reverse_axis(operand_list& operands, int axis, int64_t extent) {
  const auto counts = [&](const operand& each) { return each.is_counter() && each.strides[axis] != 0; };
  if (any_of(operands, counts)) return;
  for (operand& each : operands) {
    each.data += each.strides[axis] * (extent - 1);
    each.strides[axis] = -each.strides[axis];
  }
}

/// Drops axes of 1, sorts the rest by the lead's strides, and merges the neighbours that every
/// operand runs through evenly. It rewrites the operands' strides and pointers to match.
/// With an order for the `terms`, the reduced axes keep theirs, and come before the others unless it is by columns.
inline problem simplify(operand_list& operands, const dims& shape, axis_set reduced = 0,
                        term_order terms = term_order::any) {
  problem p{{}, operands};
  p.order = terms;
  const axis_set fixed = p.is_invariant() ? reduced : 0;
  for (int axis = 0; axis < shape.size(); ++axis) (contains(reduced, axis) ? p.terms : p.results) *= shape[axis];
  for (operand& each : operands) {
    if (each.kind == role::position) count_along(each, shape.begin(), shape.size(), reduced, true);
  }

  const operand* const lead = find_order(operands);
  const auto slowness = [&](int axis) -> int64_t {
    if (contains(fixed, axis)) return terms == term_order::columns ? INT64_MAX : -1;
    return !lead ? 0 : lead->strides[axis] == 0 ? INT64_MAX - 1 : std::abs(lead->strides[axis]);
  };
  int order[max_rank];
  int count = 0;
  for (int axis = shape.size() - 1; axis >= 0 && p.results > 0; --axis) {
    if (shape[axis] == 1 || (p.terms == 0 && contains(reduced, axis))) continue;
    if (lead && lead->strides[axis] < 0 && !contains(fixed, axis)) reverse_axis(operands, axis, shape[axis]);
    int place = count++;
    for (; place > 0 && slowness(order[place - 1]) > slowness(axis); --place) order[place] = order[place - 1];
    order[place] = axis;
  }

  for (int i = 0; i < count; ++i) {
    const int axis = order[i];
    const int last = p.rank - 1;
    const auto runs_on = [&](const operand& each) {
      return each.strides[axis] == each.strides[order[last]] * p.extents[last];
    };
    if (p.rank > 0 && contains(reduced, axis) == contains(p.reduced, last) && all_of(operands, runs_on)) {
      p.extents[last] *= shape[axis];
      continue;
    }
    if (contains(reduced, axis)) p.reduced |= 1U << p.rank;
    p.extents[p.rank] = shape[axis];
    order[p.rank++] = axis;
  }

  for (operand& each : operands) {
    int64_t merged[max_rank];
    merged[0] = 0;
    for (int axis = 0; axis < p.rank; ++axis) merged[axis] = each.strides[order[axis]];
    std::copy_n(merged, std::max(p.rank, 1), each.strides);
  }
  if (p.rank == 0) p.extents[p.rank++] = 1;
  for (operand& each : operands) {
    if (each.kind == role::result_number) count_along(each, p.extents, p.rank, p.kept(), false);
  }
  return p;
}

/// Puts the operands' axes in that order, and returns their shape.
inline dims permute_axes(operand_list& operands, const dims& shape, const dims& order) {
  const auto permuted = [&](const int64_t* values) {
    dims moved;
    for (const int64_t axis : order) moved.push_back(values[axis]);
    return moved;
  };
  for (operand& each : operands) std::copy_n(permuted(each.strides).begin(), shape.size(), each.strides);
  return permuted(shape.begin());
}

/// Makes some axes the slowest. They keep their order, and so do the others.
inline void move_last(problem& p, operand_list& operands, axis_set axes) {
  for (int axis = p.rank - 1, end = p.rank; axis >= 0; --axis) {
    if (!contains(axes, axis)) continue;
    const auto move = [&](int64_t* values) { std::rotate(values + axis, values + axis + 1, values + end); };
    move(p.extents);
    for (operand& each : operands) move(each.strides);
    const axis_set passed = first_axes(end) & ~first_axes(axis + 1);
    const axis_set own = contains(p.reduced, axis) ? 1U << (end - 1) : 0;
    p.reduced = (p.reduced & ~(passed | 1U << axis)) | (p.reduced & passed) >> 1U | own;
    --end;
  }
}

}  // namespace stridewise::detail
