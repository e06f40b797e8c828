// What the list kernels are given.
#pragma once

#include "params.hpp"

namespace stridewise::detail {

/// CUDA allows 32,764 bytes of parameters.
inline constexpr size_t max_params_bytes = 32000;

/// A member of the lists whose axes merge into one.
template <class Inputs, int K>
struct flat_member {
  global_memory<K> memory;
  int64_t size;
  int64_t first_position;  // among the terms of its result
  uint32_t first_partial;
  bool is_packed;
  Inputs inputs;  // with this member's scalars

  STRIDEWISE_FN offsets<K> locate(int64_t index) const { return memory.step_from({}, index); }
};

/// One with several axes. It is much larger, so these get launches of their own.
template <class Inputs, int K>
struct strided_member : flat_member<Inputs, K> {
  indexer<uint64_t, K> places;

  STRIDEWISE_FN offsets<K> locate(int64_t index) const { return places.locate(static_cast<uint64_t>(index)); }
};

/// Room for a member, whose scalars need no default constructor.
template <class Member>
union member_slot {
  STRIDEWISE_FN member_slot() {}
  Member member;
};

struct no_fold {};

template <class Fold>
struct list_fold {
  Fold fold;
  seating seats;
  typename Fold::state* partials;
};

template <class Map, class Member, class Reduction>
struct list_params {
  using map_type = Map;
  static constexpr size_t capacity =
      (max_params_bytes - sizeof(Map) - sizeof(Reduction)) / (sizeof(Member) + sizeof(uint32_t));

  decltype(Map::f) f;
  Reduction reduction;
  uint32_t block_elements;
  uint32_t count;
  uint32_t first_blocks[capacity];
  member_slot<Member> slots[capacity];
};

/// The states that make up one result.
struct partial_range {
  uint32_t first;
  uint32_t count;
  int64_t terms;
};

template <class Fold, int K>
struct list_merge_params {
  static constexpr size_t capacity = 1024;

  destination<Fold, K> to;
  seating seats;
  uint64_t first_result;
  partial_range ranges[capacity];
};

}  // namespace stridewise::detail
