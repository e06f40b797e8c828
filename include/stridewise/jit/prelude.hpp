// What a generated program is written in. These functions settle a call's types from its ports, as the
// verbs do from their typed operands.
#pragma once

#include "../functor/exponential_reducers.hpp"
#include "../functor/moments.hpp"
#include "../functor/norm_reducers.hpp"
#include "../functor/product.hpp"
#include "facts.hpp"

#ifdef __CUDACC_RTC__
#include "../kernel/map.cuh"
#include "../kernel/reduce_tiled.cuh"
#include "../kernel/rowwise.cuh"
#include "../kernel/rowwise_tiled.cuh"
#endif

namespace stridewise::detail {

/// What a name stands for, whether it is a type's or a constant's.
template <class T>
constexpr T named() {
  return T{};
}

template <const auto& Value>
constexpr auto named() {
  return Value;
}

/// Stands for a value that comes with each call. Marked, it differs from zero in every byte, which shows where it goes.
template <class T>
constexpr T placeholder(bool is_marked) {
  if constexpr (is_complex<T>) return is_marked ? T(1.1, 1.1) : T(0, 0);
  else if constexpr (cstd::is_floating_point_v<T>) return static_cast<T>(is_marked ? 1.1 : 0);
  else return static_cast<T>(is_marked ? -1 : 0);
}

/// A reducer, and the element types of its outputs.
template <class Reducer, class... Stored>
struct reducing_group {
  static_assert(is_reducer<Reducer>, "Stridewise: jit::reduce and jit::reduced take a reducer");
  static_assert(extra_count<Reducer> == 0, "Stridewise: a .then that is compiled at run time takes no inputs");
  Reducer reducer;
};

template <class... Stored, class Reducer>
constexpr reducing_group<Reducer, Stored...> reducing_into(const Reducer& reducer) {
  return {reducer};
}

template <class Precision, class Arguments, int First, class Reducer, class... Stored, int... O>
constexpr auto fold_into(const reducing_group<Reducer, Stored...>& group, indices<O...>) {
  using usual = accumulation<precision_of<Precision, Stored...>, (is_floating<Stored> && ...)>;
  auto inner = fold_maker<usual, Arguments>::make(group.reducer);
  static_assert(length_of<decltype(inner.finish(inner.identity(), 0, tuple<>{}))> == sizeof...(O),
                "Stridewise: a reducer needs one output for each of its results");
  using ports = mapping<pass_through, tuple<output_port<O, Stored>...>, tuple<>, First>;
  return output_fold<decltype(inner), ports>{inner, {}};
}

template <class Precision, class Arguments, int First>
constexpr no_columns fold_groups() {
  return {};
}

template <class Precision, class Arguments, int First, class Reducer, class... Stored, class... Rest>
constexpr auto fold_groups(const reducing_group<Reducer, Stored...>& group, const Rest&... rest) {
  auto first = detail::fold_into<Precision, Arguments, First>(group, make_indices<sizeof...(Stored)>{});
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    auto second = detail::fold_groups<Precision, Arguments, First + sizeof...(Stored)>(rest...);
    return pair_fold<decltype(first), decltype(second)>{first, second};
  }
}

template <class Precision, int Results, class Outputs, class F, class Inputs, class... Groups>
constexpr auto bind_map(const F& f, const Inputs& inputs, const Groups&... groups) {
  using Map = mapping<F, Outputs, Inputs>;
  if constexpr (check_functor<Map, Results, true>()) {
    auto fold = detail::fold_groups<Precision, results_t<Map>, term_operands<Map>>(groups...);
    return call_parts<Map, decltype(fold)>{{f, inputs}, fold, {}};
  }
}

template <class Precision, class Inputs, class F>
constexpr auto fold_of_rows(const F& f) {
  static_assert(compiles<reducer_t, F>, "Stridewise: jit::rowwise takes a functor with a member `reducer`");
  static_assert(extra_count<reducer_t<F>> == 0, "Stridewise: a row functor's .then takes no inputs");
  return fold_maker<accumulation<Precision, false>, tuple_result_t<row_term<F>, Inputs>>::make(detail::reducer_of(f));
}

template <class Precision, class Inputs, class F,
          class Fold = decltype(fold_of_rows<Precision, Inputs>(cstd::declval<F>()))>
using row_results_t = decltype(cstd::declval<Fold>().finish(cstd::declval<typename Fold::state>(), 0, tuple<>{}));

template <class Precision, int Results, class Outputs, int RowOutputs, class F, class Inputs, class... Groups>
constexpr auto bind_rows(const F& f, const Inputs& inputs, const Groups&... groups) {
  using Ports = mapping<F, Outputs, Inputs>;
  using seen = typename Ports::arguments;
  using arguments =
      decltype(cstd::tuple_cat(cstd::declval<row_results_t<Precision, seen, F>>(), cstd::declval<seen>()));
  static_assert(accepts<F, arguments>,
                "Stridewise: a row functor's const operator() takes each result of its reducer, then each input");
  if constexpr (check_result_count<F, arguments, Results>()) {
    auto fold = detail::fold_of_rows<Precision, seen>(f);
    auto columns =
        detail::fold_groups<Precision, tuple_result_t<F, arguments>, term_operands<Ports> + RowOutputs>(groups...);
    using Terms = mapping<row_term<F>, tuple<>, Inputs, Ports::first_input>;
    return call_parts<Terms, decltype(fold), decltype(columns)>{{{f}, inputs}, fold, columns};
  }
}

template <class F>
constexpr auto saving_each_row(const F& f) {
  return detail::reducer_of(f).of(row_term<F>{f}).then(save_row{});
}

/// `PerRow` has a flag for each gradient or tangent.
template <class Mode, class Chosen, class Inputs, bool IsReduction, bool... PerRow, class F>
constexpr auto derive(const F& f, int64_t row_length) {
  static_assert(IsReduction ? is_reducer<F> : compiles<reducer_t, F>,
                "Stridewise: jit::reduce differentiates a reducer, and jit::rowwise a row functor");
  using By = by_t<Chosen, Inputs>;
  constexpr int count = length_of<Inputs>;
  if constexpr (check_rates<Mode, F, By, Inputs, sizeof...(PerRow)>()) {
    if constexpr (is_reducer<F>) return derived_reduction<Mode, F, count, By>{f, row_length};
    else if constexpr (cstd::is_same_v<Mode, forward_mode>)
      return row_tangent<F, count, By>{{detail::reducer_over_inputs(f), row_length}};
    else return row_backward<F, count, By, PerRow...>{{detail::reducer_over_inputs(f), row_length}};
  }
}

}  // namespace stridewise::detail
