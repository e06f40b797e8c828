// The reduction kernels that go through tiles in shared memory.
#pragma once

#include "find_facts.hpp"
#include "reduce.cuh"
#include "row_mapping.hpp"

namespace stridewise::detail {

/// Evaluates the mapping at several places in a tile, and stores its outputs there.
template <class Map, class Records, class Tile, class Offsets, size_t U>
__device__ auto terms_at(const Map& map, const Records& operands, const Tile& staged,
                         const cstd::array<Offsets, U>& at) {
  auto inputs = detail::fetch<1>(map, staged, at);
  return detail::tabulate<U>([&](int u) {
    const auto terms = inputs[u].evaluate(map);
    if (detail::writes<Map>(operands)) detail::store(map, staged, at[u], terms);
    return terms[0];
  });
}

/// The mapping of one result's terms. In a stage's pass that is a row, whose uniform inputs are read once.
template <class Call, class Map, class Tile, class Offsets>
__device__ auto map_of_result(const Map& map, [[maybe_unused]] const Tile& staged, [[maybe_unused]] const Offsets& at) {
  const auto inputs = [&] {
    if constexpr (facts_of<Call>.saved_row.bytes > 0) return detail::inputs_of_row(map, staged, at);
    else return map.inputs;
  }();
  return mapping<const decltype(Map::f)&, typename Map::output_types, cstd::decay_t<decltype(inputs)>>{map.f, inputs};
}

/// Through shared memory, for odd lengths, misaligned starts and operands that disagree. A tile has
/// threads for each of its results, and a thread keeps its state from tile to tile.
/// Not told how few blocks to fit, ptxas would spill, and each reload would wait behind the copies.
template <int U, int Blocks, class Call, class Records>
__global__ void __launch_bounds__(max_wide_threads, Blocks)
    reduce_tiled(const __grid_constant__ Call call, const __grid_constant__ tiled_reduce_params p,
                 const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  constexpr int K = term_operands<Map>;
  constexpr int position = position_counter<Map>;
  const auto& bound = call.bound();
  const reduction<bound_t<Call>, tiled_reduce_params, Records> work{bound, p, operands};
  const thread_coord me(p.block_layout);
  await_predecessor(p.to.splits > 1);

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t block = blockIdx.x; block < p.result_tiles.count * p.to.splits; block += gridDim.x) {
    const uint32_t split = block / p.result_tiles.count;
    const auto results = p.result_tiles.locate<K>(operands, block - split * p.result_tiles.count);
    offsets<K, int32_t> mine{};
    const bool has_result = me.is_taken() && p.results.locate(operands, me.result(), results.last_along, mine) > 0;
    auto state = work.template identities<1>();

    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = split; index < p.term_tiles.count; index += p.to.splits) {
      const auto where = p.term_tiles.locate(operands, index, results);
      const staged_tile<Map, K, Records> staged(operands, where);
      staged.load();
      const auto first = plus(staged.origin(), mine);
      const auto map = detail::map_of_result<Call>(bound.map, staged, first);
      const auto add_terms = [&](const auto& at) {
        state[0] = bound.reducer.add(state[0], detail::terms_at(map, operands, staged, at),
                                     {staged.count(position, at[0][position]), p.terms.step_of(operands, position)});
      };
      if (has_result)
        p.terms.for_each<U>(operands, me.lane(), p.block_layout.lanes, where.last_along, first, add_terms);
      __syncthreads();
      if (detail::writes<Map>(operands)) staged.store();
    }

    me.merge(bound.reducer, state);
    if (has_result && me.lane() == 0)
      work.deliver(split, results.origin[result_counter<Map>] + mine[result_counter<Map>], state);
  }
}

/// For results of so few terms that a tile holds them all. A thread steps along the results, `U` at a time.
template <int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    reduce_tiled_short(const __grid_constant__ Call call, const __grid_constant__ tiled_reduce_params p,
                       const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  constexpr int K = term_operands<Map>;
  constexpr int position = position_counter<Map>;
  const auto& bound = call.bound();
  const reduction<bound_t<Call>, tiled_reduce_params, Records> work{bound, p, operands};
  await_predecessor();

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t index = blockIdx.x; index < p.result_tiles.count; index += gridDim.x) {
    const auto where = p.result_tiles.locate<K>(operands, index);
    const staged_tile<Map, K, Records> staged(operands, where);
    const auto reduce_at = [&](const auto& firsts) {
      constexpr int count = length_of<cstd::decay_t<decltype(firsts)>>;
      auto states = work.template identities<count>();
      p.terms.for_each<1>(operands, 0, 1, 0, offsets<K, int32_t>{}, [&](const auto& term) {
        const auto at = detail::tabulate<count>([&](int u) { return plus(firsts[u], term[0]); });
        const auto terms = detail::terms_at(bound.map, operands, staged, at);
        STRIDEWISE_DETAIL_UNROLL
        for (int u = 0; u < count; ++u) {
          states[u] = bound.reducer.add(states[u], batch<results_t<Map>, 1>{terms[u]},
                                        {staged.count(position, at[u][position]), 1});
        }
      });
      const auto number = [&](int u) {
        return static_cast<uint64_t>(staged.count(result_counter<Map>, firsts[u][result_counter<Map>]));
      };
      const auto outputs =
          p.to.results.locate<Records::size>(operands, detail::tabulate<count>(number), offsets<Records::size>{});
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < count; ++u)
        detail::emit(bound.reducer, batch<state_in<Call>, 1>{states[u]}, p.to.term_count, operands, outputs[u]);
    };

    staged.load();
    p.results.for_each<U>(operands, threadIdx.x, blockDim.x, where.last_along, staged.origin(), reduce_at);
    __syncthreads();
    if (detail::writes<Map>(operands)) staged.store();
  }
}

}  // namespace stridewise::detail
