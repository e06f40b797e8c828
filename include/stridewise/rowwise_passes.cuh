// sw::rowwise as calls of the other two verbs, for rows that cannot stay on the chip.
#pragma once

#include "elementwise.cuh"
#include "functor/row.hpp"
#include "plan/row_shape.hpp"
#include "reduce.cuh"

namespace stridewise::detail {

/// An input at the first element of each row.
template <class Input>
Input first_of_rows(Input input, [[maybe_unused]] const row_shape& rows) {
  if constexpr (is_instance<Input, cast_input>) {
    input.input = detail::first_of_rows(input.input, rows);
  } else if constexpr (cstd::is_same_v<Input, random_input>) {
    input.shape = rows.shape;
  } else if constexpr (is_view<Input>) {
    const dims kept = rows.kept();
    for (int back = 1; back <= input.rank(); ++back) input = input.slice(-back, 0, extent_from_end(kept, back));
  }
  return input;
}

template <class Saved>
auto for_packs(const view<Saved>& saved) {
  if constexpr (sizeof(Saved) > max_packed_saved_bytes) return uniform_input<view<Saved>>{saved};
  else return saved;
}

/// Runs each step, and joins their explanations if that is what they give.
template <class... Steps>
auto in_turn(explain_t, const Steps&... steps) {
  explanation all;
  for (const explanation& step : {steps()...}) {
    all.launches.insert(all.launches.end(), step.launches.begin(), step.launches.end());
    all.scratch_bytes = std::max(all.scratch_bytes, step.scratch_bytes);
  }
  return all;
}

template <class Where, class... Steps>
void in_turn(const Where&, const Steps&... steps) {
  (steps(), ...);
}

/// The outputs numbered `Row` are written for each row, and those numbered `Mapped` by the second pass.
template <class Where, class Tuning, class F, class Axes, class Saved, class Outputs, int... Row, int... Mapped,
          class... Inputs>
auto rowwise_in_two_passes(const Where& where, const Tuning& tune, const F& f, const Axes& along, const row_shape& rows,
                           const view<Saved>& saved, const Outputs& outputs, indices<Row...>, indices<Mapped...>,
                           const Inputs&... inputs) {
  // With no elements no row is needed, though a reduced output may be.
  const bool has_rows = count_elements(rows.shape) > 0;
  const auto if_any_rows = [has_rows](const auto& step) {
    return [&step, has_rows] { return has_rows ? step() : decltype(step())(); };
  };
  const auto reduce_rows = [&] {
    return detail::run_reduce(where, tune, detail::reducer_of(f).of(row_term<F>{f}).then(save_row{}), along, saved, inputs...);
  };
  const auto map_firsts = [&] {
    if constexpr (sizeof...(Row) == 0) {
      return explanation{};
    } else {
      const auto per_row = stridewise::outputs(get<Row>(outputs).view.reshape(saved.shape())...);
      return detail::run_elementwise(where, compact_tuning(tune), resume_row<F, Row...>{f}, per_row,
                                     detail::first_of_rows(inputs, rows)..., saved);
    }
  };
  const auto map_all = [&] {
    if constexpr (sizeof...(Mapped) == 0) {
      return explanation{};
    } else {
      return detail::run_elementwise(where, tune, resume_row<F, Mapped...>{f},
                                     stridewise::outputs(get<Mapped>(outputs)...), inputs..., detail::for_packs(saved));
    }
  };
  return detail::in_turn(where, if_any_rows(reduce_rows), if_any_rows(map_firsts), map_all);
}

}  // namespace stridewise::detail
