// The elementwise kernels.
#pragma once

#include "dependent_launch.cuh"
#include "evaluate.hpp"
#include "params.hpp"
#include "staging.cuh"

namespace stridewise::detail {

/// Straight from global memory and back: `U` packs of `N` elements a thread. With `N` = 1 it takes any strides.
template <int N, int U, class Map>
__global__ void __launch_bounds__(max_threads)
    map_direct(const __grid_constant__ direct_map_params<Map, pack_index<N>> p) {
  using Index = pack_index<N>;
  STRIDEWISE_DETAIL_ROLLED
  for (Index turn = blockIdx.x; turn < p.order.turns; turn += gridDim.x) {
    const Index first = p.order.piece(turn) * (U * blockDim.x) + threadIdx.x;
    if (first >= p.packs) continue;
    // Past the end a thread fetches its first pack again, which keeps branches from between the loads.
    batch<Index, U> index;
    for (int u = 0; u < U; ++u) index[u] = first + u * blockDim.x < p.packs ? first + u * blockDim.x : first;
    const auto at = p.places.locate(index, offsets<Map::end>{});
    await_predecessor();
    auto inputs = detail::fetch<N>(p.map, p.memory, at);
    STRIDEWISE_DETAIL_UNROLL
    for (int u = 0; u < U; ++u) {
      if (u == 0 || index[u] != first) detail::store<Map>(p.memory, at[u], inputs[u].evaluate(p.map));
    }
  }

  if constexpr (N > 1) {
    if (blockIdx.x == 0 && threadIdx.x < p.tail) {
      const auto at = p.memory.step_from({}, int64_t{p.packs} * N + threadIdx.x);
      await_predecessor();
      detail::store<Map>(p.memory, at, fetched_inputs<Map, 1>(p.map, p.memory, at).evaluate(p.map));
    }
  }
}

/// Through shared memory, for operands that disagree on the fastest axis or on alignment.
template <int U, class Map>
__global__ void __launch_bounds__(max_threads) map_tiled(const __grid_constant__ tiled_map_params<Map> p) {
  await_predecessor();
  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t turn = blockIdx.x; turn < p.order.turns; turn += gridDim.x) {
    const uint32_t index = p.order.piece(turn);
    if (index >= p.tiles.count) continue;
    const tile<Map::end> where = p.tiles.locate(index);
    const staged_tile<Map, Map::end> staged(p.runs, where);
    staged.load();
    p.items.template for_each<U>(threadIdx.x, blockDim.x, where.last_along, staged.origin(),
                                 [&](const auto& at) { detail::map_elements(p.map, staged, at); });
    __syncthreads();
    staged.store();
  }
}

}  // namespace stridewise::detail
