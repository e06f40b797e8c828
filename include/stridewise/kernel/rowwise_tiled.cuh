// The fused row kernel for rows that a tile holds whole, in any layout.
#pragma once

#include "cluster.cuh"
#include "dependent_launch.cuh"
#include "row_mapping.hpp"

namespace stridewise::detail {

/// A tile from which packs are taken. Along the fastest axis its operands step as they do in global memory.
template <class Operands, class Records>
struct tile_of_packs : staged_tile<Operands, Records::size, Records> {
  const Records& global;

  __device__ int64_t step(int k) const { return global.step(k); }
};

/// The rows of a tile, each of which has one thread or several. A row is taken in packs of `N` where the plan has them,
/// else `U` elements at once.
template <int N, int U, class Bound, class Records>
struct tile_rows {
  using Operands = typename Bound::map_type;
  using RowOutputs = typename Bound::row_outputs;
  using Place = offsets<Records::size, int32_t>;
  static constexpr int position = position_counter<Operands>;

  const Bound& bound;
  const tiled_reduce_params& p;
  const tile_of_packs<Operands, Records>& staged;
  const thread_coord me{p.block_layout};

  /// Runs the stages, and gives `finish` each row's place and the mapping of its outputs. The whole block calls it.
  template <class Finish>
  __device__ void reduce_each(const Finish& finish) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t first = 0; first < p.results.count; first += p.block_layout.width) {
      Place row = staged.origin();
      const uint32_t left = p.results.locate(staged.global, first + me.result(), staged.last_along(), row);
      // Threads go on to further rows only if each has its own, so the lanes of a warp always merge together.
      auto rows = static_cast<int32_t>(first + me.result() < p.results.count ? left : 0);
      STRIDEWISE_DETAIL_ROLLED
      do {
        reduce_one(p.results.take<1>(staged.global, row), rows > 0, finish);
      } while ((rows -= static_cast<int32_t>(p.results.step)) > 0);
    }
  }

  template <class Map>
  __device__ void store(const Map& map, const Place& row) const {
    const auto map_pack = [&](const auto& at) { detail::store(map, staged, at[0], of_pack(map, at)); };
    walk(row, map_pack, [&](const auto& at) { detail::map_elements(map, staged, at); });
  }

 private:
  template <class Finish>
  __device__ void reduce_one(const batch<Place, 1>& first, bool has_row, const Finish& finish) const {
    const auto reduce = [&](auto stage, const auto& reducer, const auto& terms) {
      auto state = reducer.identity();
      const auto add = [&](const auto& some, const auto& at) {
        state = reducer.add(state, some,
                            {staged.count(position, at[0][position]), p.terms.step_of(staged.global, position)});
      };
      const auto add_elements = [&](const auto& at) { add(of_elements(terms, at), at); };
      if constexpr (decltype(stage)::value == 0 && has_one_term<decltype(Operands::f)>) {
        if (has_row && me.lane() == 0) add_elements(first);
      } else if (has_row) {
        walk(first[0], [&](const auto& at) { add(of_pack(terms, at), at); }, add_elements);
      }
      const uint32_t lanes = p.block_layout.lanes;
      if (lanes == 1) return state;
      const cluster_exchange<typename Bound::reducer_type::state, Bound::reducer_type::count> exchange(1);
      return detail::merge_row(reducer, state, exchange, me.lane(), lanes, (threadIdx.x & -lanes) / warp_threads,
                               decltype(stage)::value);
    };

    auto map = detail::run_stages(bound, detail::inputs_of_row(bound.map, staged, first[0]), p.to.term_count, reduce);
    if (!has_row) return;
    if constexpr (RowOutputs::output_count > 0) {
      if (me.lane() == 0)
        detail::store(RowOutputs{}, staged.global, staged.in_global(first[0]), of_elements(map, first));
      asm volatile("" ::: "memory");  // that load has another type than the pack that may replace its element
    }
    finish(first[0], map);
  }

  template <class TakePack, class TakeElements>
  __device__ void walk(Place row, const TakePack& take_pack, const TakeElements& take_elements) const {
    if constexpr (N > 1) {
      if (p.has_packs) return p.terms.for_each_batch<N>(staged.global, row, take_pack);
    }
    if (p.block_layout.lanes == 1 && p.terms.count == 1)
      return p.terms.for_whole_line<U>(staged.global, row, take_elements);
    p.terms.for_each_short<U>(staged.global, me.lane(), p.block_layout.lanes, 0, row, take_elements);
  }

  template <class Map, class Places>
  __device__ auto of_elements(const Map& map, const Places& at) const {
    auto inputs = detail::fetch<1>(map, staged, at);
    return detail::tabulate<length_of<Places>>([&](int u) { return inputs[u].evaluate(map)[0]; });
  }

  template <class Map, class Places>
  __device__ auto of_pack(const Map& map, const Places& at) const {
    return detail::evaluate_at<N>(map, staged, at[0]);
  }
};

template <int N, int U, class Call, class Records>
__global__ void __launch_bounds__(max_threads)
    rowwise_tiled(const __grid_constant__ Call call, const __grid_constant__ tiled_reduce_params p,
                  const __grid_constant__ Records operands) {
  using Operands = map_of<Call>;
  const auto& bound = call.bound();
  await_predecessor();

  STRIDEWISE_DETAIL_ROLLED
  for (uint32_t index = blockIdx.x; index < p.result_tiles.count; index += gridDim.x) {
    const tile_of_packs<Operands, Records> staged{{operands, p.result_tiles.locate<Records::size>(operands, index)},
                                                  operands};
    const tile_rows<N, U, bound_t<Call>, Records> rows{bound, p, staged};
    staged.load();
    rows.reduce_each([&]([[maybe_unused]] const auto& row, [[maybe_unused]] const auto& map) {
      if constexpr (Operands::output_count > 0) rows.store(map, row);
    });
    __syncthreads();
    staged.store();
  }
}

}  // namespace stridewise::detail
