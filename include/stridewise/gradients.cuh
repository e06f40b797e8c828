// Derivatives through the three verbs: sw::backward and sw::tangent of a functor, a reducer or a row
// functor, and sw::saving, with which the last two keep what those need.
#pragma once

#include "functor/saving.hpp"
#include "stridewise.cuh"

namespace stridewise {
namespace detail {

template <class Tuple>
struct seen_in;
template <class... Inputs>
struct seen_in<tuple<Inputs...>> : type_tag<seen_t<row_input_t<Inputs>...>> {};

/// The arguments of a derivative's call: `count` inputs, the state, then the gradients or tangents.
template <class Mode, class F, class Chosen, class... Args>
struct derivative_call {
  static constexpr int count = find_state<stored_t<without_per_row_t<Args>>...>();
  static constexpr int rate_count = int{sizeof...(Args)} - count - 1;

  const tuple<const Args&...> all;

  static constexpr bool check() {
    if constexpr (count == 0 || rate_count < 1) {
      static_assert(never<F>,
                    "Stridewise: the derivative of a reduction or a row functor takes its inputs, the state from "
                    "sw::saving, then the gradients or tangents");
      return false;
    } else {
      return detail::check_rates<Mode, F, by<>, inputs<>, rate_count>();
    }
  }

  template <int N = count>
  using inputs = typename seen_in<part_t<0, N, tuple<Args...>>>::type;
  template <int N = count>
  using by = by_t<Chosen, inputs<N>>;

  /// The rows of the inputs' broadcast shape.
  template <class Axes>
  row_shape rows(const Axes& along) const {
    return cstd::apply([&](const auto&... each) { return detail::find_rows(along, each...); },
                       detail::part<0, count>(all));
  }

  /// Calls `run(arguments...)`, in which the state is per row, and with `RatesPerRow` all that follows it.
  template <bool RatesPerRow, class Run, int... I>
  auto apply(const row_shape& rows, const Run& run, indices<I...>) const {
    return run(detail::for_rows(marked<(RatesPerRow ? I >= count : I == count)>(get<I>(all)), rows, I)...);
  }

  template <int... R>
  static constexpr auto backward_of_rows(indices<R...>) {
    return type_tag<row_backward<F, count, by<>, is_per_row<element_t<count + 1 + R, tuple<Args...>>>...>>{};
  }

 private:
  template <bool PerRow, class Argument>
  static auto marked(const Argument& argument) {
    if constexpr (PerRow && is_view<Argument>) return stridewise::per_row(argument);
    else return argument;
  }
};

template <class Where, class Tuning, class Mode, class Reducer, class Chosen, class Axes, class Outputs, class... Args>
auto reduce_derived(const Where& where, const Tuning& tune, const derived<Mode, Reducer, Chosen>& d, const Axes& along,
                    const Outputs& outputs, const Args&... arguments) {
  using Call = derivative_call<Mode, Reducer, Chosen, Args...>;
  if constexpr (Call::check()) {
    constexpr bool is_backward = cstd::is_same_v<Mode, reverse_mode>;
    const Call call{{arguments...}};
    const row_shape rows = call.rows(along);
    const derived_reduction<Mode, Reducer, Call::count, typename Call::template by<>> f{d.f, rows.length()};
    const auto run = [&](const auto&... each) {
      if constexpr (is_backward) return detail::run_elementwise(where, tune, f, outputs, each...);
      else return detail::run_reduce(where, tune, sum_each{}.of(f), along, outputs, each...);
    };
    return call.template apply<is_backward>(rows, run, make_indices<sizeof...(Args)>{});
  } else {
    return explanation{};
  }
}

template <class Where, class Tuning, class Mode, class F, class Chosen, class Axes, class Outputs, class... Args>
auto rowwise_derived(const Where& where, const Tuning& tune, const derived<Mode, F, Chosen>& d, const Axes& along,
                     const Outputs& outputs, const Args&... arguments) {
  using Call = derivative_call<Mode, F, Chosen, Args...>;
  if constexpr (Call::check()) {
    const Call call{{arguments...}};
    const row_shape rows = call.rows(along);
    const derived_row<F, Call::count> common{detail::reducer_over_inputs(d.f), rows.length()};
    const auto run = [&](const auto&... each) {
      if constexpr (cstd::is_same_v<Mode, forward_mode>) {
        const row_tangent<F, Call::count, typename Call::template by<>> f{common};
        return detail::run_rowwise(where, tune, f, along, outputs, each...);
      } else {
        const typename decltype(Call::backward_of_rows(make_indices<Call::rate_count>{}))::type f{common};
        if constexpr (decltype(f)::needs_position)
          return detail::run_rowwise(where, tune, f, along, outputs, each..., position_input{rows.axes});
        else return detail::run_rowwise(where, tune, f, along, outputs, each...);
      }
    };
    return call.template apply<false>(rows, run, make_indices<sizeof...(Args)>{});
  } else {
    return explanation{};
  }
}

}  // namespace detail

/// The type of the state that `sw::saving` gives, for inputs with these element types. An index counts as `int64_t`.
template <class F, class... Elements>
using state_of = detail::saved_state_of<::cuda::std::remove_cv_t<F>, detail::seen_t<view<const Elements>...>>;

}  // namespace stridewise
