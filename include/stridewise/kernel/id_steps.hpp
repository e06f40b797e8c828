// What follows the sort of some ids, and the check of some offsets. The host takes these steps too.
#pragma once

#include "gather.hpp"
#include "segment_params.hpp"

namespace stridewise::detail {

/// Where the sorted keys reach `row`.
STRIDEWISE_FN inline int32_t bound_of_row(const id_params& p, int64_t row) {
  if (p.count == 0) return 0;
  const segment_offsets keys{reinterpret_cast<const char*>(p.from), sizeof(keyed_position), p.count - 1, false};
  return static_cast<int32_t>(keys.segment_at<search_ways>(row - 1) + 1);
}

/// One thread's part of a step that needs no others.
STRIDEWISE_FN inline void take_id_step(const id_params& p, int64_t i) {
  if (p.step == id_step::bounds && i <= p.range.rows + 1) {
    reinterpret_cast<int32_t*>(p.result)[i] = bound_of_row(p, i);
  } else if (p.step == id_step::winners && i < p.count) {
    const keyed_position own = p.from[i];
    const bool wins = own.key < p.range.rows && (i + 1 == p.count || p.from[i + 1].key != own.key);
    const int32_t id = wins ? static_cast<int32_t>(own.key) : -1;
    if (p.range.are_wide) reinterpret_cast<int64_t*>(p.result)[own.position] = id;
    else reinterpret_cast<int32_t*>(p.result)[own.position] = id;
  } else if (p.step == id_step::check && i <= p.offsets.count) {
    if (!p.offsets.is_in_order(i, p.count))
      detail::stop_kernel(
          "Stridewise: input %lld has the offset %lld at %lld; expected them to rise from 0 to %lld at most\n",
          p.number, p.offsets[i], i, p.count);
  }
}

}  // namespace stridewise::detail
