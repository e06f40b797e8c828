// A checked call of sw::rowwise.
#pragma once

#include "../functor/row.hpp"
#include "../plan/row_column_plan.hpp"
#include "../plan/row_tile_plan.hpp"
#include "job.hpp"

namespace stridewise::detail {

/// `Ports` has the inputs and the whole-shaped outputs, and `RowPorts` the outputs for each row.
/// `Columns` is the fold of the reduced outputs, or `no_columns`.
/// `in_two_passes(where, saved)` runs the call as a reduction into `saved`, then a map.
template <class F, class Ports, class RowPorts, class Fold, class Columns, int K, class Tuning, class TwoPasses>
struct row_job {
  using params = row_params<F, Ports, Fold, K>;
  using saved = saved_row<decltype(cstd::declval<Fold>().finish(cstd::declval<typename Fold::state>(), 0, tuple<>{}))>;
  static constexpr int pack = Tuning::row_pack_width(sizes_in<Ports>);

  static constexpr bool has_columns = !cstd::is_same_v<Columns, no_columns>;
  static constexpr bool has_tiles = Tuning::has_tiles && !has_columns;

  typename params::term_mapping terms;
  const Fold& fold;
  const Columns& columns;
  const Tuning& tune;
  problem work;
  TwoPasses in_two_passes;

  /// The packs that `rowwise_with_columns` is compiled for, or 0 if it is not.
  static constexpr int column_packs() {
    if constexpr (!has_columns) return 0;
    else return Columns::needs_positions ? 0 : Tuning::column_packs(pack, sizeof(typename Columns::state));
  }

  std::optional<row_plan> plan(int largest_cluster, int64_t shared_bytes) const {
    return plan_rows(work, tune, pack, sizeof(typename Fold::state), largest_cluster, shared_bytes);
  }

  std::optional<reduce_plan> plan_in_tiles() const {
    return has_tiles ? plan_tiled_rows(work, tune, pack) : std::nullopt;
  }

  std::optional<row_column_plan> plan_with_columns(int largest_cluster, int64_t shared_bytes) const {
    return plan_rows_and_columns(work, tune,
                                 {pack, column_packs(), sizeof(typename Fold::state), sizeof(typename Columns::state)},
                                 largest_cluster, shared_bytes);
  }

  int64_t saved_bytes() const {
    if (work.results > max_span / int64_t{sizeof(saved)})
      fail("the call has ", work.results, " rows, whose results would overflow memory");
    return round_up(work.results * int64_t{sizeof(saved)}, chunk_bytes);
  }
};

}  // namespace stridewise::detail
