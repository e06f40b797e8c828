// Checks the memory that quantised and indexed operands reach through their positions.
#pragma once

#include "check.hpp"

namespace stridewise::detail {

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
  int64_t alignment;
  bool is_written;

  friend std::ostream& operator<<(std::ostream& out, const reached_array& each) {
    return out << "the " << each.name << " of " << (each.of.is_output() ? "output " : "input ") << each.of.number
               << " (shape " << each.array.shape() << ')';
  }
};

template <class Visit>
void for_each_reached(const operand& each, const Visit& visit) {
  static const layout word({}, sizeof(uint64_t));
  if (each.is_array()) visit(reached_array{each, "elements", each.data, *each.array, each.alignment, each.is_output()});
  for (const size_t k : {0, 1}) {
    if (each.key_words[k])
      visit(reached_array{each, "random key", each.key_words[k], each.keys[k] ? *each.keys[k] : word, sizeof(uint64_t),
                          false});
  }
  const auto visit_view = [&](const any_view& array, const char* name, bool is_written) {
    visit(reached_array{each, name, array.data(), layout_of(array), alignment_of(array.dtype()), is_written});
  };
  if (each.offsets) visit_view(*each.offsets, "offsets", false);
  if (const indexed_arrays* const own = each.indexed) {
    if (!each.is_array() && !each.quantized)
      visit(reached_array{each, "table", own->data, own->table, own->alignment, each.is_output()});
    visit_view(own->ids, "ids", false);
  }
  if (!each.quantized) return;
  const quantized_arrays& own = *each.quantized;
  own.for_each_array([&](const any_view& array, const char* name) {
    visit_view(array, name, each.is_output() && (&array == &own.codes || &array == &own.scales));
  });
}

inline void check_apart(const reached_array& written, const reached_array& other) {
  const auto* const output = written.of.quantized;
  const auto* const input = other.of.is_input() ? other.of.quantized : nullptr;
  if (&written.of == &other.of && written.name == other.name) return;
  const bool has_ids = written.of.indexed || other.of.indexed || other.of.offsets;
  if (output && input && !has_ids && written.name == other.name && is_in_place(*output, *input)) return;
  if (find_overlap(static_cast<const char*>(written.data), written.array, static_cast<const char*>(other.data),
                   other.array) == overlap::no)
    return;
  if (has_ids)
    fail(written, " may overlap ", other, "; ids and offsets can reach any part of their arrays at any time");
  fail(written, " may overlap ", other,
       "; where either is quantised, an output may share memory only with an input of the same q, scales and blocks");
}

/// Plain operands are checked against one another later.
[[gnu::cold]] inline void check_indirect_memory(const operand_list& operands) {
  for (const operand& each : operands) {
    for_each_reached(each, [&](const reached_array& own) {
      const auto address = reinterpret_cast<uintptr_t>(own.data);
      if (own.array.size() > 0 && (address == 0 || address % static_cast<uintptr_t>(own.alignment) != 0))
        fail(each, " has a null or misaligned pointer for its ", own.name);
    });
  }
  for (const operand& each : operands) {
    for_each_reached(each, [&](const reached_array& written) {
      if (!written.is_written) return;
      if (each.is_indirect() && !elements_are_distinct(written.array))
        fail(written, " may overlap itself, with strides ", written.array.strides());
      for (const operand& other : operands) {
        for_each_reached(other, [&](const reached_array& reached) {
          if (each.is_indirect() || !other.is_array() || &reached.array != other.array) check_apart(written, reached);
        });
      }
    });
  }
}

}  // namespace stridewise::detail
