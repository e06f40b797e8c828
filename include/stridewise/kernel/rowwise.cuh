// The fused row kernels in which threads share a row. Each holds its packs of it. For each stage it reduces them
// and learns the row's results, and then it maps them.
#pragma once

#include <cuda/std/optional>

#include "cluster.cuh"
#include "dependent_launch.cuh"
#include "find_facts.hpp"
#include "quantize_packs.cuh"
#include "row_share.cuh"

namespace stridewise::detail {

/// Lane 0 comes to the row's first element before it can have replaced it.
template <class RowOutputs, class Map, class Records, class Offsets>
__device__ void store_per_row(const Map& map, const Records& memory, const Offsets& start) {
  detail::store(RowOutputs{}, memory, start, detail::evaluate_at(map, memory, start));
}

/// A thread's place. The grid takes the rows in order, whether a row has part of a warp or several blocks.
struct row_coord {
  uint32_t row_lane;
  uint32_t first_warp;  // of the row, in its block
  uint32_t segment;     // among those of all the rows; past the last if the thread has none
  uint32_t lane;        // in that

  __device__ explicit row_coord(const row_params& p) {
    uint32_t cluster = blockIdx.x;
    const uint32_t thread = p.cluster.pop_digit(cluster) * blockDim.x + threadIdx.x;
    const uint32_t own_row = thread >> p.row_lanes_log2;
    const uint32_t row = cluster * (((blockDim.x - 1) >> p.row_lanes_log2) + 1) + own_row;
    row_lane = thread - (own_row << p.row_lanes_log2);
    first_warp = (own_row << p.row_lanes_log2) / warp_threads;
    const uint32_t own_segment = row_lane >> p.lanes_log2;
    segment = own_segment < p.segments ? row * p.segments + own_segment : p.row_count;
    lane = row_lane & (p.lanes - 1);
  }
};

/// Reduced outputs must be the same along a segment. Each of its warps leaves a state for them in scratch.
template <int N, class Call, class Records>
__global__ void __launch_bounds__(max_row_threads)
    rowwise_on_chip(const __grid_constant__ Call call, const __grid_constant__ row_params p,
                    const __grid_constant__ Records operands) {
  using Operands = map_of<Call>;
  using RowOutputs = typename bound_t<Call>::row_outputs;
  constexpr int position = position_counter<Operands>;
  const auto& bound = call.bound();
  constexpr bool has_reduced_outputs = !cstd::is_same_v<typename bound_t<Call>::columns_type, no_reducer>;
  const cluster_exchange<state_in<Call>, bound_t<Call>::reducer_type::count> exchange(p.cluster.value);
  const row_coord me(p);
  const row_share<N, Operands, Records> share(p, operands, me.segment, me.lane);
  const bool is_row_start = me.row_lane == 0 && me.segment < p.row_count;

  await_predecessor(has_reduced_outputs);
  share.stage_inputs();
  const auto reduce = [&](auto stage, const auto& reducer, const auto& terms) {
    constexpr bool is_first = decltype(stage)::value == 0;
    auto state = reducer.identity();
    const auto add_element = [&](const auto& at) {
      state = reducer.add(state, detail::evaluate_at(terms, operands, at), {at[position], 1});
    };
    if constexpr (is_first && has_one_term<decltype(Operands::f)>) {
      if (is_row_start) add_element(share.start());
      cp_async_wait_all();
    } else {
      share.for_each_end(add_element);
      if constexpr (is_first) cp_async_wait_all();
      share.for_each_pack([&](const auto& packs, const auto& at) {
        state = reducer.add(state, detail::evaluate_at<N>(terms, packs, at), {at[position], operands.step(position)});
      });
    }
    return detail::merge_row(reducer, state, exchange, me.row_lane, p.row_lanes, me.first_warp, decltype(stage)::value);
  };

  auto map = detail::run_stages(bound, detail::inputs_of_row(bound.map, operands, share.start()), p.row_length, reduce);
  using Map = decltype(map);
  if (RowOutputs::output_count > 0 && is_row_start) detail::store_per_row<RowOutputs>(map, operands, share.start());
  const auto map_share = [&](const auto& take) {
    const auto map_at = [&](auto width, const auto& memory, const auto& at) {
      const auto results = detail::evaluate_at<decltype(width)::value>(map, memory, at);
      detail::store(map, memory, at, results);
      take(results);
    };
    share.for_each_pack(
        [&](const auto& packs, const auto& at) { map_at(cstd::integral_constant<int, N>{}, packs, at); });
    share.for_each_end([&](const auto& at) { map_at(cstd::integral_constant<int, 1>{}, operands, at); });
    share.scatter_outputs();
  };
  if constexpr (has_reduced_outputs) {
    auto state = bound.columns.identity();
    map_share([&](const auto& results) { state = bound.columns.add(state, results, {}); });
    detail::merge_in_warp(bound.columns, state, p.lanes < warp_threads ? p.lanes : warp_threads);
    if (me.lane % warp_threads == 0 && me.segment < p.row_count)
      static_cast<decltype(state)*>(p.partials)[me.lane / warp_threads * p.row_count + me.segment] = state;
  } else if constexpr (facts_of<Call>.quantizes) {
    share.for_each_turn([&](const auto& packs, const auto& at, bool has_pack) {
      packs_to_quantize<bound_t<Call>, N> values;
      if (has_pack) {
        const auto results = detail::evaluate_at<N>(map, packs, at);
        detail::store(map, packs, at, results);
        values.take(bound, results);
      }
      values.template store<false>(bound, operands, at, has_pack);
    });
    share.scatter_outputs();
    detail::store_paddings(bound);
  } else if constexpr (Map::output_count > 0) {
    map_share([](const auto&) {});
  }
}

/// For calls that also reduce over the rows, such as the backward of a norm with a weight. A thread takes
/// the same `Packs` of row after row, and keeps a state for each of their elements in registers. Each block
/// or cluster leaves a row of states in scratch, so blocks are few and large, and fetch one row while they work on
/// another.
template <int N, int Packs, class Call, class Records>
__global__ void __launch_bounds__(max_row_threads, 1)
    rowwise_with_columns(const __grid_constant__ Call call, const __grid_constant__ row_params p,
                         const __grid_constant__ Records operands) {
  using Operands = map_of<Call>;
  using RowOutputs = typename bound_t<Call>::row_outputs;
  using Column = typename bound_t<Call>::columns_type::state;
  using Share = row_share<N, Operands, Records, false>;
  constexpr int position = position_counter<Operands>;
  const auto& bound = call.bound();
  const cluster_exchange<state_in<Call>, bound_t<Call>::reducer_type::count, true> exchange(1);
  const uint32_t lane = threadIdx.x & (p.lanes - 1);
  const uint32_t own_row = threadIdx.x >> p.lanes_log2;
  const uint32_t block_rows = blockDim.x >> p.lanes_log2;
  await_predecessor(true);
  auto columns =
      detail::tabulate<Packs>([&](int) { return detail::tabulate<N>([&](int) { return bound.columns.identity(); }); });

  // A set's rows go from last to first, since L2 still has the end of what the kernel before went through.
  uint32_t set = blockIdx.x;
  const uint32_t block = p.set_blocks.pop_digit(set);
  const uint32_t stride = p.set_blocks.value * block_rows;
  const auto share_of = [&](uint32_t row, uint32_t buffer) {
    const uint32_t among_all = row < p.set_rows ? (set + 1) * p.set_rows - 1 - row : p.row_count;
    return Share(p, operands, among_all, lane, buffer * p.buffer_bytes);
  };
  const auto start_fetching = [&](uint32_t row, uint32_t buffer) {
    const Share share = share_of(row, buffer);
    share.template stage_inputs<Packs>();
    cp_async_commit();
    share.template prefetch_inputs<Packs>();
    return detail::inputs_of_row(bound.map, operands, share.start());
  };
  using Inputs = decltype(start_fetching(0, 0));
  const auto take_row = [&](uint32_t row, uint32_t buffer, const Inputs& inputs) {
    cp_async_wait<1>();
    const Share share = share_of(row, buffer);
    const auto reduce = [&](auto stage, const auto& reducer, const auto& terms) {
      auto state = reducer.identity();
      share.template for_each_numbered_pack<Packs>([&](int, const auto& packs, const auto& at) {
        state = reducer.add(state, detail::evaluate_at<N>(terms, packs, at), {at[position], operands.step(position)});
      });
      // Each buffer has its own half of the exchange, so that one barrier a stage is enough.
      const uint32_t first_warp = (buffer * blockDim.x + (threadIdx.x & -p.lanes)) / warp_threads;
      return detail::merge_row(reducer, state, exchange, lane, p.lanes, first_warp, decltype(stage)::value);
    };
    auto map = detail::run_stages(bound, inputs, p.length, reduce);
    using Map = decltype(map);
    if (RowOutputs::output_count > 0 && lane == 0 && row < p.set_rows)
      detail::store_per_row<RowOutputs>(map, operands, share.start());
    share.template for_each_numbered_pack<Packs>([&](int u, const auto& packs, const auto& at) {
      const auto results = detail::evaluate_at<N>(map, packs, at);
      detail::store(map, packs, at, results);
      STRIDEWISE_DETAIL_UNROLL
      for (int j = 0; j < N; ++j)
        columns[u][j] = bound.columns.add(columns[u][j], batch<results_t<Map>, 1>{results[j]}, {});
    });
    share.scatter_outputs();
  };

  // The first turn only fetches. A load ahead of the loop would share its scoreboard with the one within, and each
  // row's first use of its own inputs would then wait for those of the next.
  cstd::optional<Inputs> waiting;
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t next = block * block_rows, buffer = 0; next < p.set_rows + stride; next += stride, buffer ^= 1) {
    const Inputs inputs = start_fetching(next + own_row, buffer);
    if (waiting) take_row(next - stride + own_row, buffer ^ 1, *waiting);
    waiting.emplace(inputs);
  }

  __syncthreads();  // the merges take the place of the slots
  const thread_coord me(p.block_layout);
  uint32_t split = block;
  const uint32_t block_rank = p.cluster.pop_digit(split);  // a cluster's blocks merge into one row of scratch, in order
  auto* const partials = static_cast<Column*>(p.partials) + uint64_t{split * p.sets + set} * p.length;
  sync_cluster(block_rank);
  STRIDEWISE_DETAIL_UNROLL
  for (int u = 0; u < Packs; ++u) {
    if (u * p.lanes * N >= p.length) break;
    me.merge(bound.columns, columns[u]);
    const uint32_t column = (lane + u * p.lanes) * N;
    if (own_row > 0 || column >= p.length) continue;
    char* const place = reinterpret_cast<char*>(partials + column);
    pack<Column, N> states;  // one at a time, they would each write a part of a sector
    if (block_rank > 0) {
      states.load(place);
      for (int j = 0; j < N; ++j) columns[u][j] = bound.columns.merge(states[j], columns[u][j]);
    }
    for (int j = 0; j < N; ++j) states.set(j, columns[u][j]);
    states.store(place);
  }
  sync_cluster(p.cluster.value - 1 - block_rank);
}

}  // namespace stridewise::detail
