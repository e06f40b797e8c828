// A checked call of sw::rowwise.
#pragma once

#include "../functor/row.hpp"
#include "../plan/row_plan.hpp"
#include "job.hpp"

namespace stridewise::detail {

/// `Ports` has the inputs and the whole-shaped outputs, and `RowPorts` the outputs for each row.
/// `in_two_passes(where, saved)` runs the call as a reduction into `saved`, then a map.
template <class F, class Ports, class RowPorts, class Fold, int K, class Tuning, class TwoPasses>
struct row_job {
  using params = row_params<F, Ports, Fold, K>;
  using saved = saved_row<decltype(cstd::declval<Fold>().finish(cstd::declval<typename Fold::state>(), 0, tuple<>{}))>;
  static constexpr int pack = Tuning::row_pack_width(sizes_in<Ports>);

  /// Any operands after those of `RowPorts` are reduced outputs, which only a second pass writes.
  static constexpr bool can_stay_on_chip = K == RowPorts::end;

  typename params::term_mapping terms;
  const Fold& fold;
  const Tuning& tune;
  problem work;
  TwoPasses in_two_passes;

  std::optional<row_plan> plan(bool has_clusters) const {
    if (!can_stay_on_chip || work.results == 0) return std::nullopt;
    return plan_rows(work, tune, pack, sizeof(typename Fold::state), has_clusters);
  }

  int64_t saved_bytes() const {
    if (work.results > max_span / int64_t{sizeof(saved)})
      fail("the call has ", work.results, " rows, whose results would overflow memory");
    return round_up(work.results * int64_t{sizeof(saved)}, chunk_bytes);
  }
};

}  // namespace stridewise::detail
