// Binds the derivative of a reducer or a row functor. Its arguments are the inputs, the state from sw::saving, then the
// gradients or tangents.
#pragma once

#include "../autodiff/second_order.hpp"
#include "bind.hpp"

namespace stridewise::detail {

template <class... Args>
inline constexpr int state_among = find_state<stored_t<without_per_row_t<Args>>...>();

template <bool PerRow, class Argument>
auto per_row_if(const Argument& argument) {
  if constexpr (PerRow && is_view<Argument>) return stridewise::per_row(argument);
  else return argument;
}

template <class Precision, class Extras>
struct extras_seen_in;
template <class Precision, class... Extras>
struct extras_seen_in<Precision, tuple<Extras...>>
    : type_tag<tuple<typename decltype(detail::bind_input<Precision>(cstd::declval<Extras>()))::seen...>> {};

/// What a reducer's `.then` sees of its own inputs, beside others that are seen as `Inputs`.
template <class F, class Inputs>
using extras_seen = typename extras_seen_in<real_t<Inputs>, decltype(detail::extras_of(cstd::declval<F>()))>::type;

/// What the map of a functor or a row functor takes, or what a reducer gives, for inputs seen as `Inputs`.
template <class F, class Inputs>
auto map_arguments() {
  if constexpr (is_reducer<F>)
    return type_tag<typename saved_stages<F, Inputs>::template results<extras_seen<F, Inputs>>>{};
  else if constexpr (compiles<reducer_t, F>)
    return type_tag<joined_t<typename saved_stages<F, Inputs>::template results<tuple<>>, Inputs>>{};
  else return type_tag<Inputs>{};
}

/// The tuple of the results of any of those.
template <class F, class Inputs>
constexpr auto op_results() {
  if constexpr (keeps_top_k<F>) return op_results<narrowed_t<F, Inputs>, with_position_t<Inputs>>();
  else if constexpr (is_reducer<F>) return decltype(detail::map_arguments<F, Inputs>()){};
  else return type_tag<tuple_result_t<F, typename decltype(detail::map_arguments<F, Inputs>())::type>>{};
}

/// Says what is wrong with a derivative that is given `Rates` gradients or tangents, if anything is.
template <class Mode, class F, class By, class Inputs, int Rates>
constexpr bool check_rates() {
  using All = joined_t<Inputs, extras_seen<F, Inputs>>;
  if constexpr (!detail::is_differentiable_by(type_tag<All>{}, By{})) {
    detail::refuse_derivative(type_tag<All>{});
    return false;
  } else {
    using Of = smooth_indices<typename decltype(detail::op_results<F, Inputs>())::type>;
    constexpr bool matches = Rates == (cstd::is_same_v<Mode, forward_mode> ? By::size() : Of::size());
    static_assert(matches,
                  "Stridewise: sw::backward takes a gradient for each floating result, and sw::tangent a tangent "
                  "for each input that it is taken by");
    return matches;
  }
}

template <int Count, class Bind, class... Args>
auto with_positions(const Bind& bind, const Args&... arguments) {
  if constexpr (Count > 0) return detail::with_positions<Count - 1>(bind, arguments..., position_input{});
  else return bind(arguments...);
}

/// A reducer's backward pass is an elementwise call, and its tangent a reduction. All that is shaped like its results
/// is read once for a row.
template <bool IsCompact, class Mode, class Inputs, class F, int... By, class Outputs, int... A, int... E,
          class... Args>
auto bind_derived_reduction(const F& f, indices<By...>, int64_t row_length, const Outputs& outputs, indices<A...>,
                            indices<E...>, const Args&... arguments) {
  constexpr int N = length_of<Inputs>;
  constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
  constexpr bool has_position = saved_stages<F, Inputs>::needs_positions || ((By >= N) || ...);
  constexpr uint64_t per_row = (is_backward ? ~uint64_t{0} : bits_where<true, (By >= N)...>()) << N;
  const derived_reduction<Mode, F, N, indices<By...>, has_position> slope{f, row_length};
  const auto bind = [&](const auto&... all) {
    if constexpr (is_backward) return detail::bind_elementwise<IsCompact, true>(slope, outputs, all...);
    else return detail::bind_reduce<IsCompact, true>(sum_each{}.then(spread_batch{}).of(slope), outputs, all...);
  };
  [[maybe_unused]] const auto extras = detail::extras_of(f);
  return detail::with_positions<has_position>(bind, detail::per_row_if<(per_row >> A & 1) != 0>(arguments)...,
                                              detail::per_row_if<true>(get<E>(extras))...);
}

/// A row functor's derivatives are row calls. With tangents `Along` some inputs, it is the second. `G` numbers the
/// gradients among the arguments.
template <bool IsCompact, class Mode, class Inputs, class By, class Along, class F, class Outputs, int... A, int... G,
          class... Args>
auto bind_derived_row(const F& f, int64_t row_length, const Outputs& outputs, indices<A...>, indices<G...>,
                      const Args&... arguments) {
  constexpr int N = length_of<Inputs>;
  using All = tuple<Args...>;
  constexpr bool has_position = saved_stages<F, Inputs>::needs_positions || (is_per_row<element_t<G, All>> || ...);
  using Backward =
      cstd::conditional_t<Along::size() == 0, row_backward<F, N, By, has_position, is_per_row<element_t<G, All>>...>,
                          row_double_backward<F, N, By, Along, has_position, is_per_row<element_t<G, All>>...>>;
  const cstd::conditional_t<cstd::is_same_v<Mode, reverse_mode>, Backward, row_tangent<F, N, By, has_position>> row{
      {f, detail::stages_over_inputs(f), row_length}};
  const auto bind = [&](const auto&... all) { return detail::bind_rowwise<IsCompact>(row, outputs, all...); };
  return detail::with_positions<has_position>(bind, detail::per_row_if<A == N>(arguments)...);
}

/// A top-k's derivatives are those of the narrowed functor. The state has k elements in each row, and so have the
/// gradients that `G` numbers, or else the results' tangents. A gradient for each row goes to the element of rank 0.
template <bool IsCompact, class Mode, class Inputs, class By, class F, class... Outputs, int... G, class... Args>
auto bind_derived_top_k(const F& f, const tuple<const Outputs&...>& outputs, indices<G...>, const Args&... arguments) {
  constexpr int N = length_of<Inputs>;
  constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
  using All = tuple<Args...>;
  if constexpr (!check_selected_outputs<true, Outputs...>()) {
    return refused{};
  } else {
    auto inner = narrow(f, input_count<N>{});
    using Inner = decltype(inner);
    constexpr bool has_position = saved_stages<Inner, with_position_t<Inputs>>::needs_positions;
    constexpr bool has_rank = (is_per_row<element_t<G, All>> || ...);
    using Derivative =
        cstd::conditional_t<is_backward,
                            row_backward<Inner, N + 1, By, has_position + has_rank, is_per_row<element_t<G, All>>...>,
                            row_tangent<Inner, N + 1, By, has_position>>;
    const top_k_of<pass_through> top{detail::top_k_count(f), {}};
    const unplacing<Derivative> row{{{inner, detail::stages_over_inputs(inner), top.k}}};
    const auto bind = [&](const auto&... all) { return detail::bind_rowwise<IsCompact>(row, outputs, all...); };
    [[maybe_unused]] auto rows = detail::with_positions<has_position + has_rank>(bind, arguments...);
    if constexpr (is_refused<decltype(rows)>) {
      return refused{};
    } else {
      constexpr int stored = map_of<decltype(rows)>::output_count;
      constexpr uint64_t gradients = (0 | ... | (uint64_t{!is_per_row<element_t<G, All>>} << G));
      constexpr uint64_t inputs = uint64_t{1} << N | gradients | uint64_t{has_rank} << (sizeof...(Args) + has_position);
      return narrowing<decltype(rows), top_k_of<pass_through>, N,
                       inputs << stored | (is_backward ? 0 : (uint64_t{1} << stored) - 1), false>{rows, top};
    }
  }
}

/// What is differentiated: in `backward(tangent(f))` that is `f`, `along` the inputs of the tangent.
template <class Mode, class F>
struct derivative_of : type_tag<F> {
  template <class Inputs>
  using along = indices<>;
  static const F& functor(const F& f) { return f; }  // NOLINT(bugprone-return-const-ref-from-parameter)
};

template <class F, class Chosen>
struct derivative_of<reverse_mode, derived<forward_mode, F, Chosen>> : type_tag<F> {
  template <class Inputs>
  using along = by_t<Chosen, Inputs>;
  static const F& functor(const derived<forward_mode, F, Chosen>& tangent) { return tangent.f; }
};

template <bool IsCompact, bool HasRows, class Mode, class Given, class Chosen, class Outputs, class... Args>
auto bind_derivative(const derived<Mode, Given, Chosen>& d, int64_t row_length, const Outputs& outputs,
                     const Args&... arguments) {
  using Of = derivative_of<Mode, Given>;
  using F = typename Of::type;
  constexpr int count = state_among<Args...>;
  constexpr int end = sizeof...(Args);
  if constexpr (count == 0 || count + 1 >= end ||
                !(HasRows || keeps_top_k<F> ? compiles<reducer_t, F> : is_reducer<Given>)) {
    static_assert(
        never<F>,
        "Stridewise: sw::reduce differentiates a reducer, and sw::rowwise a row functor; they take its inputs, "
        "the state from sw::saving, then the gradients or tangents");
    return refused{};
  } else {
    using Inputs = typename seen_in<part_t<0, count, tuple<Args...>>>::type;
    using By = by_t<Chosen, Inputs>;
    using Along = typename Of::template along<Inputs>;
    constexpr int first = count + 1 + Along::size();
    constexpr make_indices<end> all;
    [[maybe_unused]] constexpr make_indices<(cstd::is_same_v<Mode, reverse_mode> && end > first ? end - first : 0)>
        gradients;
    if constexpr (!detail::check_rates<Mode, F, By, Inputs, end - first>()) {
      return refused{};
    } else if constexpr (is_scan<F>) {
      if constexpr (!check_scan_derivative<F>()) {
        return refused{};
      } else {
        const auto scan = detail::derivative_scan<Mode, count, By>(d.f);
        const auto bind = [&](const auto&... extras) {
          return detail::bind_reduce<IsCompact>(scan, outputs, arguments..., extras...);
        };
        return cstd::apply(bind, detail::extras_of(d.f));
      }
    } else if constexpr (keeps_top_k<F> && Along::size() > 0) {
      static_assert(never<F>, "Stridewise: sw::top_k has no second derivatives");
      return refused{};
    } else if constexpr (keeps_top_k<F>) {
      return detail::bind_derived_top_k<IsCompact, Mode, Inputs, By>(d.f, outputs, shifted<first>(gradients),
                                                                     arguments...);
    } else if constexpr (HasRows) {
      return detail::bind_derived_row<IsCompact, Mode, Inputs, By, Along>(Of::functor(d.f), row_length, outputs, all,
                                                                          shifted<first>(gradients), arguments...);
    } else {
      return detail::bind_derived_reduction<IsCompact, Mode, Inputs>(d.f, By{}, row_length, outputs, all,
                                                                     make_indices<extra_count<F>>{}, arguments...);
    }
  }
}

}  // namespace stridewise::detail
