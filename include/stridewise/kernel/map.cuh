// The elementwise kernels.
#pragma once

#include "bound_call.hpp"
#include "decode.hpp"
#include "dependent_launch.cuh"
#include "gather.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// A scattered output's id would otherwise be asked for only when the results are ready.
template <class Map, class Records, class Offsets, int... O>
__device__ void prefetch_ids(const Map& map, const Records& operands, const Offsets& at, indices<O...>) {
  const auto prefetch = [&](auto output, int k) {
    if constexpr (is_scattered<decltype(output)>) {
      const gather_layout& to = map.targets[k];
      prefetch_to_l1(operands.data(k) + to.of_ids.offset(static_cast<uint64_t>(at[k] + to.origin)));
    }
  };
  (prefetch(element_t<O, typename Map::output_types>{}, O), ...);
}

/// Straight from global memory and back: `U` packs of `N` elements a thread. With `N` = 1 it takes any strides.
template <int N, int U, class Call, class Params, class Records>
__global__ void __launch_bounds__(max_threads)
    map_direct(const __grid_constant__ Call call, const __grid_constant__ Params p,
               const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  using Index = pack_index<N>;
  const auto& bound = call.bound();
  STRIDEWISE_DETAIL_ROLLED
  for (Index turn = blockIdx.x; turn < p.order.turns; turn += gridDim.x) {
    const Index first = p.order.piece(turn) * (U * blockDim.x) + threadIdx.x;
    if (first >= p.packs) continue;
    // Past the end a thread fetches its first pack again, which keeps branches from between the loads.
    batch<Index, U> index;
    for (int u = 0; u < U; ++u) index[u] = first + u * blockDim.x < p.packs ? first + u * blockDim.x : first;
    const auto at = p.places.template locate<Map::end>(operands, index, offsets<Map::end>{});
    await_predecessor();
    if constexpr (Map::scatters) {
      for (const auto& own : at) detail::prefetch_ids(bound.map, operands, own, make_indices<Map::output_count>{});
    }
    auto inputs = detail::fetch<N>(bound.map, operands, at);
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u == 0 || index[u] != first) detail::store(bound.map, operands, at[u], inputs[u].evaluate(bound.map));
    }
  }

  if constexpr (N > 1) {
    if (blockIdx.x == 0 && threadIdx.x < p.tail) {
      const auto at = operands.step_from(offsets<Map::end>{}, int64_t{p.packs} * N + threadIdx.x);
      await_predecessor();
      detail::store(bound.map, operands, at, detail::evaluate_at(bound.map, operands, at));
    }
  }
}

/// Through shared memory, for operands that disagree on the fastest axis or on alignment.
template <int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    map_tiled(const __grid_constant__ Call call, const __grid_constant__ tiled_map_params p,
              const __grid_constant__ Records operands) {
  using Map = map_of<Call>;
  const auto& bound = call.bound();
  await_predecessor();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t turn = blockIdx.x; turn < p.order.turns; turn += gridDim.x) {
    const uint32_t index = p.order.piece(turn);
    if (index >= p.tiles.count) continue;
    const auto where = p.tiles.locate<Map::end>(operands, index);
    const staged_tile<Map, Map::end, Records> staged(operands, where);
    staged.load();
    p.items.for_each<U>(operands, threadIdx.x, blockDim.x, where.last_along, staged.origin(),
                        [&](const auto& at) { detail::map_elements(bound.map, staged, at); });
    __syncthreads();
    staged.store();
  }
}

}  // namespace stridewise::detail
