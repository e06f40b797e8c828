// The fused row kernel for short rows in any layout. A tile holds many, and a thread takes one at a time.
#pragma once

#include "dependent_launch.cuh"
#include "emit.hpp"
#include "row_mapping.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// A tile from which packs are taken. Along the fastest axis its operands step as they do in global memory.
template <class Operands, class Records>
struct tile_of_packs : staged_tile<Operands, term_operands<Operands>, Records> {
  const Records& global;

  __device__ int64_t step(int k) const { return global.step(k); }
};

/// A row is taken in packs of `N` where the plan has them, else `U` elements at once.
template <int N, int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    rowwise_tiled(const __grid_constant__ Call call, const __grid_constant__ tiled_reduce_params p,
                  const __grid_constant__ Records operands) {
  using Operands = map_of<Call>;
  using RowOutputs = typename bound_t<Call>::row_outputs;
  constexpr int position = position_counter<Operands>;
  const auto& bound = call.bound();
  await_predecessor();

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t index = blockIdx.x; index < p.result_tiles.count; index += gridDim.x) {
    const auto where = p.result_tiles.locate<term_operands<Operands>>(operands, index);
    const tile_of_packs<Operands, Records> staged{{operands, where}, operands};
    const auto of_elements = [&](const auto& map, const auto& at) {
      auto inputs = detail::fetch<1>(map, staged, at);
      return detail::tabulate<length_of<decltype(inputs)>>([&](int u) { return inputs[u].evaluate(map)[0]; });
    };
    const auto of_pack = [&](const auto& map, const auto& at) {
      return fetched_inputs<cstd::decay_t<decltype(map)>, N>(map, staged, at[0]).evaluate(map);
    };
    const auto walk = [&](auto at, auto take_pack, auto take_elements) {
      if (N > 1 && p.has_packs) p.terms.for_each_batch<N>(operands, at, take_pack);
      else p.terms.for_each_alone<U>(operands, at, take_elements);
    };

    const auto take_row = [&](const auto& first) {
      const auto reduce = [&](auto stage, const auto& reducer, const auto& terms) {
        auto state = reducer.identity();
        const auto add = [&](const auto& some, const auto& at) {
          state =
              reducer.add(state, some, {staged.count(position, at[0][position]), p.terms.step_of(operands, position)});
        };
        const auto add_pack = [&](const auto& at) { add(of_pack(terms, at), at); };
        const auto add_elements = [&](const auto& at) { add(of_elements(terms, at), at); };
        if constexpr (decltype(stage)::value == 0 && has_one_term<decltype(Operands::f)>) add_elements(first);
        else walk(first[0], add_pack, add_elements);
        return state;
      };

      auto map = detail::run_stages(bound, detail::inputs_of_row(bound.map, staged, first[0]), p.to.term_count, reduce);
      if constexpr (RowOutputs::output_count > 0) {
        const int64_t row = staged.count(result_counter<Operands>, first[0][result_counter<Operands>]);
        detail::store<RowOutputs>(operands, p.to.results.locate(operands, static_cast<uint64_t>(row)),
                                  of_elements(map, first));
        asm volatile("" ::: "memory");  // that load has another type than the pack that may replace its element
      }
      if constexpr (Operands::output_count > 0) {
        const auto map_pack = [&](const auto& at) { detail::store<Operands>(staged, at[0], of_pack(map, at)); };
        walk(first[0], map_pack, [&](const auto& at) { detail::map_elements(map, staged, at); });
      }
    };

    staged.load();
    p.results.for_each<1>(operands, threadIdx.x, blockDim.x, where.last_along, staged.origin(), take_row);
    __syncthreads();
    staged.store();
  }
}

}  // namespace stridewise::detail
