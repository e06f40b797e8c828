// A walk along segments on the CPU. A reduction halves each, so its order depends on nothing but that one's length.
#pragma once

#include "../kernel/segment_share.hpp"
#include "map.hpp"

namespace stridewise::detail {

template <class Share>
typename Share::states take_by_halves(const Share& share, int64_t first, int64_t end) {
  constexpr int64_t leaf_terms = 256;
  if constexpr (Share::reduces) {
    if (end - first > leaf_terms) {
      const int64_t middle = first + (end - first) / 2;
      const auto left = detail::take_by_halves(share, first, middle);
      return share.merge(left, detail::take_by_halves(share, middle, end));
    }
  }
  return share.template take<1>(first, end, 1);
}

template <class Call>
void walk_segments_on_host(const Call& call, const kernel_params<segment_params<uint64_t>>& made) {
  const segment_params<uint64_t>& p = made.params;
  const auto operands = detail::all_records<Call::operand_count>(made);
  using Share = segment_share<1, Call, segment_params<uint64_t>, cstd::decay_t<decltype(operands)>>;
  const uint64_t columns = p.column_packs.value;
  [[maybe_unused]] const bool is_large =
      (p.length * p.depth + p.offsets.count) * static_cast<int64_t>(columns) >= min_parallel_elements;

  STRIDEWISE_DETAIL_PARALLEL_FOR
  for (uint64_t index = 0; index < static_cast<uint64_t>(p.offsets.count) * columns; ++index) {
    const segment_span segment = detail::span_of(p, static_cast<int64_t>(index / columns));
    const Share share(call, p, operands, segment, index % columns);
    share.finish(detail::take_by_halves(share, 0, segment.count));
  }
  if constexpr (!Share::reduces) {
    for (uint64_t column = 0; column < columns && !p.takes_firsts; ++column)
      Share(call, p, operands, {}, column).clear_outside(0, p.length, 1);
  }
}

}  // namespace stridewise::detail
