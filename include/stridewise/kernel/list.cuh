// Kernels over many arrays at once. Their table travels in the parameters, so a call allocates
// nothing for it, and a graph keeps its own copy.
#pragma once

#include "dependent_launch.cuh"
#include "list_params.hpp"
#include "seats.cuh"

namespace stridewise::detail {

/// The part of one member that this block takes.
template <class Params>
class list_block {
 public:
  __device__ explicit list_block(const Params& p) : p_(p) {
    for (uint32_t end = p.count; end - index_ > 1;) {
      const uint32_t middle = (index_ + end) / 2;
      (p.first_blocks[middle] <= blockIdx.x ? index_ : end) = middle;
    }
  }

  __device__ const auto& member() const { return p_.slots[index_].member; }
  __device__ uint32_t number() const { return blockIdx.x - p_.first_blocks[index_]; }

  /// Calls `visit(values, at)` with the mapping's values at each place: `N` at a time where the
  /// member allows, with `U` places in flight, and else singly.
  template <int N, int U, class Visit>
  __device__ void for_each(Visit visit) const {
    const int64_t first = int64_t{number()} * p_.block_elements;
    const int64_t left = member().size - first;
    const auto elements = static_cast<uint32_t>(left < p_.block_elements ? left : p_.block_elements);
    const uint32_t packs = N > 1 && member().is_packed ? elements / N : 0;
    if constexpr (N > 1) walk<N, U>(first, packs, visit);
    walk<1, 2>(first + packs * N, elements - packs * N, visit);
  }

 private:
  template <int N, int U, class Visit>
  __device__ void walk(int64_t first, uint32_t packs, Visit visit) const {
    const typename Params::map_type map{p_.f, member().inputs};
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t next = threadIdx.x; next < packs; next += U * blockDim.x) {
      const auto is_there = [&](int u) { return u == 0 || next + u * blockDim.x < packs; };
      const auto at = detail::tabulate<U>(
          [&](int u) { return member().locate(first + (is_there(u) ? next + u * blockDim.x : next) * N); });
      auto inputs = detail::fetch<N>(map, member().memory, at);
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u) {
        if (is_there(u)) visit(inputs[u].evaluate(map), at[u]);
      }
    }
  }

  const Params& p_;
  uint32_t index_ = 0;
};

template <int N, int U, class Map, class Member>
__global__ void __launch_bounds__(max_threads) map_list(const __grid_constant__ list_params<Map, Member, no_fold> p) {
  const list_block<list_params<Map, Member, no_fold>> block(p);
  await_predecessor();
  block.template for_each<N, U>(
      [&](const auto& results, const auto& at) { detail::store<Map>(block.member().memory, at, results); });
}

/// Leaves one state for each block.
template <int N, int U, class Map, class Member, class Fold>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_list(const __grid_constant__ list_params<Map, Member, list_fold<Fold>> p) {
  constexpr int position = position_counter<Map>;
  const list_block<list_params<Map, Member, list_fold<Fold>>> block(p);
  const Member& member = block.member();
  const Fold& fold = p.reduction.fold;
  await_predecessor(true);
  batch<typename Fold::state, 1> state{fold.identity()};
  block.template for_each<N, U>([&](const auto& terms, const auto& at) {
    state[0] = fold.add(state[0], terms, {member.first_position + at[position], member.memory.step(position)});
  });
  seat(p.reduction.seats).merge(fold, state);
  if (threadIdx.x == 0) p.reduction.partials[member.first_partial + block.number()] = state[0];
}

/// A block merges one result's states, and writes it.
template <int U, class Fold, int K>
__global__ void __launch_bounds__(max_threads) merge_list(const __grid_constant__ list_merge_params<Fold, K> p) {
  const partial_range& range = p.ranges[blockIdx.x];
  await_predecessor();
  auto state = detail::merge_states<U>(p.to.fold, p.to.partials + range.first, 1, threadIdx.x, blockDim.x, range.count);
  seat(p.seats).merge(p.to.fold, state);
  if (threadIdx.x == 0)
    detail::emit(p.to.fold, state, range.terms, p.to.memory, p.to.results.locate(p.first_result + blockIdx.x));
}

}  // namespace stridewise::detail
