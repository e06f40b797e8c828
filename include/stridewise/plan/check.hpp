// Refuses pointers that cannot be used, and outputs that would race or are too narrow.
#pragma once

#include "../kernel/call_facts.hpp"
#include "overlap.hpp"

namespace stridewise::detail {

inline void check_pointer(const operand& each) {
  if (each.array->size() == 0) return;
  if (!each.data) fail(each, " has a null pointer");
  if ((reinterpret_cast<uintptr_t>(each.data) & static_cast<uintptr_t>(each.alignment - 1)) != 0) {
    fail(each, " has the misaligned pointer ", static_cast<const void*>(each.data), "; expected a multiple of ",
         each.alignment);
  }
}

/// Whether each element of the output is the input's element at the same position.
inline bool is_in_place(const operand& output, const operand& input, int rank) {
  return input.kind == role::input && output.data == input.data && output.size == input.size &&
         output.per_segment == input.per_segment && std::equal(output.strides, output.strides + rank, input.strides);
}

[[gnu::cold]] inline void check_key_words(const operand& output, const operand& input) {
  for (const size_t k : {0, 1}) {
    const auto* const word = static_cast<const char*>(input.key_words[k]);
    const layout words = input.keys[k] ? *input.keys[k] : layout({}, sizeof(uint64_t));
    if (word && find_overlap(output.data, *output.array, word, words) != overlap::no)
      fail(output, " may overlap the seed or the offset of ", input);
  }
}

/// The operands have been lined up along `rank` axes. In a call of several passes, the reduced and
/// per-row outputs are written early, and so cannot take the place of what a later pass reads.
[[gnu::noinline]] inline void check_memory(const operand_list& operands, int rank, bool has_several_passes = false) {
  for (const operand& each : operands) {
    if (each.is_array()) check_pointer(each);
  }
  for (const operand& output : operands) {
    if (output.kind != role::output) continue;
    if (!elements_are_distinct(*output.array)) {
      fail(output, " has strides ", output.array->strides(), ", with which it may overlap itself");
    }
    for (const operand& other : operands) {
      if (other.counted) check_key_words(output, other);
      if (&other == &output || !other.is_array()) continue;
      const bool read_in_time = other.group == output.group || (other.group == whole_shape && !has_several_passes);
      if (is_in_place(output, other, rank)) {
        if (read_in_time) continue;
        if (output.array->size() > 0)
          fail(output, " overlaps ", other, ", and would be written while the call still reads that");
      }
      const overlap found = find_overlap(output.data, *output.array, other.data, *other.array);
      if (found == overlap::no) continue;
      fail(output, found == overlap::yes ? " overlaps " : " may overlap ", other,
           "; an output may share memory only with an input of the same address, element size, shape and strides");
    }
  }
}

/// Refuses an output of `group` that cannot hold every position among that many terms. The operands have their
/// counters.
inline void check_positions(const operand_list& operands, const position_facts& facts, int group, int64_t terms) {
  for (size_t k = 0; facts.per_term > 0 && k < operands.size(); ++k) {
    const operand& each = operands[k];
    if (facts.bits[k] == 0 || each.group != group || each.may_wrap || !each.array || each.array->size() == 0) continue;
    if (const int64_t most = (int64_t{1} << facts.bits[k]) / facts.per_term; terms > most)
      fail(each, " takes positions among ", terms, " terms, but its type is too narrow for more than ", most,
           "; use a wider integer type");
  }
}

}  // namespace stridewise::detail
