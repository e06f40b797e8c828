// The reduction kernels that read global memory directly. A mapping gives the terms, and may store outputs of its own
// on the way. Blocks that share a result take turns at its terms. Unless they are a cluster, they leave their states
// for `merge_partials`.
#pragma once

#include "cluster.cuh"
#include "dependent_launch.cuh"
#include "gathered_rows.cuh"
#include "unaligned.hpp"

namespace stridewise::detail {

/// Adds `U` packs of terms that lie across the results: each element to its own state.
template <int Position, class Reducer, class States, class Term, size_t N, size_t U, class Records, class Places>
__device__ void add_to_columns(const Reducer& reducer, States& states,
                               const cstd::array<cstd::array<Term, N>, U>& terms,
                               [[maybe_unused]] const Records& operands, [[maybe_unused]] const Places& at) {
  STRIDEWISE_DETAIL_UNROLL
  for (size_t j = 0; j < N; ++j) {
    if constexpr (Reducer::needs_positions) {  // which need not be evenly spaced from pack to pack
      STRIDEWISE_DETAIL_UNROLL
      for (size_t u = 0; u < U; ++u)
        states[j] = reducer.add(states[j], batch<Term, 1>{terms[u][j]}, {operands.step_from(at[u], j)[Position], 1});
    } else {
      states[j] = reducer.add(states[j], detail::tabulate<U>([&](int u) { return terms[u][j]; }), {});
    }
  }
}

/// A reduction kernel's three arguments.
template <class Bound, class Params, class Records>
struct reduction {
  using Map = typename Bound::map_type;
  using State = typename Bound::reducer_type::state;
  using Offsets = offsets<Records::size>;
  static constexpr int position = position_counter<Map>;

  const Bound& bound;
  const Params& p;
  const Records& operands;

  template <int N>
  __device__ batch<State, N> identities() const {
    return detail::tabulate<N>([&](int) { return bound.reducer.identity(); });
  }

  __device__ State* partials(uint32_t split) const {
    return static_cast<State*>(p.to.partials) + split * p.to.result_count;
  }

  /// Hands over the states of pack `index` of the results.
  template <size_t N>
  __device__ void deliver(uint32_t split, uint64_t index, const cstd::array<State, N>& states) const {
    if (p.to.splits == 1) return detail::emit(bound.reducer, p.to, operands, index, states);
    for (size_t j = 0; j < N; ++j) partials(split)[index * N + j] = states[j];
  }

  /// Gives one pack's terms, and stores the mapping's own outputs.
  template <class Inputs, class At>
  __device__ auto take_terms(Inputs& inputs, const At& at) const {
    const auto terms = inputs.evaluate(bound.map);
    if (detail::writes<Map>(operands)) detail::store(bound.map, operands, at, terms);
    return terms;
  }

  /// Adds the packs `first`, `first + lanes`, ... up to `U` of them, which lie along a reduced axis, to one state.
  template <int N, int U, template <class, int> class Fetched>
  __device__ void add_along(const Offsets& base, uint32_t first, uint32_t end, State& state) const {
    // Past the end a thread fetches its first pack again, which keeps branches from between the loads.
    const auto index = detail::tabulate<U>(
        [&](int u) { return first + u * p.block_layout.lanes < end ? first + u * p.block_layout.lanes : first; });
    const auto at = p.terms.template locate<term_operands<Map>>(operands, index, base);
    auto inputs = detail::fetch<N, Fetched>(bound.map, operands, at);
    // Never taken. With uniform inputs and no branch here, ptxas uses the first pack before it loads the others.
    if (U > 1 && Map::has_uniform_inputs && p.block_layout.lanes == 0) return;
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u > 0 && index[u] == first) break;
      state = bound.reducer.add(state, take_terms(inputs[u], at[u]), {at[u][position], operands.step(position)});
    }
  }

  /// Adds the packs `first`, `first + lanes`, ... `U` of them, which lie across the results: each element to its own
  /// state.
  template <int U, template <class, int> class Fetched, class Index, size_t N>
  __device__ void add_across(const Offsets& base, Index first, cstd::array<State, N>& states) const {
    const auto index = detail::tabulate<U>([&](int u) { return first + u * p.block_layout.lanes; });
    const auto at = p.terms.template locate<term_operands<Map>>(operands, index, base);
    auto inputs = detail::fetch<N, Fetched>(bound.map, operands, at);
    const auto terms = detail::tabulate<U>([&](int u) { return take_terms(inputs[u], at[u]); });
    detail::add_to_columns<position>(bound.reducer, states, terms, operands, at);
  }

  /// One lane's share of a result whose packs lie along a reduced axis.
  template <int N, int U, template <class, int> class Fetched>
  __device__ void add_row(Offsets base, uint32_t split, uint32_t lane, State& state) const {
    const uint32_t lanes = p.block_layout.lanes;
    const uint32_t head = detail::head_of_row<N, Map>(p.ragged, operands, base);
    const auto packs = static_cast<uint32_t>(static_cast<uint64_t>(p.to.term_count - head) / N);
    base = operands.step_from(base, head);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t next = split * U * lanes + lane; next < packs; next += p.to.splits * U * lanes)
      add_along<N, U, Fetched>(base, next, packs, state);

    const int64_t packed = int64_t{packs} * N;
    const auto ends = static_cast<uint32_t>(split == 0 ? p.to.term_count - packed : 0);
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t j = lane; j < ends; j += lanes)
      add_along<1, 1, fetched>(operands.step_from(base, int64_t{j} - head + (j < head ? 0 : packed)), 0, 1, state);
  }

  /// The same as `add_columns`, for a mapping that gathers whole rows. Returns false if its terms lie otherwise.
  /// The threads that share a cache line each prefetch it for another term, so that their ids are not awaited in turn.
  template <int U, size_t N>
  __device__ bool add_gathered_rows(const Offsets& base, uint32_t split, uint32_t lane,
                                    cstd::array<State, N>& states) const {
    const gathered_rows<N, Map, Records> rows(bound.map, operands, base);
    if (p.terms.rank > 1 || !rows.fit()) return false;
    const uint32_t lanes = p.block_layout.lanes;
    const auto terms = static_cast<uint32_t>(p.to.term_count);
    const auto add = [&](auto count, uint32_t first) {
      const auto at = detail::tabulate<decltype(count)::value>([&](int u) { return rows.locate(first + u * lanes); });
      detail::add_to_columns<position>(bound.reducer, states, rows.terms(at), operands, at);
    };
    const uint32_t own = threadIdx.x % rows.line_threads;
    const uint32_t ahead = (own / U * p.to.splits * U + own % U) * lanes;
    uint32_t next = split * U * lanes + lane;
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t taken = 0; next + (U - 1) * lanes < terms; next += p.to.splits * U * lanes, taken += U) {
      if (taken % rows.line_threads == 0 && ahead < terms - next) rows.prefetch(next + ahead);
      add(cstd::integral_constant<int, U>{}, next);
    }
    STRIDEWISE_DETAIL_ROLLED
    for (; next < terms; next += lanes) add(cstd::integral_constant<int, 1>{}, next);
    return true;
  }

  /// One lane's share of several neighbouring results.
  template <int U, template <class, int> class Fetched, class Index, class States>
  __device__ void add_columns(const Offsets& base, Index split, uint32_t lane, States& states) const {
    if constexpr (Map::gathers && Map::output_count == 0 && length_of<States> > 1) {
      if (add_gathered_rows<U>(base, split, lane, states)) return;
    }
    const Index lanes = p.block_layout.lanes;
    const auto terms = static_cast<Index>(p.to.term_count);
    Index next = split * U * lanes + lane;
    STRIDEWISE_DETAIL_ROLLED
    for (; next + (U - 1) * lanes < terms; next += p.to.splits * U * lanes) add_across<U, Fetched>(base, next, states);
    STRIDEWISE_DETAIL_ROLLED
    for (; next < terms; next += lanes) add_across<1, Fetched>(base, next, states);
  }
};

/// Straight from global memory, `U` packs of `N` at a time. A pack holds terms of one result
/// (`Results` = 1), or one term of each of `N` results. With `N` = 1 it takes any strides.
/// Told how few blocks to fit, ptxas keeps all `U` loads ahead of their uses instead of saving registers.
template <int N, int Results, int U, class Call, class Params, class Records,
          template <class, int> class Fetched = fetched>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_direct(const __grid_constant__ Call call, const __grid_constant__ Params p,
                  const __grid_constant__ Records operands) {
  using Index = pack_index<N>;
  const auto& bound = call.bound();
  const reduction<bound_t<Call>, Params, Records> work{bound, p, operands};
  constexpr bool is_along = Results < N;
  const bool is_clustered =
      is_along && p.block_layout.lanes > blockDim.x;  // then the grid has a cluster for each result
  const cluster_exchange<state_in<Call>> exchange(is_clustered ? portable_cluster : 1);
  const thread_coord me(p.block_layout, (is_clustered ? blockIdx.x % portable_cluster * blockDim.x : 0) + threadIdx.x);
  STRIDEWISE_DETAIL_ROLLED
  for (Index block = is_clustered ? blockIdx.x / portable_cluster : blockIdx.x; block < p.blocks; block += gridDim.x) {
    Index slower = block;
    const Index faster = p.faster.pop_digit(slower);
    const Index split = p.splits_are_adjacent ? faster : slower;
    const Index index = (p.splits_are_adjacent ? slower : faster) * p.block_layout.width + me.result();
    const bool has_result = me.is_taken() && uint64_t{index} * Results < p.to.result_count;
    const auto base = p.to.results.locate(operands, index);
    await_predecessor(p.to.splits > 1);

    auto states = work.template identities<Results>();
    if (has_result) {
      if constexpr (is_along) work.template add_row<N, U, Fetched>(base, split, me.lane(), states[0]);
      else work.template add_columns<U, fetched>(base, split, me.lane(), states);
    }

    if (is_clustered)
      states[0] = detail::merge_row(bound.reducer, states[0], exchange, me.lane(), p.block_layout.lanes, 0);
    else me.merge(bound.reducer, states);
    if (has_result && me.lane() == 0) work.deliver(static_cast<uint32_t>(split), index, states);
  }
}

/// The same across results whose packs are not aligned, for a mapping that stores nothing. The last pack of a row of
/// results moves back so that it is whole, and leaves those that it then shares to the pack before.
template <int N, int U, class Call, class Params, class Records>
__global__ void __launch_bounds__(max_threads, 3)
    reduce_ragged_columns(const __grid_constant__ Call call, const __grid_constant__ Params p,
                          const __grid_constant__ Records operands) {
  const auto& bound = call.bound();
  const reduction<bound_t<Call>, Params, Records> work{bound, p, operands};
  const thread_coord me(p.block_layout);
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t block = blockIdx.x; block < p.blocks; block += gridDim.x) {
    uint32_t split = block;
    const uint32_t group = p.faster.pop_digit(split);
    uint32_t row = group * p.block_layout.width + me.result();
    const uint32_t column = p.columns.packs.pop_digit(row) * N;
    const uint32_t overlap = column + N > p.columns.count ? column + N - p.columns.count : 0;
    const uint64_t first = uint64_t{row} * p.columns.count + (column - overlap);
    const bool has_result = me.is_taken() && first < p.to.result_count;
    const auto base = p.to.results.locate(operands, first);
    await_predecessor(p.to.splits > 1);

    auto states = work.template identities<N>();
    if (has_result) work.template add_columns<U, fetched_unaligned>(base, split, me.lane(), states);
    me.merge(bound.reducer, states);
    if (!has_result || me.lane() > 0) continue;
    STRIDEWISE_DETAIL_UNROLL
    for (uint32_t j = 0; j < N; ++j) {
      if (j < overlap) continue;
      const batch<state_in<Call>, 1> state{states[j]};
      if (p.to.splits > 1) work.partials(split)[first + j] = state[0];
      else detail::emit(bound.reducer, state, p.to.term_count, operands, operands.step_from(base, j));
    }
  }
}

/// The state of several groups, in which only one has what `merge(its reducer)` gives.
template <class Reducer, class Merge>
__device__ typename Reducer::state state_of_group(const Reducer& reducer, [[maybe_unused]] int group,
                                                  const Merge& merge) {
  if constexpr (!is_instance<Reducer, bound_pair>) return merge(reducer);
  else if (group == 0) return {merge(reducer.first), reducer.second.identity()};
  else return {reducer.first.identity(), detail::state_of_group(reducer.second, group - 1, merge)};
}

/// Merges the states that several blocks left for each result, and writes the results.
template <int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    merge_partials(const __grid_constant__ Call call, const __grid_constant__ merge_params p,
                   const __grid_constant__ Records operands) {
  const auto& bound = call.bound();
  const auto& reducer = [&]() -> const auto& {
    if constexpr (bound_t<Call>::has_rows) return bound.columns;
    else return bound.reducer;
  }();
  const thread_coord me(p.block_layout);
  const uint64_t index = uint64_t{blockIdx.x} * p.block_layout.width + me.result();
  const bool has_result = me.is_taken() && index < p.to.result_count;
  const auto at = p.to.results.locate(operands, index);
  const auto locate = [&](const batch<uint32_t, U>& numbers) {
    constexpr int counter = result_counter<map_of<Call>>;
    const auto places = p.states.locate<counter + 1>(operands, numbers, at);
    return detail::tabulate<U>([&](int u) { return places[u][counter]; });
  };
  const auto merge = [&](const auto& own) {
    const uint32_t count = has_result ? p.to.splits : 0;
    return detail::merge_states<U>(own, p.to.partials, locate, me.lane(), p.block_layout.lanes, count)[0];
  };
  await_predecessor();
  batch<decltype(reducer.identity()), 1> state{[&] {
    if constexpr (is_instance<typename bound_t<Call>::columns_type, bound_pair>) {
      if (p.group >= 0) return detail::state_of_group(reducer, p.group, merge);
    }
    return merge(reducer);
  }()};
  me.merge(reducer, state);
  if (has_result && me.lane() == 0) detail::emit(reducer, state, p.to.term_count, operands, at);
}

}  // namespace stridewise::detail
