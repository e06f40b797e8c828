// sw::rowwise: one reduction over each row, then a map that sees its results.
#pragma once

#include "bind/bind.hpp"
#include "bind/row_passes.hpp"
#include "driver/rowwise.hpp"
#include "elementwise.cuh"
#include "reduce.cuh"

namespace stridewise {
namespace detail {

/// A pass that the call has no use for compiles nothing.
template <class Where, bool IsUsed = true, class Call>
auto source_of(const Call& call) {
  return typed_source<cstd::conditional_t<IsUsed, Where, explain_t>, Call>(call);
}

template <class Where, class Rows>
explanation run_bound_rowwise(const Where& where, const tuning& tune, const Rows& rows, any_axes along,
                              call_operands& operands) {
  constexpr bool has_row_outputs = Rows::row_outputs::output_count > 0;
  constexpr bool has_others = Rows::map_type::output_count > 0 || facts_of<Rows>.columns.state_bytes > 0;
  auto sink = detail::sink_for(where);
  drive_rowwise(operands, along,
                {detail::source_of<Where>(rows), detail::source_of<Where>(detail::bind_row_reduction(rows)),
                 detail::source_of<Where, has_row_outputs>(detail::bind_first_elements(rows)),
                 detail::source_of<Where, has_others>(detail::bind_all_elements(rows))},
                sink, tune);
  return explanation_from(sink);
}

template <class Where, class Tuning, class F, class Axes, class Outputs, class... Inputs>
explanation run_rowwise(const Where& where, const Tuning& tune, const F& f, const Axes& along, const Outputs& given,
                        const Inputs&... inputs) {
  const auto outputs = detail::each_output(given);
  if constexpr (!is_one_of<Axes, axes, all_axes_t> || (is_list<Inputs> || ...)) {
    static_assert(
        never<F>,
        "Stridewise: sw::rowwise takes where to run, a functor, the axes, the outputs, then inputs that are no lists");
    return {};
  } else if constexpr (is_instance<F, derived>) {
    return run_derivative(cstd::true_type{}, where, tune, f, along, outputs, inputs...);  // in gradients.cuh
  } else {
    [[maybe_unused]] const auto rows = detail::bind_rowwise<Tuning::is_compact>(f, outputs, inputs...);
    if constexpr (is_refused<decltype(rows)>) {
      return {};
    } else {
      call_operands operands;
      detail::describe_call(operands, outputs, inputs...);
      return detail::run_bound_rowwise(where, tune, rows, along, operands);
    }
  }
}

}  // namespace detail

/// A row is the positions along `along`. Reduces `f.term(inputs...)` over each with `f.reducer`, then
/// stores `f(results..., inputs...)`. An output is a view, an `sw::per_row` or an `sw::reduced`.
template <class F, class Axes, class Outputs, class... Inputs>
void rowwise(const context& where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_rowwise(where, detail::usual_tuning, f, along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
void rowwise(host_t where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_rowwise(where, detail::usual_tuning, f, along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
[[nodiscard]] explanation rowwise(const explain_t& where, const F& f, const Axes& along, const Outputs& outputs,
                                  const Inputs&... inputs) {
  return detail::run_rowwise(where, detail::usual_tuning, f, along, outputs, inputs...);
}

}  // namespace stridewise
