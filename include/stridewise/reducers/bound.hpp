// A reducer with its types settled, in the one form that every kernel runs: a bound reducer.
//
//     state identity();
//     state add(state, batch<Arguments, N>, positions);
//     state merge(state, state);
//     tuple<Results...> finish(state, count, extras);    // extras: the inputs of every `.then`
//     kept keep(state, count);                           // what its derivatives need,
//     final_state restore(kept);                         // and what they make of that, which `finish` takes too
#pragma once

#include "../scalar/convert.hpp"
#include "reducer.hpp"

namespace stridewise::detail {

/// Where a batch's terms stand among the reduced elements. The step is positive.
struct positions {
  int64_t first;
  int64_t step;
};

struct nothing_kept {};

template <class R, class T>
using typed_identity_t = decltype(cstd::declval<const R&>().template identity<T>());
template <class R, class... Args>
using add_t = decltype(cstd::declval<const R&>().add(cstd::declval<Args>()...));
template <class R, class... Args>
using add_pack_t = decltype(cstd::declval<const R&>().add_pack(cstd::declval<Args>()...));
template <class R, class... Args>
using finish_t = decltype(cstd::declval<const R&>().finish(cstd::declval<Args>()...));
template <class R, class State>
using merge_t = decltype(cstd::declval<const R&>().merge(cstd::declval<State>(), cstd::declval<State>()));
template <class R, class State>
using condense_t = decltype(cstd::declval<const R&>().condense(cstd::declval<State>(), int64_t{}));

template <class R, class State, class T>
inline constexpr bool derives_by_position =
    !compiles<derivative_t, R, State, T, int64_t> && (compiles<derivative_t, R, State, T, term_position> ||
                                                      compiles<derivative_t, R, State, T, int64_t, term_position> ||
                                                      compiles<derivative_t, R, State, T, term_position, int64_t>);

template <class R, class State, class T>
inline constexpr bool adds = compiles<add_t, R, State, T> || compiles<add_t, R, State, T, int64_t>;

/// The accumulator type that goes with terms of type `T`: for several inputs a number, if `add` takes such a state.
template <class R, class T, class = void>
struct identity_argument : type_tag<T> {};
template <class... Ts>
using number_for = cstd::conditional_t<(cstd::is_integral_v<Ts> && ...), int64_t, precision_of<Ts...>>;
template <class R, class... Ts>
struct identity_argument<R, tuple<Ts...>,
                         cstd::enable_if_t<adds<R, typed_identity_t<R, number_for<Ts...>>, tuple<Ts...>>>>
    : type_tag<number_for<Ts...>> {};

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class T, class Reducer>
STRIDEWISE_FN auto identity_of(const Reducer& reducer) {
  using Accumulator = typename identity_argument<Reducer, T>::type;
  if constexpr (compiles<typed_identity_t, Reducer, Accumulator>) return reducer.template identity<Accumulator>();
  else return reducer.identity();
}

template <class Reducer, class T>
using state_for = decltype(detail::identity_of<T>(cstd::declval<Reducer>()));

template <class Reducer, class State>
STRIDEWISE_FN auto condensed([[maybe_unused]] const Reducer& reducer, const State& state,
                             [[maybe_unused]] int64_t count) {
  if constexpr (compiles<condense_t, Reducer, State>) return reducer.condense(state, count);
  else return state;
}

/// One reducer over terms that arrive as `T`.
template <class Reducer, class T>
struct bound_leaf {
  using state = state_for<Reducer, T>;
  using final_state = decltype(detail::condensed(cstd::declval<Reducer>(), cstd::declval<state>(), 0));
  static constexpr bool needs_positions = compiles<add_t, Reducer, state, T, int64_t>;
  static constexpr bool allows_empty = Reducer::allows_empty;
  static constexpr bool is_saved = Reducer::is_saved;
  using kept = cstd::conditional_t<is_saved, final_state, nothing_kept>;

  Reducer reducer;

  STRIDEWISE_FN static constexpr bool slopes_need_positions() { return derives_by_position<Reducer, final_state, T>; }

  /// How many results the leaves give, before any `.then`.
  STRIDEWISE_FN static constexpr int leaf_results() {
    return length_of<decltype(cstd::declval<bound_leaf>().finish(cstd::declval<state>(), 0, tuple<>{}))>;
  }

  STRIDEWISE_FN state identity() const { return detail::identity_of<T>(reducer); }

  template <class Arguments, size_t N>
  STRIDEWISE_FN state add(state s, const cstd::array<Arguments, N>& items, positions at) const {
    return add(s, items, at, make_indices<N>{});
  }

  STRIDEWISE_FN state merge(const state& a, const state& b) const { return reducer.merge(a, b); }

  template <class State, class Extras>
  STRIDEWISE_FN auto finish(const State& s, int64_t count, [[maybe_unused]] const Extras& extras) const {
    if constexpr (!cstd::is_same_v<State, final_state>) return finish(reducer.condense(s, count), count, extras);
    else if constexpr (compiles<finish_t, Reducer, State, int64_t>) return detail::as_tuple(reducer.finish(s, count));
    else return detail::as_tuple(reducer.finish(s));
  }

  STRIDEWISE_FN kept keep([[maybe_unused]] const state& s, [[maybe_unused]] int64_t count) const {
    if constexpr (is_saved) return detail::condensed(reducer, s, count);
    else return {};
  }

  /// No slope may depend on a state that is not saved. With NaN in its place, one that does shows.
  STRIDEWISE_FN final_state restore([[maybe_unused]] const kept& k) const {
    if constexpr (is_saved) return k;
    else if constexpr (cstd::is_floating_point_v<final_state>) return cstd::numeric_limits<final_state>::quiet_NaN();
    else return detail::condensed(reducer, identity(), 0);
  }

 private:
  /// A function that returns several values gives a term that is a tuple.
  template <class Arguments>
  STRIDEWISE_FN static T term(const Arguments& item) {
    if constexpr (length_of<Arguments> == 1) return stridewise::convert<T>(get<0>(item));
    else return item;
  }

  template <class Items, int... J>
  STRIDEWISE_FN state add(state s, const Items& items, positions at, indices<J...>) const {
    using terms = batch<T, sizeof...(J)>;
    if constexpr (sizeof...(J) > 1 && compiles<add_pack_t, Reducer, state, terms, int64_t, int64_t>) {
      return reducer.add_pack(s, terms{term(items[J])...}, at.first, at.step);
    } else if constexpr (sizeof...(J) > 1 && compiles<add_pack_t, Reducer, state, terms>) {
      return reducer.add_pack(s, terms{term(items[J])...});
    } else if constexpr (needs_positions) {
      ((s = reducer.add(s, term(items[J]), at.first + J * at.step)), ...);
      return s;
    } else {
      ((s = reducer.add(s, term(items[J]))), ...);
      return s;
    }
  }
};

STRIDEWISE_DETAIL_END_USER_CALLS

/// `.of(f)`
template <class Inner, class F>
struct bound_of : Inner {
  using typename Inner::state;
  F f;

  template <class Arguments, size_t N>
  STRIDEWISE_FN state add(state s, const cstd::array<Arguments, N>& items, positions at) const {
    return Inner::add(s, map(items, make_indices<N>{}), at);
  }

 private:
  template <class Items, int... J>
  STRIDEWISE_FN auto map(const Items& items, indices<J...>) const {
    using term = decltype(detail::as_tuple(detail::call_with(f, items[0])));
    return batch<term, sizeof...(J)>{detail::as_tuple(detail::call_with(f, items[J]))...};
  }
};

/// `.then(g, inputs...)`, whose inputs are the call's extras number `Extra...`.
template <class Inner, class G, int... Extra>
struct bound_then : Inner {
  G g;

  template <class State, class Extras>
  STRIDEWISE_FN auto finish(const State& s, int64_t count, const Extras& extras) const {
    const auto results = Inner::finish(s, count, extras);
    auto arguments = cstd::tuple_cat(results, cstd::make_tuple(beside(results, get<Extra>(extras))...));
    static_assert(
        accepts<G, decltype(arguments)>,
        "Stridewise: the function of .then must take each result of the reducer, then each of its own inputs");
    if constexpr (accepts<G, decltype(arguments)>) return detail::as_tuple(detail::call_with(g, arguments));
    else return results;
  }

 private:
  /// Integer terms can give a double where no operand is one, and `g` should see one precision.
  template <class... Results, class T>
  STRIDEWISE_FN static auto beside(const tuple<Results...>&, const T& extra) {
    if constexpr (cstd::is_same_v<T, float>) return static_cast<precision_of<Results...>>(extra);
    else return extra;
  }
};

/// `.with_count()`
template <class Inner>
struct bound_counted : Inner {
  template <class State, class Extras>
  STRIDEWISE_FN auto finish(const State& s, int64_t count, const Extras& extras) const {
    return cstd::tuple_cat(Inner::finish(s, count, extras), tuple<int64_t>(count));
  }
};

/// `pooled(inner)`, for terms of `K` values.
template <class Inner, int K>
struct bound_pooling : Inner {
  using typename Inner::state;

  template <int Value = 0, class Arguments, size_t N>
  STRIDEWISE_FN state add(state s, const cstd::array<Arguments, N>& items, positions at) const {
    s = Inner::add(s, values<Value>(items, make_indices<N>{}), {at.first * K + Value, at.step * K});
    if constexpr (Value + 1 < K) return add<Value + 1>(s, items, at);
    else return s;
  }

  template <class State, class Extras>
  STRIDEWISE_FN auto finish(const State& s, int64_t count, const Extras& extras) const {
    return Inner::finish(s, count * K, extras);
  }

  STRIDEWISE_FN auto keep(const state& s, int64_t count) const { return Inner::keep(s, count * K); }

 private:
  template <int Value, class Items, int... J>
  STRIDEWISE_FN static auto values(const Items& items, indices<J...>) {
    return batch<decltype(detail::part<0, 1>(items[0])), sizeof...(J)>{detail::part<Value, Value + 1>(items[J])...};
  }
};

/// `fuse(first, second)`. More parts nest in the second.
template <class First, class Second>
struct bound_pair {
  struct state {
    typename First::state first;
    typename Second::state second;
  };
  struct final_state {
    typename First::final_state first;
    typename Second::final_state second;
  };
  static constexpr bool needs_positions = First::needs_positions || Second::needs_positions;
  static constexpr bool allows_empty = First::allows_empty && Second::allows_empty;
  static constexpr bool is_saved = First::is_saved || Second::is_saved;

  // An empty member would still take room.
  struct both_kept {
    typename First::kept first;
    typename Second::kept second;
  };
  using kept = cstd::conditional_t<!Second::is_saved, typename First::kept,
                                   cstd::conditional_t<!First::is_saved, typename Second::kept, both_kept>>;

  First first;
  Second second;

  STRIDEWISE_FN static constexpr int leaf_results() { return First::leaf_results() + Second::leaf_results(); }
  STRIDEWISE_FN static constexpr bool slopes_need_positions() {
    return First::slopes_need_positions() || Second::slopes_need_positions();
  }

  STRIDEWISE_FN state identity() const { return {first.identity(), second.identity()}; }

  template <class Items>
  STRIDEWISE_FN state add(const state& s, const Items& items, positions at) const {
    return {first.add(s.first, items, at), second.add(s.second, items, at)};
  }

  STRIDEWISE_FN state merge(const state& a, const state& b) const {
    return {first.merge(a.first, b.first), second.merge(a.second, b.second)};
  }

  template <class State, class Extras>
  STRIDEWISE_FN auto finish(const State& s, int64_t count, const Extras& extras) const {
    return cstd::tuple_cat(first.finish(s.first, count, extras), second.finish(s.second, count, extras));
  }

  STRIDEWISE_FN kept keep(const state& s, int64_t count) const {
    if constexpr (!Second::is_saved) return first.keep(s.first, count);
    else if constexpr (!First::is_saved) return second.keep(s.second, count);
    else return {first.keep(s.first, count), second.keep(s.second, count)};
  }

  STRIDEWISE_FN final_state restore(const kept& k) const {
    if constexpr (!Second::is_saved) return {first.restore(k), second.restore({})};
    else if constexpr (!First::is_saved) return {first.restore({}), second.restore(k)};
    else return {first.restore(k.first), second.restore(k.second)};
  }
};

template <class Bound, class Extras = tuple<>>
using finished_t =
    decltype(cstd::declval<Bound>().finish(cstd::declval<typename Bound::state>(), 0, cstd::declval<Extras>()));

/// The reducers of a row's stages.
template <class... Stages>
struct bound_stages {
  static constexpr int count = sizeof...(Stages);
  static constexpr bool needs_positions = (Stages::needs_positions || ...);
  static constexpr bool allows_empty = (Stages::allows_empty && ...);
  using results = joined_t<finished_t<Stages>...>;

  /// Room for any stage's.
  struct alignas(greatest_of(alignof(typename Stages::state)...)) state {
    char bytes[greatest_of(sizeof(typename Stages::state)...)];
  };

  tuple<Stages...> each;
};

/// A stage that is a pass of its own, and so has one result to save.
template <class Inner>
struct bound_stage_pass : Inner {
  using saved = saved_row<finished_t<Inner>>;

  template <class Extras>
  STRIDEWISE_FN tuple<saved> finish(const typename Inner::state& s, int64_t count, const Extras& extras) const {
    const auto results = Inner::finish(s, count, extras);
    return tuple<saved>(detail::from_bytes<saved>(&results));
  }
};

/// What a forward pass leaves for its derivatives.
template <class State>
struct saved_state {
  State state;
};

/// `sw::saving`: the final state is one more result.
template <class Inner>
struct bound_saving : Inner {
  using typename Inner::state;

  template <class Extras>
  STRIDEWISE_FN auto finish(const state& s, int64_t count, const Extras& extras) const {
    using saved = saved_state<typename Inner::kept>;
    return cstd::tuple_cat(Inner::finish(s, count, extras), tuple<saved>(saved{Inner::keep(s, count)}));
  }
};

/// A bound reducer with somewhere to put its results: `Operands` holds its outputs and its extras.
template <class Inner, class Operands>
struct bound_output : Inner {
  Operands operands;
};

}  // namespace stridewise::detail
