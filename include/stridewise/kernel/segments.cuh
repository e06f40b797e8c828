// The kernel that maps or reduces along segments. Short ones take one item of the grid each, and long ones a chunk in
// each of several. Later launches merge those chunks' states, as a tree.
#pragma once

#include "block_merge.cuh"
#include "segment_share.hpp"
#include "sort_ids.cuh"

namespace stridewise::detail {

/// One item's work: chunk `number` of a segment, or nothing if that is negative.
struct segment_chunk {
  segment_span segment{};
  int64_t number = -1;
  int64_t later = 0;  // how many chunks follow the segment's first

  /// The windows are numbered first.
  template <class Params>
  __device__ segment_chunk(const Params& p, int64_t item) {
    if (item >= p.items) return;
    const bool is_window = item < p.windows;
    const auto start = static_cast<decltype(p.by_depth.value)>(item << p.chunk_log2);
    const int64_t found = is_window ? p.segment_at(static_cast<int64_t>(p.by_depth.divide(start))) : item - p.windows;
    if (found < 0 || found >= p.offsets.count) return;
    segment = detail::span_of(p, found);
    later = segment.count > 0 ? (segment.count - 1) >> p.chunk_log2 : 0;
    const int64_t own = is_window ? item - (segment.first >> p.chunk_log2) : 0;
    if (!is_window || (own >= 1 && own <= later)) number = own;
  }
};

/// The states of one pack of columns, in scratch.
template <class States, class Params>
class chunk_states {
  using Pack = pack<typename States::value_type, length_of<States>>;

 public:
  __device__ chunk_states(const Params& p, const segment_chunk& chunk, uint64_t column)
      : p_(p), first_window_(chunk.segment.first >> p.chunk_log2), column_(column) {}

  __device__ States load(int64_t chunk) const {
    Pack held;
    held.load(address(chunk));
    return detail::tabulate<length_of<States>>([&](int j) { return held[j]; });
  }

  __device__ void store(int64_t chunk, const States& states) const {
    Pack held;
    for (int j = 0; j < length_of<States>; ++j) held.set(j, states[j]);
    held.store(address(chunk));
  }

 private:
  __device__ char* address(int64_t chunk) const {
    const auto slot = static_cast<uint64_t>(first_window_ + (chunk == 0 ? p_.windows : chunk));
    return p_.partials + (slot * p_.column_packs.value + column_) * sizeof(States);
  }

  const Params& p_;
  int64_t first_window_;
  uint64_t column_;
};

/// Merges `fan_in` of the later chunks' states from chunk `first` on, and at the root the first chunk's too.
template <int U, class Share, class Saved, class Params>
__device__ auto merge_chunks(const Share& share, const Saved& saved, const Params& p, int64_t first, int64_t later) {
  const int64_t reach = p.spacing * p.fan_in;
  const int64_t last = first + reach - 1 < later ? first + reach - 1 : later;
  auto merged = later <= reach ? saved.load(0) : share.identities();
  STRIDEWISE_DETAIL_ROLLED
  for (int64_t next = first; next <= last; next += U * p.spacing) {
    const auto some = detail::tabulate<U>(
        [&](int u) { return saved.load(next + u * p.spacing <= last ? next + u * p.spacing : next); });
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < U; ++u) {
      if (next + u * p.spacing <= last) merged = share.merge(merged, some[u]);
    }
  }
  return merged;
}

template <int N, int U, class Call, class Params, class Records>
__global__ void __launch_bounds__(max_threads, 3)
    walk_segments(const __grid_constant__ Call call, const __grid_constant__ Params p,
                  const __grid_constant__ Records operands) {
  using Share = segment_share<N, bound_t<Call>, Params, Records>;
  const auto& bound = call.bound();
  const thread_coord me(p.block_layout);
  uint64_t turn = uint64_t{blockIdx.x} * p.block_layout.width + me.result();
  const uint64_t column = p.column_packs.pop_digit(turn);
  const int64_t item = p.item_of(static_cast<int64_t>(turn));
  await_predecessor(p.merge_follows);

  const segment_chunk chunk(p, item);
  const Share share(bound, p, operands, chunk.segment, column);
  const auto take_terms = [&] {
    const int64_t end = chunk.number == chunk.later ? chunk.segment.count : (chunk.number + 1) << p.chunk_log2;
    return share.template take<U>((chunk.number << p.chunk_log2) + me.lane(), end, p.block_layout.lanes);
  };

  if constexpr (Share::reduces) {
    using States = typename Share::states;
    const chunk_states<States, Params> saved(p, chunk, column);
    const int64_t reach = p.spacing * p.fan_in;  // a power of two
    const bool has_work = p.spacing == 0 ? chunk.number >= 0
                                         : chunk.number >= 1 && ((chunk.number - 1) & (reach - 1)) == 0 &&
                                               (p.spacing == 1 || chunk.later > p.spacing);
    States states = !has_work        ? share.identities()
                    : p.spacing == 0 ? take_terms()
                                     : detail::merge_chunks<(sizeof(States) <= 32 ? U : 1)>(share, saved, p,
                                                                                            chunk.number, chunk.later);
    me.merge(bound.reducer, states);
    if (!has_work || me.lane() > 0) return;
    if (chunk.later <= reach) share.finish(states);
    else saved.store(chunk.number, states);
  } else {
    const int64_t first = item << p.chunk_log2;
    if (item < p.windows)
      share.clear_outside(first + me.lane(), first + (int64_t{1} << p.chunk_log2), p.block_layout.lanes);
    if (chunk.number >= 0) share.finish(take_terms());
  }
}

}  // namespace stridewise::detail
