// sw::saving, with which a reducer or a row functor keeps the state that its derivatives need.
#pragma once

#include "derived_scan.hpp"
#include "reducer_slopes.hpp"

namespace stridewise {
namespace detail {

template <class F, int... S>
constexpr auto stages_over_inputs(const F& f, indices<S...>) {
  const auto stages = detail::stages_of(f);
  return cstd::make_tuple(get<S>(stages).of(row_term<F, S>{f})...);
}

/// A tuple of the stages, each as a reducer of the earlier results and the inputs. A reducer is its own one stage.
template <class F>
constexpr auto stages_over_inputs(const F& f) {
  if constexpr (is_reducer<F>) return tuple<F>(f);
  else if constexpr (is_instance<F, derived> || is_instance<F, some_results>) return detail::stages_over_inputs(f.f);
  else return detail::stages_over_inputs(f, make_indices<stage_count<F>>{});
}

template <class F>
using stages_over_inputs_t = decltype(detail::stages_over_inputs(cstd::declval<F>()));

template <class First, class Rest>
struct kept_stages {
  First first;
  Rest rest;
};

/// The stages' states as one.
template <class First, class... Rest>
STRIDEWISE_FN auto join_states(const saved_state<First>& first, const saved_state<Rest>&... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return first;
  } else {
    const auto later = detail::join_states(rest...);
    return saved_state<kept_stages<First, decltype(later.state)>>{{first.state, later.state}};
  }
}

template <int Stage, int Stages, class State>
STRIDEWISE_FN auto state_of_stage(const saved_state<State>& all) {
  if constexpr (Stages == 1 || !is_instance<State, kept_stages>) return all;
  else if constexpr (Stage == 0) return saved_state<decltype(State::first)>{all.state.first};
  else return detail::state_of_stage<Stage - 1, Stages - 1>(saved_state<decltype(State::rest)>{all.state.rest});
}

/// The types of some stages as their derivatives bind them, for inputs that are seen as `Inputs`.
template <class Stages, class Inputs, class... Bound>
constexpr auto differentiable_stages() {
  if constexpr (sizeof...(Bound) == length_of<Stages>) {
    return type_tag<tuple<Bound...>>{};
  } else {
    using Next = decltype(detail::bind_differentiable(cstd::declval<element_t<sizeof...(Bound), Stages>>(),
                                                      type_tag<joined_t<finished_t<Bound>..., Inputs>>{}));
    return differentiable_stages<Stages, Inputs, Bound..., Next>();
  }
}

template <class F, class Inputs>
constexpr auto find_stages() {
  if constexpr (is_scan<F>) return type_tag<void>{};
  else return differentiable_stages<stages_over_inputs_t<F>, Inputs>();
}

/// Of a scan.
template <class F, class Inputs, class = typename decltype(find_stages<F, Inputs>())::type>
struct saved_stages {
  using bound = decltype(detail::bind_scan<accumulation<real_t<Inputs>>, Inputs>(cstd::declval<F>()));

  template <class Extras>
  using results = finished_t<bound, Extras>;
};

template <class F, class Inputs, class... Bound>
struct saved_stages<F, Inputs, tuple<Bound...>> {
  using state = decltype(detail::join_states(cstd::declval<saved_state<typename Bound::kept>>()...));
  static constexpr bool needs_positions = (Bound::slopes_need_positions() || ...);

  template <class Extras>
  using results = joined_t<finished_t<Bound, Extras>...>;
};

template <class F, class Inputs>
constexpr auto find_saved_state() {
  if constexpr (keeps_top_k<F>) {
    using OfRow = typename saved_stages<narrowed_t<F, Inputs>, with_position_t<Inputs>>::state;
    return type_tag<saved_state<placed<decltype(OfRow::state)>>>{};
  } else if constexpr (is_scan<F>) {
    using Bound = typename saved_stages<F, Inputs>::bound;
    return type_tag<result_t<save_before_step<F>, Bound, typename Bound::state, int64_t>>{};
  } else {
    return type_tag<typename saved_stages<F, Inputs>::state>{};
  }
}

template <class F, class Inputs>
using saved_state_of = typename decltype(find_saved_state<F, Inputs>())::type;

template <class... Stages>
constexpr staged<saving_reducer<Stages>...> saving_each(const tuple<Stages...>& stages) {
  const auto wrap = [](const Stages&... each) { return cstd::make_tuple(saving_reducer<Stages>{{}, each}...); };
  return {cstd::apply(wrap, stages)};
}

/// `F`, with its row's state as one more result. Each stage gives its own after its results, which `F` is not shown.
template <class F>
struct saving_row {
  static constexpr uint64_t per_row_inputs = per_row_inputs_of<F>;
  F f;
  decltype(detail::saving_each(cstd::declval<stages_over_inputs_t<F>>())) reducer;

  template <class... Args>
  STRIDEWISE_FN auto term(const Args&... arguments) const {
    return detail::select(tuple<Args...>(arguments...),
                          typename numbers_where<!is_instance<Args, saved_state>...>::type{});
  }

  template <class... Args>
  STRIDEWISE_FN auto operator()(const Args&... arguments) const {
    const auto states =
        detail::select(tuple<Args...>(arguments...), typename numbers_where<is_instance<Args, saved_state>...>::type{});
    const auto joined = cstd::apply([](const auto&... each) { return detail::join_states(each...); }, states);
    return cstd::tuple_cat(detail::as_tuple(detail::call_with(f, term(arguments...))), cstd::make_tuple(joined));
  }
};

template <class F, class Count>
constexpr auto narrow(const saving_row<F>& saving, Count count) {
  auto inner = narrow(saving.f, count);
  return placing<saving_row<decltype(inner)>>{{inner, detail::saving_each(detail::stages_over_inputs(inner))}};
}

template <class F>
constexpr F unwrapped(const saving_row<F>& saving) {
  return saving.f;
}

}  // namespace detail

/// A reducer or a row functor with one more result: the state that its derivatives need.
template <class F>
constexpr auto saving(const F& f) {
  if constexpr (detail::is_reducer<F>) return detail::saving_reducer<F>{{}, f};
  else return detail::saving_row<F>{f, detail::saving_each(detail::stages_over_inputs(f))};
}

}  // namespace stridewise
