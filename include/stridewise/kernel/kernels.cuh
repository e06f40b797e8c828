// Which kernel a bound call has for each kind of plan. Naming one compiles it.
#pragma once

#include "list.cuh"
#include "map.cuh"
#include "quantize.cuh"
#include "reduce_tiled.cuh"
#include "rowwise.cuh"
#include "rowwise_tiled_groups.cuh"
#include "scan.cuh"
#include "segments.cuh"
#include "selection.cuh"
#include "strips.cuh"

namespace stridewise::detail {

template <class Call, class Params>
using records_for = records_of<Params, bound_t<Call>::operand_count>;

// Each of these gives a kernel's address, or `nullptr` if no plan for the call can be of that kind.

template <kernel_kind Kind, class Call>
constexpr auto map_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr int N = Kind == kernel_kind::packed ? facts.pack() : 1;
  using Params = direct_map_params<pack_index<N>>;
  if constexpr (Kind == kernel_kind::general || N > 1)
    return map_direct<N, (N > 1 ? facts.unroll() : facts.general_unroll), Call, Params, records_for<Call, Params>>;
  else if constexpr (Kind == kernel_kind::tiled && !facts.is_compact)
    return map_tiled<facts.tiled_map_unroll, Call, records_for<Call, tiled_map_params>>;
  else return nullptr;
}

template <kernel_kind Kind, class Call>
constexpr auto quantizing_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  using Records = records_of<quantize_params, facts.mapped>;
  if constexpr (Kind == kernel_kind::general_blocks) return quantize_general<Call, Records>;
  else if constexpr (Kind == kernel_kind::packed_blocks && facts.pack() > 1)
    return quantize_direct<facts.pack(), facts.unroll(), Call, records_of<direct_map_params<uint32_t>, facts.mapped>>;
  else if constexpr (Kind == kernel_kind::tiled_blocks && !facts.is_compact && !facts.scatters)
    return quantize_tiled<facts.patch_columns, facts.patch_rows, Call, Records>;
  else return nullptr;
}

template <kernel_kind Kind, class Call>
constexpr auto reduce_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr int width = facts.column_pack();
  using Params = direct_reduce_params<cstd::conditional_t<Kind == kernel_kind::general, uint64_t, uint32_t>>;
  using Records = records_for<Call, Params>;
  using TiledRecords = records_for<Call, tiled_reduce_params>;
  if constexpr (Kind == kernel_kind::general) return reduce_direct<1, 1, facts.general_unroll, Call, Params, Records>;
  else if constexpr (Kind == kernel_kind::packed && facts.pack() > 1)
    return reduce_direct<facts.pack(), 1, facts.unroll(), Call, Params, Records>;
  else if constexpr (Kind == kernel_kind::packed_columns && facts.has_packed_columns())
    return reduce_direct<width, width, facts.unroll(), Call, Params, Records>;
  else if constexpr (Kind == kernel_kind::ragged_columns && facts.has_ragged_columns())
    return reduce_ragged_columns<width, facts.unroll(), Call, Params, Records>;
  else if constexpr (Kind == kernel_kind::invariant && facts.has_invariant_packs())
    return reduce_direct<facts.pack(), 1, facts.unroll(), Call, Params, Records, fetched_anywhere>;
  else if constexpr (Kind == kernel_kind::tiled && !facts.is_compact)
    return reduce_tiled<facts.tiled_reduce_unroll, (facts.reducer.state_bytes <= chunk_bytes ? 2 : 1), Call,
                        TiledRecords>;
  else if constexpr (Kind == kernel_kind::tiled_short && !facts.is_compact)
    return reduce_tiled_short<facts.tiled_map_unroll, Call, TiledRecords>;
  else if constexpr (Kind == kernel_kind::merge)
    return merge_partials<facts.merge_unroll(), Call, records_for<Call, merge_params>>;
  else return nullptr;
}

template <kernel_kind Kind, class Call>
constexpr auto row_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr bool has_columns = facts.columns.state_bytes > 0;
  if constexpr (Kind == kernel_kind::rows && (!has_columns || facts.reduces_on_chip()) &&
                (!facts.quantizes || facts.row_pack() > 1))
    return rowwise_on_chip<facts.row_pack(), Call, records_for<Call, row_params>>;
  else if constexpr (Kind == kernel_kind::tiled_rows && !has_columns && !facts.is_compact && !facts.quantizes)
    return rowwise_tiled<facts.tiled_row_pack(), facts.tiled_map_unroll, Call, records_for<Call, tiled_reduce_params>>;
  else if constexpr (Kind == kernel_kind::rows_and_columns && facts.column_packs() > 0)
    return rowwise_with_columns<facts.row_pack(), facts.column_packs(), Call, records_for<Call, row_params>>;
  else if constexpr (Kind == kernel_kind::tiled_groups && facts.has_tiled_groups())
    return rowwise_tiled_groups<facts.tiled_map_unroll, Call, records_for<Call, tiled_groups_params>>;
  else if constexpr (Kind == kernel_kind::merge && facts.reduces_on_chip())
    return merge_partials<facts.merge_unroll(), Call, records_for<Call, merge_params>>;
  else return nullptr;
}

template <kernel_kind Kind, class Call>
constexpr auto segment_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr int N = Kind == kernel_kind::packed_segments ? facts.segment_pack() : 1;
  using Params = segment_params<pack_index<N>>;
  if constexpr (Kind == kernel_kind::packed_segments && N == 1) return nullptr;
  else return walk_segments<N, facts.segment_unroll, Call, Params, records_for<Call, Params>>;
}

template <kernel_kind Kind, class Call, call_form Form>
constexpr auto scan_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr int columns = Kind == kernel_kind::column_scan ? facts.scan_column_pack() : 1;
  constexpr int N = Kind == kernel_kind::packed_scan && Form != call_form::segments ? facts.pack() : columns;
  using Params = scan_params<pack_index<N>>;
  if constexpr (Kind != kernel_kind::scan && N == 1) return nullptr;
  else
    return scan_tiles<N, columns, facts.scan_unroll(N), Form == call_form::segments, Call, Params,
                      records_for<Call, Params>>;
}

template <kernel_kind Kind, class Call>
constexpr auto selection_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr int N = Kind == kernel_kind::packed_selection ? facts.selection_pack() : 1;
  using Params = selection_params<pack_index<N>>;
  if constexpr (Kind != kernel_kind::selection && N == 1) return nullptr;
  else return select_rows<N, facts.selection_unroll(N), Call, Params, records_for<Call, Params>>;
}

template <kernel_kind Kind, class Call>
constexpr auto list_kernel() {
  constexpr call_facts facts = facts_of<Call>;
  constexpr bool reduces = facts.reducer.state_bytes > 0;
  constexpr int N = Kind == kernel_kind::list ? facts.pack() : 1;
  using Member = cstd::conditional_t<Kind == kernel_kind::list, flat_member, strided_member>;
  if constexpr (Kind == kernel_kind::merge_list && reduces)
    return merge_list<facts.merge_unroll(), Call, records_for<Call, list_merge_params>>;
  else if constexpr (Kind != kernel_kind::list && Kind != kernel_kind::strided_list) return nullptr;
  else if constexpr (reduces) return reduce_list<N, facts.unroll(), Call, Member>;
  else return map_list<N, facts.unroll(), Call, Member>;
}

template <kernel_kind Kind, class Call, call_form Form>
constexpr auto kernel_for() {
  [[maybe_unused]] constexpr call_facts facts = facts_of<Call>;
  constexpr bool is_across_results =
      Kind == kernel_kind::packed_columns || Kind == kernel_kind::ragged_columns || Kind == kernel_kind::tiled_short;
  [[maybe_unused]] constexpr bool is_for_blocks =
      Kind >= kernel_kind::general_blocks && Kind <= kernel_kind::tiled_blocks;
  [[maybe_unused]] constexpr bool is_for_segments =
      Kind == kernel_kind::segments || Kind == kernel_kind::packed_segments;
  [[maybe_unused]] constexpr bool is_needless = Form == call_form::segments ||
                                                (facts.reducer.only_scatters && !is_for_blocks) ||
                                                (Form == call_form::one_result && is_across_results);
  if constexpr (Form == call_form::lists) return detail::list_kernel<Kind, Call>();
  else if constexpr (facts.scans) return detail::scan_kernel<Kind, Call, Form>();
  else if constexpr (facts.selection.exists()) return detail::selection_kernel<Kind, Call>();
  else if constexpr (is_for_segments && (Form == call_form::segments || facts.reducer.scattered != 0))
    return detail::segment_kernel<Kind, Call>();
  else if constexpr (is_needless) return nullptr;
  else if constexpr (bound_t<Call>::has_rows) return detail::row_kernel<Kind, Call>();
  else if constexpr (facts.quantizes && (is_for_blocks || facts.reducer.state_bytes == 0))
    return detail::quantizing_kernel<Kind, Call>();
  else if constexpr (Kind == kernel_kind::strips && facts.strip_pack() > 1)
    return walk_strips<facts.strip_pack(), facts.strip_unroll, Call, records_for<Call, strip_params>>;
  else if constexpr (facts.reducer.state_bytes > 0) return detail::reduce_kernel<Kind, Call>();
  else return detail::map_kernel<Kind, Call>();
}

}  // namespace stridewise::detail
