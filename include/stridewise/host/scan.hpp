// A scan on the CPU.
#pragma once

#include <vector>

#include "../kernel/scan_params.hpp"
#include "../kernel/segment_share.hpp"
#include "map.hpp"

namespace stridewise::detail {

/// Takes the steps from `first` to before `end`, in the scan's order. Each leaf of them starts from the merged states
/// of those before it, which are kept as a binary counter keeps its bits. So a rounding error grows with the logarithm
/// of the length.
template <class Call, class Records, class Offsets>
void scan_row_on_host(const Call& call, const scan_params<uint64_t>& p, const Records& operands, const Offsets& base,
                      uint64_t first, uint64_t end) {
  constexpr uint64_t leaf_steps = 16;
  const auto& reducer = call.reducer;
  std::vector<batch<state_in<Call>, 1>> earlier;
  for (uint64_t leaf = 1, next = first; next < end; ++leaf) {
    auto own = reducer.identity();
    auto state = reducer.identity();
    for (size_t i = earlier.size(); i-- > 0;) state = reducer.merge(earlier[i][0], state);
    for (const uint64_t stop = std::min(end, next + leaf_steps); next < stop; ++next) {
      const auto at = p.steps.locate<Records::size>(operands, batch<uint64_t, 1>{p.in_memory(next)}, base)[0];
      const auto term = detail::evaluate_at(call.map, operands, at);
      const auto extras = detail::evaluate_at(reducer.operands, operands, at);
      const auto position = static_cast<int64_t>(next - first);
      own = reducer.add(own, term, {position, 1});
      detail::store(reducer.operands, operands, at,
                    detail::tabulate<1>([&](int) { return reducer.step(state, term[0], position, extras[0]); }));
    }
    if (next == end) break;
    for (uint64_t count = leaf; count % 2 == 0; count /= 2, earlier.pop_back())
      own = reducer.merge(earlier.back()[0], own);
    earlier.push_back({own});
  }
}

template <class Call>
void scan_on_host(const Call& call, const kernel_params<scan_params<uint64_t>>& made) {
  const scan_params<uint64_t>& p = made.params;
  const auto operands = detail::all_records<Call::operand_count>(made);
  const segment_offsets& cuts = p.offsets;
  const uint64_t rows = cuts.data ? static_cast<uint64_t>(cuts.count) : p.step_count / p.row_steps.value;
  const auto start_of = [&](uint64_t row) {
    return cuts.data ? static_cast<uint64_t>(cuts[static_cast<int64_t>(row)]) : row * p.row_steps.value;
  };
  [[maybe_unused]] const bool is_large = p.step_count * p.column_count >= uint64_t{min_parallel_elements};

  STRIDEWISE_DETAIL_PARALLEL_FOR
  for (uint64_t index = 0; index < rows * p.column_count; ++index) {
    const uint64_t begin = start_of(index / p.column_count);
    const uint64_t end = start_of(index / p.column_count + 1);
    detail::scan_row_on_host(call, p, operands, p.columns.locate(operands, index % p.column_count),
                             p.is_reversed ? p.step_count - end : begin, p.is_reversed ? p.step_count - begin : end);
  }
  const auto clear = [&](uint64_t begin, uint64_t end) {
    for (uint64_t i = begin * p.column_count; i < end * p.column_count; ++i) {
      const auto at =
          detail::plus(p.columns.locate(operands, i % p.column_count), p.steps.locate(operands, i / p.column_count));
      detail::fill<decltype(call.reducer.operands), 1>(operands, at, {});
    }
  };
  clear(0, start_of(0));
  clear(start_of(rows), p.step_count);
}

}  // namespace stridewise::detail
