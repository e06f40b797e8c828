// Kernels over many arrays at once. Their table travels in the parameters, so a call allocates
// nothing for it, and a graph keeps its own copy.
#pragma once

#include "block_merge.cuh"
#include "dependent_launch.cuh"
#include "list_params.hpp"

namespace stridewise::detail {

/// The part of one member that this block takes.
template <class Call, class Member>
class list_block {
  using Map = map_of<Call>;
  using Table = list_table<Call, Member>;

 public:
  __device__ list_block(const list_params& p, const Table& table) : p_(p) {
    const auto* const first_blocks = reinterpret_cast<const uint32_t*>(table.bytes);
    uint32_t index = 0;
    for (uint32_t end = p.count; end - index > 1;) {
      const uint32_t middle = (index + end) / 2;
      (first_blocks[middle] <= blockIdx.x ? index : end) = middle;
    }
    number_ = blockIdx.x - first_blocks[index];
    entry_ = table.bytes + (uint32_t{Table::entries_at} + index * uint32_t{Table::entry_bytes});
  }

  __device__ uint32_t number() const { return number_; }
  __device__ const Member& member() const { return *reinterpret_cast<const Member*>(entry_); }

  __device__ const auto& operands() const {
    return *reinterpret_cast<const records_of<Member, Table::operand_count>*>(entry_ + sizeof(Member));
  }

  /// Calls `visit(values, at)` with the mapping's values at each place: `N` at a time where the
  /// member allows, with `U` places in flight, and else singly.
  template <int N, int U, class Visit>
  __device__ void for_each(const decltype(Map::f)& f, Visit visit) const {
    const Map map{f,
                  Call::inputs_of(*reinterpret_cast<const typename Call::member_values*>(entry_ + Table::values_at))};
    const int64_t first = int64_t{number_} * p_.block_elements;
    const int64_t left = member().size - first;
    const auto elements = static_cast<uint32_t>(left < p_.block_elements ? left : p_.block_elements);
    const uint32_t packs = N > 1 && member().is_packed ? elements / N : 0;
    if constexpr (N > 1) walk<N, U>(map, first, packs, visit);
    walk<1, 2>(map, first + packs * N, elements - packs * N, visit);
  }

 private:
  template <int N, int U, class Visit>
  __device__ void walk(const Map& map, int64_t first, uint32_t packs, Visit visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t next = threadIdx.x; next < packs; next += U * blockDim.x) {
      const auto is_there = [&](int u) { return u == 0 || next + u * blockDim.x < packs; };
      const auto at = detail::tabulate<U>(
          [&](int u) { return member().locate(operands(), first + (is_there(u) ? next + u * blockDim.x : next) * N); });
      auto inputs = detail::fetch<N>(map, operands(), at);
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u) {
        if (is_there(u)) visit(inputs[u].evaluate(map), at[u]);
      }
    }
  }

  const list_params& p_;
  const char* entry_;
  uint32_t number_;
};

template <int N, int U, class Call, class Member>
__global__ void __launch_bounds__(max_threads)
    map_list(const __grid_constant__ Call call, const __grid_constant__ list_params p,
             const __grid_constant__ list_table<Call, Member> table) {
  const auto& bound = call.bound();
  const list_block<Call, Member> block(p, table);
  await_predecessor();
  block.template for_each<N, U>(bound.map.f, [&](const auto& results, const auto& at) {
    detail::store(bound.map, block.operands(), at, results);
  });
}

/// Leaves one state for each block, and stores the mapping's own outputs on the way.
template <int N, int U, class Call, class Member>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_list(const __grid_constant__ Call call, const __grid_constant__ list_params p,
                const __grid_constant__ list_table<Call, Member> table) {
  constexpr int position = position_counter<map_of<Call>>;
  const auto& bound = call.bound();
  const list_block<Call, Member> block(p, table);
  const Member& member = block.member();
  await_predecessor(true);
  batch<state_in<Call>, 1> state{bound.reducer.identity()};
  block.template for_each<N, U>(bound.map.f, [&](const auto& terms, const auto& at) {
    detail::store(bound.map, block.operands(), at, terms);
    state[0] =
        bound.reducer.add(state[0], terms, {member.first_position + at[position], block.operands().step(position)});
  });
  thread_coord(p.block_layout).merge(bound.reducer, state);
  if (threadIdx.x == 0) static_cast<state_in<Call>*>(p.partials)[member.first_partial + block.number()] = state[0];
}

/// A block merges one result's states, and writes it.
template <int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    merge_list(const __grid_constant__ Call call, const __grid_constant__ list_merge_params p,
               const __grid_constant__ Records operands) {
  const auto& bound = call.bound();
  const partial_range& range = p.ranges[blockIdx.x];
  const auto* const partials = static_cast<const state_in<Call>*>(p.to.partials) + range.first;
  await_predecessor();
  const auto adjacent = [](const batch<uint32_t, U>& numbers) { return numbers; };
  auto state = detail::merge_states<U>(bound.reducer, partials, adjacent, threadIdx.x, blockDim.x, range.count);
  thread_coord(p.block_layout).merge(bound.reducer, state);
  if (threadIdx.x == 0)
    detail::emit(bound.reducer, state, range.terms, operands,
                 p.to.results.locate(operands, p.first_result + blockIdx.x));
}

}  // namespace stridewise::detail
