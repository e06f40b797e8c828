// An operand as the planner knows it: no type, only a place, an element size and strides.
#pragma once

#include <optional>

#include "../array/indexed.hpp"
#include "../array/quantized.hpp"
#include "../kernel/params.hpp"
#include "per_operand.hpp"

namespace stridewise::detail {

/// Stands for scratch while a call is planned. No operand lies there, and it is never followed.
template <class T>
T* unused_address() {
  return reinterpret_cast<T*>(uintptr_t{1} << 62);  // NOLINT(performance-no-int-to-ptr)
}

/// A set of axes, a bit for each.
using axis_set = uint32_t;

constexpr bool contains(axis_set set, int axis) {
  return (set >> axis & 1U) != 0;
}

constexpr axis_set first_axes(int count) {
  return (1U << count) - 1;
}

/// The positions along some axes.
[[gnu::noinline]] inline int64_t volume_of(const int64_t* extents, int rank, axis_set axes) {
  int64_t positions = 1;
  for (int axis = 0; axis < rank; ++axis) positions *= contains(axes, axis) ? extents[axis] : 1;
  return positions;
}

enum class role : uint8_t {
  output,
  input,
  quantized_output,  // counts a position, from which kernels find its codes and its scales
  quantized_input,
  gathered_input,  // the same, for its id and its place in a row
  scattered_output,
  index,          // sw::index
  position,       // counts a result's terms in C order
  result_number,  // counts the results in the kernel's order
  none,           // a scalar, or an operand that this pass does not use
};

/// The group of the operands that have the call's whole shape. Each set of reduced outputs, with
/// the inputs of its `.then`, is a group from 0 up.
inline constexpr int whole_shape = -1;

struct sorted_ids;

struct operand {
  role kind = role::none;
  int group = whole_shape;
  int number = 0;  // among the call's outputs or inputs, for messages

  const layout* array = nullptr;
  char* data = nullptr;
  int64_t size = 0;
  int64_t alignment = 1;
  bool is_uniform = false;                      // an input with an element for each row, so a pack takes one
  bool may_wrap = false;                        // an output whose type may be too narrow for positions
  int64_t axis = 0;                             // of an index,
  std::optional<axis_set> counted;              // unless it counts along all of these
  const dims* counted_shape = nullptr;          // if that is not the call's
  batch<const void*, 2> key_words = {};         // the seed and offset of random bits, where they are in memory,
  batch<const layout*, 2> keys = {};            // and their layouts, where there are several
  const quantized_arrays* quantized = nullptr;  // with either of these, `array` is its positions,
  const indexed_arrays* indexed = nullptr;      // unless it is reduced;
  const sorted_ids* sorted = nullptr;           // then it has these too
  const any_view* offsets = nullptr;            // of sw::segment_of
  int64_t per_segment = 0;                      // its stride from one segment, or one row of its table, to the next

  // In bytes, along the call's axes and later along the merged ones. Clearing them would show in a small call's time.
  int64_t strides[max_rank];

  operand() {}  // NOLINT(modernize-use-equals-default): `= default` would let `operand{}` clear them

  bool is_array() const { return kind == role::output || kind == role::input; }
  bool is_output() const {
    return kind == role::output || kind == role::quantized_output || kind == role::scattered_output;
  }
  bool is_input() const { return kind == role::input || kind == role::quantized_input || kind == role::gathered_input; }
  bool is_indirect() const { return quantized || (indexed && !is_array()); }
  bool is_counter() const { return !is_array() && kind != role::none; }
  bool has_whole_shape() const { return is_array() && group == whole_shape; }

  /// Visits one address in each array that a kernel would reach for it.
  template <class Visit>
  void for_each_address(const Visit& visit) const {
    if (is_array() && array->size() > 0) visit(data);
    for (const void* const word : key_words) {
      if (word) visit(word);
    }
    if (offsets) visit(offsets->data());
    if (indexed && indexed->ids.size() > 0) visit(indexed->ids.data());
    if (!is_indirect() || array->size() == 0) return;
    if (!quantized) {
      if (indexed->table.size() > 0) visit(indexed->data);
      return;
    }
    for (const void* const each : quantized->addresses()) {
      if (each) visit(each);
    }
  }

  /// As messages name it.
  [[gnu::cold]] friend std::ostream& operator<<(std::ostream& out, const operand& each) {
    out << (each.is_output() ? "output " : each.group == whole_shape ? "input " : ".then input ") << each.number;
    return each.array ? out << " (shape " << each.array->shape() << ')' : out;
  }
};

/// Whether it is an output with an element at every position.
inline bool is_stored(const operand& each) {
  return each.has_whole_shape() && each.kind == role::output;
}

inline bool is_quantized_output(const operand& each) {
  return each.kind == role::quantized_output;
}

inline bool is_ungrouped(const operand& each) {
  return each.group == whole_shape;
}

using operand_list = per_operand<operand>;

/// Counts along some axes, from the first on or from the last on.
[[gnu::noinline]] inline void count_along(operand& counter, const int64_t* extents, int rank, axis_set axes,
                                          bool last_is_fastest) {
  int64_t stride = 1;
  for (int i = 0; i < rank; ++i) {
    const int axis = last_is_fastest ? rank - 1 - i : i;
    counter.strides[axis] = contains(axes, axis) ? stride : 0;
    if (contains(axes, axis)) stride *= extents[axis];
  }
}

}  // namespace stridewise::detail
