// Row functors with an sw::top_k or an sw::cutoff, on the CPU.
#pragma once

#include <functional>
#include <vector>

#include "../kernel/segment_share.hpp"
#include "../kernel/selection_row.hpp"
#include "map.hpp"

namespace stridewise::detail {

/// `term(i)` gives a cutoff's terms.
template <class Term>
auto cutoff_on_host(uint32_t length, const Term& term) {
  auto state = term(0);
  using Key = decltype(state.key);
  const fixed_weights weights(state.budget);
  std::vector<std::pair<entry_of<key_bits<Key>>, uint64_t>> sorted(length);
  for (uint32_t i = 0; i < length; ++i) {
    const auto each = term(i);
    sorted[i] = {detail::make_entry(detail::to_ordered(each.key), each.position), weights(each.weight)};
  }
  std::sort(sorted.begin(), sorted.end(), std::greater{});
  uint64_t sum = 0;
  const auto reaches = [&](const auto& each) {
    return weights.budget() == 0 ? weights.is_met_at_once() : (sum += each.second) >= weights.budget();
  };
  const entry_of<key_bits<Key>> found = std::find_if(sorted.begin(), sorted.end() - 1, reaches)->first >> 32U;
  const auto first =
      std::find_if(sorted.begin(), sorted.end(), [&](const auto& each) { return each.first >> 32U == found; });
  state.key = detail::from_ordered<Key>(static_cast<key_bits<Key>>(found));
  state.position = detail::position_in(first->first);
  return state;
}

/// By halves, so that a rounding error grows with the logarithm of the length.
template <class Reducer, class Add>
batch<typename Reducer::state, 1> reduce_halves(const Reducer& reducer, uint32_t first, uint32_t count,
                                                const Add& add) {  // NOLINT(misc-no-recursion)
  if (const uint32_t half = count / 2; half >= 16) {
    return {reducer.merge(detail::reduce_halves(reducer, first, half, add)[0],
                          detail::reduce_halves(reducer, first + half, count - half, add)[0])};
  }
  auto state = reducer.identity();
  for (uint32_t i = first; i < first + count; ++i) state = add(state, i);
  return {state};
}

/// `locate(i)` gives the offsets of the row's elements.
template <class Call, class Inputs, class Records, class Locate>
void finish_row_on_host(const Call& call, const Inputs& inputs, const Records& operands, uint32_t length,
                        const Locate& locate) {
  const auto reduce = [&](auto, const auto& reducer, const auto& terms) {
    const auto add = [&](const auto& state, uint32_t i) {
      const auto at = locate(i);
      return reducer.add(state, detail::evaluate_at(terms, operands, at), {at[position_counter<map_of<Call>>], 1});
    };
    if constexpr (is_cutoff<cstd::decay_t<decltype(reducer)>>)
      return detail::cutoff_on_host(length, [&](uint32_t i) { return add(reducer.identity(), i); });
    else return detail::reduce_halves(reducer, 0, length, add)[0];
  };
  const auto map = detail::run_stages(call, inputs, length, reduce);
  if constexpr (Call::row_outputs::output_count > 0)
    detail::store(typename Call::row_outputs{}, operands, locate(0), detail::evaluate_at(map, operands, locate(0)));
  for (uint32_t i = 0; map_of<Call>::output_count > 0 && i < length; ++i)
    detail::store(map, operands, locate(i), detail::evaluate_at(map, operands, locate(i)));
}

template <class Call, class Inputs, class Records, class Offsets>
std::vector<uint32_t> kept_positions(const Call& call, [[maybe_unused]] const Inputs& inputs,
                                     const selection_params<uint64_t>& p, const Records& operands,
                                     const Offsets& start) {
  std::vector<uint32_t> positions(p.k);
  if constexpr (selection_of<Call>.state_input >= 0) {
    for (uint32_t rank = 0; rank < p.k; ++rank)
      positions[rank] = detail::saved_position<Call>(p, operands, start, rank);
  } else {
    const auto keys = detail::keys_of(call, inputs);
    const auto entry = [&](uint32_t i) {
      return detail::make_entry(
          detail::to_ordered(get<0>(detail::evaluate_at(keys, operands, operands.step_from(start, i))[0])), i);
    };
    std::vector<decltype(entry(0))> entries(p.length);
    for (uint32_t i = 0; i < p.length; ++i) entries[i] = entry(i);
    std::partial_sort(entries.begin(), entries.begin() + p.k, entries.end(), std::greater{});
    for (uint32_t rank = 0; rank < p.k; ++rank) positions[rank] = detail::position_in(entries[rank]);
  }
  return positions;
}

template <class Call>
void select_on_host(const Call& call, const kernel_params<selection_params<uint64_t>>& made) {
  const selection_params<uint64_t>& p = made.params;
  const auto operands = detail::all_records<Call::operand_count>(made);
  [[maybe_unused]] const bool is_large = p.row_count * p.length >= uint64_t{min_parallel_elements};

  STRIDEWISE_DETAIL_PARALLEL_FOR
  for (uint64_t row = 0; row < p.row_count; ++row) {
    const auto start = p.rows.locate(operands, row);
    const auto inputs = detail::inputs_of_row(call.map, operands, start);
    if constexpr (selection_of<Call>.narrows) {
      for (uint32_t i = 0; selection_of<Call>.clears && i < p.length; ++i)
        detail::fill<map_of<Call>, 1>(operands, operands.step_from(start, i), {});
      const std::vector<uint32_t> positions = detail::kept_positions(call, inputs, p, operands, start);
      detail::finish_row_on_host(call, inputs, operands, p.k, [&](uint32_t rank) {
        return detail::locate_kept<selection_of<Call>.narrow>(operands, start, positions[rank], rank);
      });
    } else {
      detail::finish_row_on_host(call, inputs, operands, p.length,
                                 [&](uint32_t i) { return detail::plus(start, p.along.locate(operands, i)); });
    }
  }
}

}  // namespace stridewise::detail
