// Binds the derivative of a reducer or a row functor. Its arguments are the inputs, the state from sw::saving, then the
// gradients or tangents.
#pragma once

#include "../autodiff/saving.hpp"
#include "bind.hpp"

namespace stridewise::detail {

template <class... Args>
inline constexpr int state_among = find_state<stored_t<without_per_row_t<Args>>...>();

template <class Tuple>
struct seen_in;
template <class... Inputs>
struct seen_in<tuple<Inputs...>> : type_tag<seen_t<Inputs...>> {};

template <bool PerRow, class Argument>
auto per_row_if(const Argument& argument) {
  if constexpr (PerRow && is_view<Argument>) return stridewise::per_row(argument);
  else return argument;
}

template <bool IsCompact, class Mode, class F, class By, int N, class Outputs, int... A, int... R, class... Args>
auto bind_checked_derivative(const F& f, int64_t row_length, const Outputs& outputs, indices<A...>, indices<R...>,
                             const Args&... arguments) {
  constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
  if constexpr (is_reducer<F>) {
    const derived_reduction<Mode, F, N, By> slope{f, row_length};
    if constexpr (is_backward)
      return detail::bind_elementwise<IsCompact, true>(slope, outputs, detail::per_row_if<(A >= N)>(arguments)...);
    else
      return detail::bind_reduce<IsCompact, true>(sum_each{}.of(slope), outputs,
                                                  detail::per_row_if<A == N>(arguments)...);
  } else {
    using Backward = row_backward<F, N, By, is_per_row<element_t<N + 1 + R, tuple<Args...>>>...>;
    const cstd::conditional_t<is_backward, Backward, row_tangent<F, N, By>> row{
        {detail::reducer_over_inputs(f), row_length}};
    if constexpr (is_backward && (is_per_row<element_t<N + 1 + R, tuple<Args...>>> || ...))
      return detail::bind_rowwise<IsCompact>(row, outputs, detail::per_row_if<A == N>(arguments)..., position_input{});
    else return detail::bind_rowwise<IsCompact>(row, outputs, detail::per_row_if<A == N>(arguments)...);
  }
}

/// A reducer's backward pass is an elementwise call, its tangent a reduction, and a row functor's are row calls.
/// driver/rows.hpp marks the same operands as per row.
template <bool IsCompact, bool HasRows, class Mode, class F, class Chosen, class Outputs, class... Args>
auto bind_derivative(const derived<Mode, F, Chosen>& d, int64_t row_length, const Outputs& outputs,
                     const Args&... arguments) {
  constexpr int count = state_among<Args...>;
  constexpr int rates = int{sizeof...(Args)} - count - 1;
  if constexpr (count == 0 || rates < 1 || !(HasRows ? compiles<reducer_t, F> : is_reducer<F>)) {
    static_assert(
        never<F>,
        "Stridewise: sw::reduce differentiates a reducer, and sw::rowwise a row functor; they take its inputs, "
        "the state from sw::saving, then the gradients or tangents");
    return refused{};
  } else {
    using Inputs = typename seen_in<part_t<0, count, tuple<Args...>>>::type;
    using By = by_t<Chosen, Inputs>;
    if constexpr (!detail::check_rates<Mode, F, By, Inputs, rates>()) return refused{};
    else
      return detail::bind_checked_derivative<IsCompact, Mode, F, By, count>(
          d.f, row_length, outputs, make_indices<sizeof...(Args)>{}, make_indices<rates>{}, arguments...);
  }
}

}  // namespace stridewise::detail
