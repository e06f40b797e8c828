// What the list kernels are given.
#pragma once

#include "find_facts.hpp"

namespace stridewise::detail {

/// A member of the lists whose axes merge into one.
struct flat_member {
  using record = global_operand;
  int64_t size;
  int64_t first_position;  // among the terms of its result
  uint32_t first_partial;
  bool is_packed;

  template <int K>
  STRIDEWISE_FN offsets<K> locate(const records<record, K>& operands, int64_t index) const {
    return operands.step_from(offsets<K>{}, index);
  }
};

/// One with several axes. It is much larger, so these get launches of their own.
struct strided_member : flat_member {
  struct record : global_operand {
    carries<uint64_t> places;
  };
  indexer<uint64_t, &record::places> places;

  template <int K>
  STRIDEWISE_FN offsets<K> locate(const records<record, K>& operands, int64_t index) const {
    return places.locate(operands, static_cast<uint64_t>(index));
  }
};

/// Where things lie in a launch's table. It starts with each member's first block. Then each member has an entry:
/// itself, its operands' records, and the values of its scalars.
struct table_layout {
  int operands;
  int64_t values_at;  // in an entry
  int64_t entry_bytes;
  int64_t capacity;
  int64_t entries_at;
  int64_t bytes;

  template <class Member>
  constexpr table_layout(type_tag<Member>, const call_facts& facts)
      : operands(facts.mapped + (facts.reducer.state_bytes > 0 ? 1 : 0)),
        values_at(round_up(sizeof(Member) + operands * sizeof(typename Member::record), facts.member_values.alignment)),
        entry_bytes(round_up(values_at + facts.member_values.bytes, larger(facts.member_values.alignment, 8))),
        capacity((max_params_bytes - facts.call.bytes) / (entry_bytes + 4)),
        entries_at(round_up(4 * capacity, larger(facts.member_values.alignment, 8))),
        bytes(entries_at + capacity * entry_bytes) {}

  /// CUDA allows 32,764 bytes of parameters.
  static constexpr int64_t max_params_bytes = 32000;
};

template <class Call, class Member>
struct list_table {
  static constexpr table_layout layout{type_tag<Member>{}, facts_of<Call>};
  static constexpr int operand_count = layout.operands;
  static constexpr int64_t values_at = layout.values_at;
  static constexpr int64_t entry_bytes = layout.entry_bytes;
  static constexpr int64_t entries_at = layout.entries_at;

  alignas(larger(alignof(typename Call::member_values), 8)) char bytes[layout.bytes];
};

struct list_params {
  uint32_t block_elements;
  uint32_t count;
  thread_layout block_layout;
  void* partials;  // a state for each block
};

/// The states that make up one result.
struct partial_range {
  uint32_t first;
  uint32_t count;
  int64_t terms;
};

struct list_merge_params {
  using record = destination::record;
  static constexpr size_t capacity = 1024;

  destination to;
  thread_layout block_layout;
  uint64_t first_result;
  partial_range ranges[capacity];
};

}  // namespace stridewise::detail
