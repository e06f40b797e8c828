// sw::rowwise: one reduction over each row, then a map that sees its results.
#pragma once

#include "exec/bind_rows.hpp"
#include "exec/row_executors.cuh"
#include "rowwise_passes.cuh"

namespace stridewise {
namespace detail {

/// One fold for all the reduced outputs, if there are any.
template <class Precision, class Arguments, int First, class... Bindings>
auto join_row_folds(const Bindings&... bindings) {
  if constexpr (sizeof...(Bindings) == 0) {
    return no_columns{};
  } else {
    cstd::array<output_group, sizeof...(Bindings)> groups;
    return detail::join_folds<Precision, Arguments, First>(groups.data(), bindings...);
  }
}

template <class Where, class Tuning, class F, class Axes, class... Outputs, int... O, int... Whole, int... Row,
          class... Inputs>
auto rowwise_into(const Where& where, const Tuning& tune, const F& f, const Axes& along,
                  const tuple<const Outputs&...>& outputs, indices<O...>, indices<Whole...>, indices<Row...> rows,
                  const Inputs&... inputs) {
  using precision = call_precision<tuple<Outputs...>, Inputs...>;
  using types = tuple<without_per_row_t<Outputs>...>;
  using Ports =
      decltype(detail::make_mapping<precision, tuple<output_port<Whole, stored_t<element_t<Whole, types>>>...>>(
          f, inputs...));
  using RowPorts =
      mapping<pass_through, tuple<output_port<Row, stored_t<element_t<Row, types>>>...>, tuple<>, term_operands<Ports>>;
  const auto terms = detail::make_mapping<precision, tuple<>, Ports::first_input>(row_term<F>{f}, inputs...);
  auto fold =
      fold_maker<accumulation<precision, false>, results_t<cstd::remove_const_t<decltype(terms)>>>::make(detail::reducer_of(f));
  using arguments =
      decltype(cstd::tuple_cat(fold.finish(fold.identity(), 0, tuple<>{}), cstd::declval<typename Ports::arguments>()));

  if constexpr (!accepts<F, arguments>) {
    static_assert(never<F>,
                  "Stridewise: a row functor's const operator() takes each result of its reducer, then each input");
    return explanation{};
  } else if constexpr (!check_result_count<F, arguments, sizeof...(O)>()) {
    return explanation{};
  } else {
    const auto run = [&](const auto&... bindings) {
      constexpr int count = (RowPorts::end + ... + cstd::decay_t<decltype(bindings)>::operand_count);
      batch<operand, count> operands;
      operand* next = operands.data();
      (detail::describe_operand(*next++, get<Whole>(outputs), role::output, Whole), ...);
      next = detail::describe_operands(next, role::input, 0, whole_shape, inputs...) + counter_count;
      (detail::describe_operand(*next++, get<Row>(outputs).view, role::output, Row, 0), ...);
      int groups = 0;
      ((next = bindings.describe(next, ++groups)), ...);

      const row_shape lines = detail::check_rows(operands, along, groups);
      if constexpr (sizeof...(Row) > 0) refuse_empty_rows(operands[RowPorts::first_output], lines);
      const auto in_two_passes = [&](const auto& on, auto* saved) {
        return detail::rowwise_in_two_passes(on, tune, f, along, lines, view(saved, lines.kept()), outputs, rows,
                                             typename numbers_where<!is_per_row<Outputs>...>::type{},
                                             detail::settle_scalar<precision>(inputs)...);
      };
      // Positions also keep the rows from being reversed, so that each one's first element stays first.
      if (decltype(fold)::needs_positions || sizeof...(Row) > 0)
        operands[position_counter<Ports>].kind = role::position;
      if (sizeof...(Row) > 0) operands[result_counter<Ports>].kind = role::result_number;
      auto columns = detail::join_row_folds<precision, tuple_result_t<F, arguments>, RowPorts::end>(bindings...);
      using Job =
          row_job<F, Ports, RowPorts, decltype(fold), decltype(columns), count, Tuning, decltype(in_two_passes)>;
      return detail::execute(
          where, Job{terms, fold, columns, tune, simplify(operands, lines.shape, lines.axes), in_two_passes});
    };
    return cstd::apply(run, cstd::tuple_cat(detail::bind_if_reduced<O>(get<O>(outputs))...));
  }
}

template <class F, class Axes, class... Inputs>
constexpr bool check_rowwise() {
  if constexpr (!compiles<reducer_t, F> || !is_one_of<Axes, axes, all_axes_t> || sizeof...(Inputs) == 0 ||
                (is_list<Inputs> || ...)) {
    static_assert(never<F>,
                  "Stridewise: sw::rowwise takes where to run, a functor with a member `reducer`, the axes, the "
                  "outputs, and one input or more, none a list");
    return false;
  } else {
    static_assert(extra_count<reducer_t<F>> == 0,
                  "Stridewise: a row functor's .then takes no inputs; give them to the call");
    return extra_count<reducer_t<F>> == 0 && (check_input(type_tag<Inputs>{}) && ...);
  }
}

template <class Where, class Tuning, class F, class Axes, class... Outputs, class... Inputs>
auto rowwise_checked(const Where& where, const Tuning& tune, const F& f, const Axes& along,
                     const tuple<const Outputs&...>& outputs, const Inputs&... inputs) {
  if constexpr (check_rowwise<F, Axes, Inputs...>() && check_outputs<without_per_row_t<Outputs>...>()) {
    return detail::rowwise_into(where, tune, f, along, outputs, make_indices<sizeof...(Outputs)>{},
                                typename numbers_where<is_view<Outputs>...>::type{},
                                typename numbers_where<is_per_row<Outputs>...>::type{}, inputs...);
  } else {
    return explanation{};
  }
}

template <class Where, class Tuning, class F, class Axes, class Outputs, int... I, class... Inputs>
auto rowwise_with_uniforms(const Where& where, const Tuning& tune, const F& f, const Axes& along,
                           const Outputs& outputs, indices<I...>, const Inputs&... inputs) {
  const row_shape rows = detail::find_rows(along, inputs...);
  return detail::rowwise_checked(where, tune, f, along, outputs, detail::for_rows(inputs, rows, I)...);
}

template <class Where, class Tuning, class F, class Axes, class Outputs, class... Inputs>
auto run_rowwise(const Where& where, const Tuning& tune, const F& f, const Axes& along, const Outputs& outputs,
                 const Inputs&... inputs) {
  if constexpr (is_instance<F, derived>) {
    return rowwise_derived(where, tune, f, along, outputs, inputs...);  // in gradients.cuh
  } else if constexpr ((is_per_row<Inputs> || ...)) {
    return detail::rowwise_with_uniforms(where, tune, f, along, detail::each_output(outputs),
                                         make_indices<sizeof...(Inputs)>{}, inputs...);
  } else {
    return detail::rowwise_checked(where, tune, f, along, detail::each_output(outputs), inputs...);
  }
}

}  // namespace detail

/// A row is the positions along `along`. Reduces `f.term(inputs...)` over each with `f.reducer`, then
/// stores `f(results..., inputs...)`. An output is a view, an `sw::per_row` or an `sw::reduced`.
template <class F, class Axes, class Outputs, class... Inputs>
void rowwise(const context& where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_rowwise(where, detail::tuning{}, f, along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
void rowwise(host_t where, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  detail::run_rowwise(where, detail::tuning{}, f, along, outputs, inputs...);
}

template <class F, class Axes, class Outputs, class... Inputs>
[[nodiscard]] explanation rowwise(explain_t where, const F& f, const Axes& along, const Outputs& outputs,
                                  const Inputs&... inputs) {
  return detail::run_rowwise(where, detail::tuning{}, f, along, outputs, inputs...);
}

}  // namespace stridewise
