// The reduction kernels that go through tiles in shared memory.
#pragma once

#include "reduce.cuh"

namespace stridewise::detail {

/// Evaluates the mapping at several places in a tile, and stores its outputs there.
template <class Params, class Tile, class Offsets, size_t U>
__device__ auto terms_at(const Params& p, const Tile& staged, const cstd::array<Offsets, U>& at) {
  auto inputs = detail::fetch<1>(p.map, staged, at);
  return detail::tabulate<U>(
      [&](int u) { return detail::take_terms(p.map, p.to.memory, staged, inputs[u], at[u])[0]; });
}

/// Through shared memory, for odd lengths, misaligned starts and operands that disagree. A tile has
/// a seat for each of its results, and a thread keeps its state from tile to tile.
/// Not told how few blocks to fit, ptxas would spill, and each reload would wait behind the copies.
template <int U, class Map, class Fold, int K>
__global__ void __launch_bounds__(max_wide_threads, sizeof(typename Fold::state) <= chunk_bytes ? 2 : 1)
    reduce_tiled(const __grid_constant__ tiled_reduce_params<Map, Fold, K> p) {
  constexpr int position = position_counter<Map>;
  const Fold& fold = p.to.fold;
  const seat me(p.seats);
  await_predecessor(p.to.splits > 1);

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t block = blockIdx.x; block < p.result_tiles.count * p.to.splits; block += gridDim.x) {
    const uint32_t split = block / p.result_tiles.count;
    const auto results = p.result_tiles.locate(block - split * p.result_tiles.count);
    offsets<term_operands<Map>, int32_t> mine{};
    const bool has_result = me.is_taken() && p.results.locate(me.slot(), results.last_along, mine) > 0;
    batch<typename Fold::state, 1> state{fold.identity()};

    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t index = split; index < p.term_tiles.count; index += p.to.splits) {
      const auto where = p.term_tiles.locate(index, results);
      const staged_tile<Map, term_operands<Map>> staged(p.runs, where);
      staged.load();
      const auto add_terms = [&](const auto& at) {
        state[0] = fold.add(state[0], detail::terms_at(p, staged, at),
                            {staged.count(position, at[0][position]), p.terms.after_steps[1][position]});
      };
      if (has_result)
        p.terms.template for_each<U>(me.lane(), p.seats.lanes, where.last_along, plus(staged.origin(), mine),
                                     add_terms);
      __syncthreads();
      if (detail::writes<Map>(p.to.memory)) staged.store();
    }

    me.merge(fold, state);
    if (has_result && me.lane() == 0)
      detail::deliver(p.to, split, results.origin[result_counter<Map>] + mine[result_counter<Map>], state);
  }
}

/// For results of so few terms that a tile holds them all. A thread sweeps along the results, `U` at a time.
template <int U, class Map, class Fold, int K>
__global__ void __launch_bounds__(max_threads)
    reduce_tiled_short(const __grid_constant__ tiled_reduce_params<Map, Fold, K> p) {
  constexpr int position = position_counter<Map>;
  const Fold& fold = p.to.fold;
  await_predecessor();

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t index = blockIdx.x; index < p.result_tiles.count; index += gridDim.x) {
    const auto where = p.result_tiles.locate(index);
    const staged_tile<Map, term_operands<Map>> staged(p.runs, where);
    const auto reduce_at = [&](const auto& firsts) {
      constexpr int count = length_of<cstd::decay_t<decltype(firsts)>>;
      auto states = detail::tabulate<count>([&](int) { return fold.identity(); });
      p.terms.template for_each<1>(0, 1, 0, {}, [&](const auto& term) {
        const auto at = detail::tabulate<count>([&](int u) { return plus(firsts[u], term[0]); });
        const auto terms = terms_at(p, staged, at);
        STRIDEWISE_DETAIL_UNROLL
        for (int u = 0; u < count; ++u) {
          states[u] =
              fold.add(states[u], batch<results_t<Map>, 1>{terms[u]}, {staged.count(position, at[u][position]), 1});
        }
      });
      const auto number = [&](int u) {
        return static_cast<uint64_t>(staged.count(result_counter<Map>, firsts[u][result_counter<Map>]));
      };
      const auto outputs = p.to.results.locate(detail::tabulate<count>(number), offsets<K>{});
      STRIDEWISE_DETAIL_UNROLL
      for (int u = 0; u < count; ++u)
        detail::emit(fold, batch<typename Fold::state, 1>{states[u]}, p.to.term_count, p.to.memory, outputs[u]);
    };

    staged.load();
    p.results.template for_each<U>(threadIdx.x, blockDim.x, where.last_along, staged.origin(), reduce_at);
    __syncthreads();
    if (detail::writes<Map>(p.to.memory)) staged.store();
  }
}

}  // namespace stridewise::detail
