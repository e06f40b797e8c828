// The reduction kernels that read global memory directly. A mapping gives the terms, and may store outputs of its own
// on the way. Blocks that share a result take turns at its terms. Unless they are a cluster, they leave their states
// for `merge_partials`.
#pragma once

#include "cluster.cuh"
#include "dependent_launch.cuh"
#include "unaligned.hpp"

namespace stridewise::detail {

/// Hands over the states of pack `index` of the results.
template <class Fold, int K, class State, size_t N>
__device__ void deliver(const destination<Fold, K>& to, uint32_t split, uint64_t index,
                        const cstd::array<State, N>& states) {
  if (to.splits == 1) return detail::emit(to, index, states);
  for (size_t j = 0; j < N; ++j) to.partials[split * to.result_count + index * N + j] = states[j];
}

/// Gives one pack's terms, and stores the mapping's own outputs.
template <class Map, int K, class Memory, class Inputs, class Offsets>
__device__ auto take_terms(const Map& map, const global_memory<K>& global, const Memory& memory, Inputs& inputs,
                           const Offsets& at) {
  const auto terms = inputs.evaluate(map);
  if (detail::writes<Map>(global)) detail::store<Map>(memory, at, terms);
  return terms;
}

/// Adds the packs `first`, `first + lanes`, ... up to `U` of them, which lie along a reduced axis, to one state.
template <int N, int U, class Map, class Fold, int K, class State>
__device__ void add_along(const direct_reduce_params<Map, Fold, K, uint32_t>& p, const offsets<K>& base, uint32_t first,
                          uint32_t end, State& state) {
  constexpr int position = position_counter<Map>;
  const global_memory<K>& memory = p.to.memory;
  // Past the end a thread fetches its first pack again, which keeps branches from between the loads.
  const auto index =
      detail::tabulate<U>([&](int u) { return first + u * p.seats.lanes < end ? first + u * p.seats.lanes : first; });
  const auto at = p.terms.locate(index, base);
  auto inputs = detail::fetch<N>(p.map, memory, at);
  STRIDEWISE_DETAIL_UNROLL
  for (int u = 0; u < U; ++u) {
    if (u > 0 && index[u] == first) break;
    state = p.to.fold.add(state, detail::take_terms(p.map, memory, memory, inputs[u], at[u]),
                          {at[u][position], memory.step(position)});
  }
}

/// Adds the packs `first`, `first + lanes`, ... `U` of them, which lie across the results: each element to its own
/// state.
template <int U, template <class, int> class Fetched, class Map, class Fold, int K, class Index, class State, size_t N>
__device__ void add_across(const direct_reduce_params<Map, Fold, K, Index>& p, const offsets<K>& base, Index first,
                           cstd::array<State, N>& states) {
  const Fold& fold = p.to.fold;
  const global_memory<K>& memory = p.to.memory;
  const auto at = p.terms.locate(detail::tabulate<U>([&](int u) { return first + u * p.seats.lanes; }), base);
  auto inputs = detail::fetch<N, Fetched>(p.map, memory, at);
  const auto terms =
      detail::tabulate<U>([&](int u) { return detail::take_terms(p.map, memory, memory, inputs[u], at[u]); });
  STRIDEWISE_DETAIL_UNROLL
  for (size_t j = 0; j < N; ++j) {
    if constexpr (Fold::needs_positions) {  // which need not be evenly spaced from pack to pack
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < U; ++u)
        states[j] = fold.add(states[j], batch<results_t<Map>, 1>{terms[u][j]}, {at[u][position_counter<Map>], 1});
    } else {
      states[j] = fold.add(states[j], detail::tabulate<U>([&](int u) { return terms[u][j]; }), {});
    }
  }
}

/// One lane's share of a result whose packs lie along a reduced axis.
template <int N, int U, class Map, class Fold, int K, class State>
__device__ void fold_row(const direct_reduce_params<Map, Fold, K, uint32_t>& p, offsets<K> base, uint32_t split,
                         uint32_t lane, State& state) {
  const global_memory<K>& memory = p.to.memory;
  const uint32_t lanes = p.seats.lanes;
  const uint32_t head = detail::head_of_row<N, Map>(p.ragged, memory, base);
  const auto packs = static_cast<uint32_t>(static_cast<uint64_t>(p.to.term_count - head) / N);
  base = memory.step_from(base, head);
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t next = split * U * lanes + lane; next < packs; next += p.to.splits * U * lanes)
    detail::add_along<N, U>(p, base, next, packs, state);

  const int64_t packed = int64_t{packs} * N;
  const auto ends = static_cast<uint32_t>(split == 0 ? p.to.term_count - packed : 0);
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t j = lane; j < ends; j += lanes)
    detail::add_along<1, 1>(p, memory.step_from(base, int64_t{j} - head + (j < head ? 0 : packed)), 0, 1, state);
}

/// One lane's share of `N` neighbouring results.
template <int U, template <class, int> class Fetched, class Map, class Fold, int K, class Index, class States>
__device__ void fold_columns(const direct_reduce_params<Map, Fold, K, Index>& p, const offsets<K>& base, Index split,
                             uint32_t lane, States& states) {
  const Index lanes = p.seats.lanes;
  const auto terms = static_cast<Index>(p.to.term_count);
  Index next = split * U * lanes + lane;
  STRIDEWISE_DETAIL_ROLLED
  for (; next + (U - 1) * lanes < terms; next += p.to.splits * U * lanes)
    detail::add_across<U, Fetched>(p, base, next, states);
  STRIDEWISE_DETAIL_ROLLED
  for (; next < terms; next += lanes) detail::add_across<1, Fetched>(p, base, next, states);
}

/// Straight from global memory, `U` packs of `N` at a time. A pack holds terms of one result
/// (`Results` = 1), or one term of each of `N` results. With `N` = 1 it takes any strides.
/// Told how few blocks to fit, ptxas keeps all `U` loads ahead of their uses instead of saving registers.
template <int N, int Results, int U, class Map, class Fold, int K>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_direct(const __grid_constant__ direct_reduce_params<Map, Fold, K, pack_index<N>> p) {
  using Index = pack_index<N>;
  constexpr bool is_along = Results < N;
  const bool is_clustered = is_along && p.seats.lanes > blockDim.x;  // then the grid has a cluster for each result
  const notice_board<typename Fold::state> board(is_clustered ? max_cluster : 1);
  const seat me(p.seats, (is_clustered ? blockIdx.x % max_cluster * blockDim.x : 0) + threadIdx.x);
  STRIDEWISE_DETAIL_ROLLED
  for (Index block = is_clustered ? blockIdx.x / max_cluster : blockIdx.x; block < p.blocks; block += gridDim.x) {
    Index slower = block;
    const Index faster = p.faster.pop_digit(slower);
    const Index split = p.splits_are_adjacent ? faster : slower;
    const Index index = (p.splits_are_adjacent ? slower : faster) * p.seats.width + me.slot();
    const bool has_result = me.is_taken() && uint64_t{index} * Results < p.to.result_count;
    const offsets<K> base = p.to.results.locate(index);
    await_predecessor(p.to.splits > 1);

    auto states = detail::tabulate<Results>([&](int) { return p.to.fold.identity(); });
    if (has_result) {
      if constexpr (is_along) detail::fold_row<N, U>(p, base, split, me.lane(), states[0]);
      else detail::fold_columns<U, fetched>(p, base, split, me.lane(), states);
    }

    if (is_clustered) states[0] = detail::merge_row(p.to.fold, states[0], board, me.lane(), p.seats.lanes, 0);
    else me.merge(p.to.fold, states);
    if (has_result && me.lane() == 0) detail::deliver(p.to, static_cast<uint32_t>(split), index, states);
  }
}

/// The same across results whose packs are not aligned, for a mapping that stores nothing. The last pack of a row of
/// results moves back so that it is whole, and leaves those that it then shares to the pack before.
template <int N, int U, class Map, class Fold, int K>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_ragged_columns(const __grid_constant__ direct_reduce_params<Map, Fold, K, uint32_t> p) {
  const seat me(p.seats);
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t block = blockIdx.x; block < p.blocks; block += gridDim.x) {
    uint32_t split = block;
    const uint32_t group = p.faster.pop_digit(split);
    uint32_t row = group * p.seats.width + me.slot();
    const uint32_t column = p.columns.packs.pop_digit(row) * N;
    const uint32_t overlap = column + N > p.columns.count ? column + N - p.columns.count : 0;
    const uint64_t first = uint64_t{row} * p.columns.count + (column - overlap);
    const bool has_result = me.is_taken() && first < p.to.result_count;
    const offsets<K> base = p.to.results.locate(first);
    await_predecessor(p.to.splits > 1);

    auto states = detail::tabulate<N>([&](int) { return p.to.fold.identity(); });
    if (has_result) detail::fold_columns<U, fetched_unaligned>(p, base, split, me.lane(), states);
    me.merge(p.to.fold, states);
    if (!has_result || me.lane() > 0) continue;
    STRIDEWISE_DETAIL_UNROLL
    for (uint32_t j = 0; j < N; ++j) {
      if (j < overlap) continue;
      const batch<typename Fold::state, 1> state{states[j]};
      if (p.to.splits > 1) p.to.partials[split * p.to.result_count + first + j] = state[0];
      else detail::emit(p.to.fold, state, p.to.term_count, p.to.memory, p.to.memory.step_from(base, j));
    }
  }
}

/// Merges the states that several blocks left for each result, and writes the results.
template <int U, class Fold, int K>
__global__ void __launch_bounds__(max_threads) merge_partials(const __grid_constant__ merge_params<Fold, K> p) {
  const Fold& fold = p.to.fold;
  const seat me(p.seats);
  const uint64_t index = uint64_t{blockIdx.x} * p.seats.width + me.slot();
  const bool has_result = me.is_taken() && index < p.to.result_count;
  const offsets<K> at = p.to.results.locate(index);
  await_predecessor();
  auto state = detail::merge_states<U>(fold, p.to.partials + index, p.to.result_count, me.lane(), p.seats.lanes,
                                       has_result ? p.to.splits : 0);
  me.merge(fold, state);
  if (has_result && me.lane() == 0) detail::emit(fold, state, p.to.term_count, p.to.memory, at);
}

}  // namespace stridewise::detail
