// A plan and its kernel as one value, which holds all that it takes to run.
#pragma once

#include "../kernel/map.cuh"
#include "../kernel/reduce.cuh"
#include "../plan/numbering.hpp"
#include "job.hpp"

namespace stridewise::detail {

template <class Params>
struct launch {
  void (*kernel)(Params);
  launch_shape shape;
  Params params;
};

template <size_t K>
void copy_runs(const problem& p, tile_runs (&runs)[K]) {
  for (size_t k = 0; k < K; ++k) runs[k] = p.operands[k].runs;
}

template <int N, int U, class Map>
launch<direct_map_params<Map, pack_index<N>>> direct_map_launch(const Map& map, const problem& p,
                                                                const map_plan& plan) {
  return {map_direct<N, U, Map>,
          plan.shape,
          {map, memory_of<Map::end>(p), static_cast<pack_index<N>>(p.results / N), static_cast<uint32_t>(p.results % N),
           make_indexer<pack_index<N>, Map::end>(p, p.kept(), N)}};
}

template <int U, class Map>
launch<tiled_map_params<Map>> tiled_map_launch(const Map& map, const problem& p, const map_plan& plan) {
  const sweep_plan sweep = plan_sweep(plan.tile, p.kept(), plan.shape.threads, 4);
  launch<tiled_map_params<Map>> result{map_tiled<U, Map>,
                                       plan.shape,
                                       {map,
                                        make_tile_grid<Map::end>(p, plan.tile, p.kept()),
                                        make_tile_items<Map::end>(p, plan.tile, p.kept(), sweep),
                                        {}}};
  copy_runs(p, result.params.runs);
  return result;
}

/// Gives `take` the launch of an elementwise call.
template <class Map, class Tuning, class Take>
void make_launch(const map_job<Map, Tuning>& job, const Take& take) {
  using traits = map_job<Map, Tuning>;
  const map_plan plan = job.plan();
  if constexpr (traits::pack > 1) {
    if (plan.kernel == kernel_kind::packed)
      return take(direct_map_launch<traits::pack, traits::unroll>(job.map, job.work, plan));
  }
  if constexpr (Tuning::has_tiles) {
    if (plan.kernel == kernel_kind::tiled)
      return take(tiled_map_launch<Tuning::tiled_map_unroll>(job.map, job.work, plan));
  }
  take(direct_map_launch<1, Tuning::general_unroll>(job.map, job.work, plan));
}

template <int K, class Fold>
destination<Fold, K> make_destination(const Fold& fold, const problem& p, const merge_plan& plan, void* scratch,
                                      int pack) {
  return {fold,
          memory_of<K>(p),
          make_indexer<uint64_t, K>(p, p.kept(), pack),
          static_cast<uint64_t>(p.results),
          p.terms,
          static_cast<uint32_t>(plan.splits),
          static_cast<typename Fold::state*>(scratch)};
}

template <int N, int Results, int U, class Map, class Fold, int K>
launch<direct_reduce_params<Map, Fold, K, pack_index<N>>> direct_reduce_launch(const Map& map,
                                                                               const destination<Fold, K>& to,
                                                                               const problem& p,
                                                                               const reduce_plan& plan) {
  using Index = pack_index<N>;
  return {reduce_direct<N, Results, U, Map, Fold, K>,
          plan.shape,
          {map, to, plan.seats, divisor<Index>::of(static_cast<Index>(plan.groups)), plan.ragged,
           make_indexer<Index, term_operands<Map>>(p, p.reduced, N)}};
}

template <class Tuning, class Map, class Fold, int K>
launch<tiled_reduce_params<Map, Fold, K>> tiled_reduce_launch(const Map& map, const destination<Fold, K>& to,
                                                              const problem& p, const reduce_plan& plan) {
  constexpr int operands = term_operands<Map>;
  const box& tile = plan.tile;
  const bool is_short = plan.kernel == kernel_kind::tiled_short;
  launch<tiled_reduce_params<Map, Fold, K>> result{
      is_short ? reduce_tiled_short<Tuning::tiled_map_unroll, Map, Fold, K>
               : reduce_tiled<Tuning::tiled_reduce_unroll, Map, Fold, K>,
      plan.shape,
      {map,
       to,
       plan.seats,
       make_tile_grid<operands>(p, tile, p.kept()),
       make_tile_grid<operands>(p, tile, p.reduced),
       make_tile_items<operands>(p, tile, p.kept(),
                                 is_short ? plan_coalesced_sweep(tile, p.kept(), plan.shape.threads) : sweep_plan{}),
       make_tile_items<operands>(p, tile, p.reduced, plan_sweep(tile, p.reduced, plan.seats.lanes)),
       {}}};
  copy_runs(p, result.params.runs);
  return result;
}

template <int K, class Fold>
launch<merge_params<Fold, K>> merge_launch(const Fold& fold, const problem& p, const merge_plan& plan, void* scratch) {
  return {merge_partials<tuning::merge_unroll(sizeof(typename Fold::state)), Fold, K>,
          plan.merge_shape,
          {make_destination<K>(fold, p, plan, scratch, 1), plan.merge_seats}};
}

/// Gives `take` the launches of one pass of a reduction, in order.
template <class Map, class Fold, int K, size_t Groups, class Tuning, class Take>
void make_launches(const reduce_job<Map, Fold, K, Groups, Tuning>& job, const problem& p, const reduce_plan& plan,
                   void* scratch, const Take& take) {
  constexpr reduce_traits traits = reduce_job<Map, Fold, K, Groups, Tuning>::traits;
  const auto to = make_destination<K>(job.fold, p, plan, scratch, plan.pack);
  if constexpr (traits.row_pack > 1) {
    if (plan.kernel == kernel_kind::packed)
      take(direct_reduce_launch<traits.row_pack, 1, traits.unroll>(job.map, to, p, plan));
  }
  if constexpr (traits.column_pack > 1) {
    if (plan.kernel == kernel_kind::packed_columns) {
      take(direct_reduce_launch<traits.column_pack, traits.column_pack, traits.unroll>(job.map, to, p, plan));
    }
  }
  if constexpr (Tuning::has_tiles) {
    if (plan.kernel == kernel_kind::tiled || plan.kernel == kernel_kind::tiled_short)
      take(tiled_reduce_launch<Tuning>(job.map, to, p, plan));
  }
  if (plan.kernel == kernel_kind::general)
    take(direct_reduce_launch<1, 1, Tuning::general_unroll>(job.map, to, p, plan));
  if (plan.splits > 1) take(detail::merge_launch<K>(job.fold, p, plan, scratch));
}

}  // namespace stridewise::detail
