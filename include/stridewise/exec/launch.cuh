// A plan and its kernel as one value, which holds all that it takes to run.
#pragma once

#include "../kernel/map.cuh"
#include "../kernel/reduce_tiled.cuh"
#include "../plan/fill.hpp"
#include "job.hpp"

namespace stridewise::detail {

template <class Params>
struct launch {
  void (*kernel)(Params);
  launch_shape shape;
  Params params;
};

template <int N, int U, class Map>
launch<direct_map_params<Map, pack_index<N>>> direct_map_launch(const Map& map, const problem& p,
                                                                const map_plan& plan) {
  return {map_direct<N, U, Map>, plan.shape, detail::fill_direct_map<pack_index<N>>(map, p, plan)};
}

template <int U, class Map>
launch<tiled_map_params<Map>> tiled_map_launch(const Map& map, const problem& p, const map_plan& plan) {
  return {map_tiled<U, Map>, plan.shape, detail::fill_tiled_map(map, p, plan)};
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

template <int N, int Results, int U, class Map, class Fold, int K>
launch<direct_reduce_params<Map, Fold, K, pack_index<N>>> direct_reduce_launch(const Map& map,
                                                                               const destination<Fold, K>& to,
                                                                               const problem& p,
                                                                               const reduce_plan& plan) {
  return {reduce_direct<N, Results, U, Map, Fold, K>, plan.shape,
          detail::fill_direct_reduce<pack_index<N>>(map, to, p, plan)};
}

template <class Tuning, class Map, class Fold, int K>
launch<tiled_reduce_params<Map, Fold, K>> tiled_reduce_launch(const Map& map, const destination<Fold, K>& to,
                                                              const problem& p, const reduce_plan& plan) {
  return {plan.kernel == kernel_kind::tiled_short ? reduce_tiled_short<Tuning::tiled_map_unroll, Map, Fold, K>
                                                  : reduce_tiled<Tuning::tiled_reduce_unroll, Map, Fold, K>,
          plan.shape, detail::fill_tiled_reduce(map, to, p, plan)};
}

template <int K, class Fold>
launch<merge_params<Fold, K>> merge_launch(const Fold& fold, const problem& p, const merge_plan& plan, void* scratch) {
  return {merge_partials<tuning::merge_unroll(sizeof(typename Fold::state)), Fold, K>, plan.merge_shape,
          detail::fill_merge<K>(fold, p, plan, scratch)};
}

/// Gives `take` the launches of one pass of a reduction, in order.
template <class Map, class Fold, int K, size_t Groups, class Tuning, class Take>
void make_launches(const reduce_job<Map, Fold, K, Groups, Tuning>& job, const problem& p, const reduce_plan& plan,
                   void* scratch, const Take& take) {
  constexpr reduce_traits traits = reduce_job<Map, Fold, K, Groups, Tuning>::traits;
  const auto to = make_destination<K>(job.fold, p, plan, scratch);
  if constexpr (traits.row_pack > 1) {
    if (plan.kernel == kernel_kind::packed)
      take(direct_reduce_launch<traits.row_pack, 1, traits.unroll>(job.map, to, p, plan));
  }
  if constexpr (traits.column_pack > 1) {
    if (plan.kernel == kernel_kind::packed_columns) {
      take(direct_reduce_launch<traits.column_pack, traits.column_pack, traits.unroll>(job.map, to, p, plan));
    }
  }
  if constexpr (traits.column_pack > 1 && !traits.stores) {
    if (plan.kernel == kernel_kind::ragged_columns) {
      take(launch<direct_reduce_params<Map, Fold, K, uint32_t>>{
          reduce_ragged_columns<traits.column_pack, traits.unroll, Map, Fold, K>, plan.shape,
          detail::fill_direct_reduce<uint32_t>(job.map, to, p, plan)});
    }
  }
  if constexpr (Tuning::has_tiles) {
    if (plan.is_tiled()) take(tiled_reduce_launch<Tuning>(job.map, to, p, plan));
  }
  if (plan.kernel == kernel_kind::general)
    take(direct_reduce_launch<1, 1, Tuning::general_unroll>(job.map, to, p, plan));
  if (plan.splits > 1) take(detail::merge_launch<K>(job.fold, p, plan, scratch));
}

}  // namespace stridewise::detail
