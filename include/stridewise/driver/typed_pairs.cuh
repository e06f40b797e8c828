// Takes the sw::pairs out of a typed call.
#pragma once

#include "../array/pairs.hpp"
#include "../plan/explanation.hpp"
#include "../plan/tuning.hpp"

namespace stridewise::detail {

/// Returns `run(tune, outputs, inputs...)` with the pairs in one of their two forms. Outputs that are a reduction's
/// results are always split. `needs_one_form` is for a call that is batch-invariant.
template <bool AreResults, class Tuning, class Run, class... Outputs, class... Inputs>
explanation run_with_pairs(const Tuning& tune, [[maybe_unused]] bool needs_one_form, const Run& run,
                           const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  const auto run_as = [&](auto is_whole, const auto& tuned) {
    constexpr bool whole = decltype(is_whole)::value;
    const auto listed = cstd::apply([](const auto&... each) { return stridewise::outputs(each...); },
                                    spread_pairs<(whole && !AreResults)>{}.each(outputs));
    return cstd::apply([&](const auto&... each) { return run(tuned, listed, each...); },
                       spread_pairs<whole>{}.each(cstd::tie(inputs...)));
  };
  [[maybe_unused]] const auto are_whole = [](const auto&... each) {
    return (detail::has_whole_pairs(detail::without_cast(each)) && ...);
  };
  if constexpr (!(may_be_split<Outputs> || ...) && !(may_be_split<Inputs> || ...)) {
    return run_as(cstd::true_type{}, tune);
  } else {
    if constexpr (!Tuning::is_compact) {
      if ((AreResults || cstd::apply(are_whole, outputs)) && are_whole(inputs...))
        return run_as(cstd::true_type{}, tune);
      if (needs_one_form) refuse_split_pairs();
    }
    return run_as(cstd::false_type{}, compact_tuning{static_cast<const tuning&>(tune)});
  }
}

}  // namespace stridewise::detail
