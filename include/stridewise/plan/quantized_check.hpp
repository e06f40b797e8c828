// Refuses quantised operands whose arrays do not suit their format or the call, or would race.
#pragma once

#include "broadcast.hpp"
#include "check.hpp"

namespace stridewise::detail {

/// Its codes show the elements' shape, which a mistake in either array would make wrong. So the message starts from the
/// inputs' shape.
inline void check_output_shape(const operand& each, const dims& inputs) {
  const quantized_arrays& own = *each.quantized;
  const dims shape = own.shape();
  const any_format& format = own.format;
  if (broadcasts_to(inputs, shape) || format.blocks.fault(inputs.size())) return;
  const int axis = format.blocks.own_axis(inputs.size());
  if (inputs[axis] % format.per_byte() != 0) {
    dims even = inputs;
    ++even[axis];
    fail(each, " holds two elements in each byte along axis ", axis, ", but the inputs have shape ", inputs,
         "; expected an even extent, as in ", even, " with q of shape ", format.codes_shape(even));
  }
  fail(each, " has q of shape ", own.codes.shape(), "; expected ", format.codes_shape(inputs), ", for inputs of shape ",
       inputs);
}

inline void check_arrays(const operand& each) {
  const quantized_arrays& own = *each.quantized;
  own.for_each_array([&](const any_view& array, const char* name) {
    const dtype expected = &array == &own.codes    ? own.format.element
                           : &array == &own.scales ? own.format.scale
                                                   : dtype::float32;
    if (array.dtype() != expected && (array.dtype() != dtype::uint8 || size_of(expected) != 1))
      fail(each, " has ", name, " of dtype ", name_of(array.dtype()), "; expected ", name_of(expected));
    const bool is_aligned = reinterpret_cast<uintptr_t>(array.data()) % size_of(array.dtype()) == 0;
    if (array.size() > 0 && (!array.data() || !is_aligned))
      fail(each, " has a null or misaligned pointer for its ", name);
  });
  if (each.is_output() && (own.codes.read_only() || own.scales.read_only())) fail(each, " is read-only");
  if (!own.has_right_scales()) {
    fail(each, " has scales of shape ", own.scales.shape(), "; expected ", own.format.scales_shape(own.shape()),
         own.format.blocks.is_swizzled ? " in C order, or the same flat," : ",", " for ", own.format.blocks,
         " of elements of shape ", own.shape());
  }
  if (!own.positions)
    fail(each, " has more than ", max_quantized_rank, " axes that do not merge in q and its scales; make those dense");
  if (own.tensor_scale && own.tensor_scale->size() != 1)
    fail(each, " has a tensor scale of shape ", own.tensor_scale->shape(), "; expected one element");
  if (own.bits && own.bits->keys)
    fail(each, " rounds by random bits with several keys; expected one seed and one offset");
}

inline bool are_same(const any_view& a, const any_view& b) {
  for (int axis = 0; a.shape() == b.shape() && axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return a.data() == b.data() && a.shape() == b.shape() && size_of(a.dtype()) == size_of(b.dtype());
}

/// Whether each block of the output is the input's block at the same place.
inline bool is_in_place(const quantized_arrays& output, const quantized_arrays& input) {
  const auto geometry = [](const quantized_arrays& each) {
    const block_shape& blocks = each.format.blocks;
    return batch<int64_t, 5>{each.format.bits, blocks.rows, blocks.columns, blocks.own_axis(each.codes.rank()),
                             blocks.is_swizzled};
  };
  return are_same(output.codes, input.codes) && are_same(output.scales, input.scales) &&
         geometry(output) == geometry(input);
}

/// Some of the memory that an operand reaches.
struct reached_array {
  const operand& of;
  const char* name;
  const void* data;
  const layout& array;
  bool is_written;

  friend std::ostream& operator<<(std::ostream& out, const reached_array& each) {
    return out << "the " << each.name << " of " << (each.of.is_output() ? "output " : "input ") << each.of.number
               << " (shape " << each.array.shape() << ')';
  }
};

template <class Visit>
void for_each_reached(const operand& each, const Visit& visit) {
  static const layout word({}, sizeof(uint64_t));
  if (each.is_array()) visit(reached_array{each, "elements", each.data, *each.array, each.is_output()});
  for (const size_t k : {0, 1}) {
    if (each.key_words[k])
      visit(reached_array{each, "random key", each.key_words[k], each.keys[k] ? *each.keys[k] : word, false});
  }
  if (!each.quantized) return;
  const quantized_arrays& own = *each.quantized;
  own.for_each_array([&](const any_view& array, const char* name) {
    const bool is_written = each.is_output() && (&array == &own.codes || &array == &own.scales);
    visit(reached_array{each, name, array.data(), layout_of(array), is_written});
  });
}

inline void check_apart(const reached_array& written, const reached_array& other) {
  const auto* const output = written.of.quantized;
  const auto* const input = other.of.is_input() ? other.of.quantized : nullptr;
  if (&written.of == &other.of && written.name == other.name) return;
  if (output && input && written.name == other.name && is_in_place(*output, *input)) return;
  if (find_overlap(static_cast<const char*>(written.data), written.array, static_cast<const char*>(other.data),
                   other.array) == overlap::no)
    return;
  fail(written, " may overlap ", other,
       "; where either is quantised, an output may share memory only with an input of the same q, scales and blocks");
}

/// Plain operands are checked against one another later.
[[gnu::cold]] inline void check_quantized(const operand_list& operands) {
  for (const operand& each : operands) {
    if (!each.quantized) continue;
    const quantized_arrays& own = *each.quantized;
    if (const char* const fault = own.format.blocks.fault(own.codes.rank()))
      fail(each, " has ", own.format.blocks, ", and q of shape ", own.codes.shape(), "; ", fault);
    if (each.is_input()) check_arrays(each);
  }
  for (const operand& each : operands) {
    if (!is_quantized_output(each)) continue;
    check_output_shape(each, broadcast_shape(operands, false, true));
    check_arrays(each);
  }
  for (const operand& each : operands) {
    for_each_reached(each, [&](const reached_array& written) {
      if (!written.is_written) return;
      if (each.quantized && !elements_are_distinct(written.array))
        fail(written, " may overlap itself, with strides ", written.array.strides());
      for (const operand& other : operands) {
        if (each.quantized || other.quantized)
          for_each_reached(other, [&](const reached_array& reached) { check_apart(written, reached); });
      }
    });
  }
}

}  // namespace stridewise::detail
