// Fills in each kernel's parameters from a plan. It names no kernel, so the host compiler can do it alone.
#pragma once

#include "numbering.hpp"
#include "row_column_plan.hpp"

namespace stridewise::detail {

template <size_t K>
void copy_runs(const problem& p, tile_runs (&runs)[K]) {
  for (size_t k = 0; k < K; ++k) runs[k] = p.operands[k].runs;
}

template <class Index, class Map>
direct_map_params<Map, Index> fill_direct_map(const Map& map, const problem& p, const map_plan& plan) {
  return {map,
          memory_of<Map::end>(p),
          plan.bands.order<Index>(),
          static_cast<Index>(p.results / plan.pack),
          static_cast<uint32_t>(p.results % plan.pack),
          make_indexer<Index, Map::end>(p, p.kept(), plan.pack)};
}

template <class Map>
tiled_map_params<Map> fill_tiled_map(const Map& map, const problem& p, const map_plan& plan) {
  tiled_map_params<Map> params{map,
                               plan.bands.order<uint32_t>(),
                               make_tile_grid<Map::end>(p, plan.tile, p.kept(), plan.bands.axes),
                               make_tile_items<Map::end>(p, plan.tile, p.kept(), plan.sweep),
                               {}};
  copy_runs(p, params.runs);
  return params;
}

template <int K, class Fold>
destination<Fold, K> make_destination(const Fold& fold, const problem& p, const merge_plan& plan, void* scratch,
                                      const indexer<uint64_t, K>& results) {
  return {fold,
          memory_of<K>(p),
          results,
          static_cast<uint64_t>(p.results),
          p.terms,
          static_cast<uint32_t>(plan.splits),
          static_cast<typename Fold::state*>(scratch)};
}

/// The direct kernel also finds its terms from the results.
template <int K, class Fold>
destination<Fold, K> make_destination(const Fold& fold, const problem& p, const reduce_plan& plan, void* scratch) {
  const int unit = plan.kernel == kernel_kind::packed_columns ? plan.pack : 1;
  return detail::make_destination<K>(fold, p, plan, scratch,
                                     make_indexer<uint64_t, K>(p, p.kept(), unit, plan.is_tiled()));
}

template <class Index, class Map, class Fold, int K>
direct_reduce_params<Map, Fold, K, Index> fill_direct_reduce(const Map& map, const destination<Fold, K>& to,
                                                             const problem& p, const reduce_plan& plan) {
  const bool splits_are_adjacent = p.reduced == 1;
  return {map,
          to,
          plan.seats,
          static_cast<Index>(plan.groups * plan.splits),
          splits_are_adjacent,
          divisor<Index>::of(static_cast<Index>(splits_are_adjacent ? plan.splits : plan.groups)),
          plan.ragged,
          plan.columns,
          make_indexer<Index, term_operands<Map>>(p, p.reduced, plan.pack)};
}

template <class Map, class Fold, int K>
tiled_reduce_params<Map, Fold, K> fill_tiled_reduce(const Map& map, const destination<Fold, K>& to, const problem& p,
                                                    const reduce_plan& plan) {
  constexpr int operands = term_operands<Map>;
  const box& tile = plan.tile;
  const sweep_plan along_results =
      plan.has_whole_rows() ? plan_coalesced_sweep(tile, p.kept(), plan.shape.threads) : sweep_plan{};
  tiled_reduce_params<Map, Fold, K> params{map,
                                           to,
                                           plan.seats,
                                           make_tile_grid<operands>(p, tile, p.kept()),
                                           make_tile_grid<operands>(p, tile, p.reduced),
                                           make_tile_items<operands>(p, tile, p.kept(), along_results),
                                           make_tile_items<operands>(p, tile, p.reduced, plan.sweep),
                                           plan.pack > 1,
                                           {}};
  copy_runs(p, params.runs);
  return params;
}

template <int K, class Fold>
merge_params<Fold, K> fill_merge(const Fold& fold, const problem& p, const merge_plan& plan, void* scratch) {
  return {detail::make_destination<K>(fold, p, plan, scratch, make_indexer<uint64_t, K>(p, p.kept(), 1, true)),
          plan.merge_seats};
}

template <class F, class Ports, int K, class Terms, class Fold>
row_params<F, Ports, Fold, K> fill_rows(const Terms& terms, const Fold& fold, const problem& p, const row_plan& plan) {
  row_params<F, Ports, Fold, K> params{terms,
                                       fold,
                                       memory_of<K>(p),
                                       make_indexer<uint32_t, K>(p, p.kept()),
                                       make_indexer<uint32_t, K>(p, p.reduced, plan.pack),
                                       static_cast<uint32_t>(p.results),
                                       static_cast<uint32_t>(p.terms),
                                       static_cast<uint32_t>(plan.lanes),
                                       floor_log2(plan.lanes),
                                       static_cast<uint32_t>(plan.shape.cluster),
                                       plan.ragged,
                                       {},
                                       {}};
  for (int k = 0; k < K; ++k) params.advances[k] = p.operands[k].strides[0] * plan.pack * plan.lanes;
  for (int k = 0; k < Ports::end; ++k) params.held[k] = p.operands[k].held;
  return params;
}

template <class F, class Ports, class Fold, int K, class Columns>
row_column_params<F, Ports, Fold, Columns, K> fill_columns(const row_params<F, Ports, Fold, K>& rows,
                                                           const Columns& columns, const row_column_plan& plan,
                                                           void* scratch) {
  return {rows, columns, plan.seats, static_cast<uint32_t>(plan.stage_bytes),
          static_cast<typename Columns::state*>(scratch)};
}

}  // namespace stridewise::detail
