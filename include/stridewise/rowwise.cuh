// sw::rowwise: a reduction over each row, or several in stages, then a map that sees their results.
#pragma once

#include "bind/bind.hpp"
#include "bind/row_passes.hpp"
#include "elementwise.cuh"
#include "reduce.cuh"

namespace stridewise {
namespace detail {

/// A pass that the call has no use for compiles nothing.
template <class Where, class Axes, class Call, bool IsUsed = true>
using pass_source = typed_source<cstd::conditional_t<IsUsed, Where, explain_t>, Call,
                                 is_segments<Axes> ? call_form::segments : call_form::arrays>;

template <class Where, class Rows, class Axes, class... Passes>
explanation run_row_sources(const Where& where, const tuning& tune, const Rows& rows, const Axes& along,
                            call_operands& operands, const Passes&... stages) {
  constexpr bool has_row_outputs = Rows::row_outputs::output_count > 0;
  constexpr bool has_others = Rows::map_type::output_count > 0 || facts_of<Rows>.columns.state_bytes > 0;
  auto firsts = detail::bind_first_elements(rows);
  auto all = detail::bind_all_elements(rows);
  const auto run = [&](const row_sources& sources) {
    return detail::run_driver<Rows>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
      drive_rowwise(own, along, sources, sink, tune);
    });
  };
  return run({pass_source<Where, axes, Rows, !is_segments<Axes>>(rows),
              pass_source<Where, Axes, decltype(firsts), has_row_outputs>(firsts),
              pass_source<Where, Axes, decltype(all), has_others>(all),
              {&static_cast<const kernel_source&>(pass_source<Where, Axes, Passes>(stages))...}});
}

template <class Where, class Rows>
explanation run_selection(const Where& where, const tuning& tune, const Rows& rows, any_axes along,
                          call_operands& operands) {
  int64_t k = 0;
  if constexpr (selection_of<Rows>.narrows) k = rows.top.k;
  return detail::run_driver<Rows>(where, tune, operands, [&](call_operands& own, launch_sink& sink) {
    drive_selection(own, along, k, typed_source<Where, Rows>(rows), sink, tune);
  });
}

template <class Where, class Rows, class Axes, int... Stage>
explanation run_bound_rowwise(const Where& where, const tuning& tune, const Rows& rows, const Axes& along,
                              call_operands& operands, indices<Stage...> = {}) {
  constexpr int stages = Rows::reducer_type::count;
  if constexpr (!suits_axes<Rows, Axes>()) return {};
  else if constexpr (selection_of<Rows>.exists()) return detail::run_selection(where, tune, rows, along, operands);
  else if constexpr (sizeof...(Stage) == 0)
    return detail::run_bound_rowwise(where, tune, rows, along, operands, make_indices<stages>{});
  else return detail::run_row_sources(where, tune, rows, along, operands, detail::bind_stage_pass<Stage>(rows)...);
}

template <class Where, class Tuning, class F, class Axes, class Outputs, class... Inputs>
explanation run_rowwise(const Where& where, const Tuning& tune, const F& f, const Axes& along, const Outputs& given,
                        const Inputs&... inputs) {
  [[maybe_unused]] const auto outputs = detail::each_output(given);
  if constexpr (!is_one_of<Axes, axes, all_axes_t, segment_axis> || (is_list<Inputs> || ...)) {
    static_assert(
        never<F>,
        "Stridewise: sw::rowwise takes where to run, a functor, the axes, the outputs, then inputs that are no lists");
    return {};
  } else if constexpr (has_pairs<Outputs> || (has_pairs<Inputs> || ...)) {
    const auto run = [&](const auto& tuned, const auto&... all) {
      return detail::run_rowwise(where, tuned, f, along, all...);
    };
    return detail::run_with_pairs<false>(tune, where.batch_invariant, run, outputs, inputs...);
  } else if constexpr (need_resolving<Outputs, Inputs...>) {
    return detail::run_rowwise(where, tune, f, along, resolver{}(given), resolver{}(inputs)...);
  } else if constexpr (is_instance<F, derived>) {
    return run_derivative(cstd::true_type{}, where, tune, f, along, outputs, inputs...);  // in gradients.cuh
  } else {
    [[maybe_unused]] const auto rows = detail::bind_rowwise<Tuning::is_compact>(f, outputs, inputs...);
    if constexpr (is_refused<decltype(rows)>) {
      return {};
    } else {
      call_operands operands;
      detail::describe_call(operands, outputs, inputs...);
      detail::prepare_if_indirect<Where, Outputs, Inputs...>(operands);
      return detail::run_bound_rowwise(where, tune, rows, along, operands);
    }
  }
}

}  // namespace detail

/// A row is the positions along `along`. Reduces `f.term(inputs...)` over each with `f.reducer`, which may be
/// `sw::stages`, then stores `f(results..., inputs...)`. An output is a view, an `sw::per_row` or an `sw::reduced`.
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
