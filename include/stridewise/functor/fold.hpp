// A reducer with its types settled, in the one form that every kernel runs: a fold.
//
//     state identity();
//     state add(state, batch<Arguments, N>, positions);
//     state merge(state, state);
//     tuple<Results...> finish(state, count, extras);    // extras: the inputs of every `.then`
#pragma once

#include "../scalar/convert.hpp"
#include "reducer.hpp"

namespace stridewise::detail {

/// Where a batch's terms stand among the reduced elements. The step is positive.
struct positions {
  int64_t first;
  int64_t step;
};

/// What a call's operands say of the type to accumulate in.
template <class Precision, bool FloatingOutputs>
struct accumulation {
  template <class Term>
  using integer = cstd::conditional_t<
      FloatingOutputs, double,
      cstd::conditional_t<cstd::is_unsigned_v<Term> && !cstd::is_same_v<Term, bool>, uint64_t, int64_t>>;
  template <class Term>
  using usual = cstd::conditional_t<cstd::is_integral_v<Term>, integer<Term>,
                                    with_precision<Term, precision_of<Precision, Term>>>;
};

template <class R, class T>
using typed_identity_t = decltype(cstd::declval<const R&>().template identity<T>());
template <class R, class... Args>
using add_t = decltype(cstd::declval<const R&>().add(cstd::declval<Args>()...));
template <class R, class... Args>
using add_pack_t = decltype(cstd::declval<const R&>().add_pack(cstd::declval<Args>()...));
template <class R, class... Args>
using finish_t = decltype(cstd::declval<const R&>().finish(cstd::declval<Args>()...));

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class T, class Reducer>
STRIDEWISE_FN auto identity_of(const Reducer& reducer) {
  if constexpr (compiles<typed_identity_t, Reducer, T>) return reducer.template identity<T>();
  else return reducer.identity();
}

/// One reducer over terms that arrive as `T`.
template <class Reducer, class T>
struct leaf_fold {
  using state = decltype(detail::identity_of<T>(cstd::declval<Reducer>()));
  static constexpr bool needs_positions = compiles<add_t, Reducer, state, T, int64_t>;
  static constexpr bool allows_empty = Reducer::allows_empty;

  Reducer reducer;

  STRIDEWISE_FN state identity() const { return detail::identity_of<T>(reducer); }

  template <class Arguments, size_t N>
  STRIDEWISE_FN state add(state s, const cstd::array<Arguments, N>& items, positions at) const {
    return add(s, items, at, make_indices<N>{});
  }

  STRIDEWISE_FN state merge(const state& a, const state& b) const { return reducer.merge(a, b); }

  template <class Extras>
  STRIDEWISE_FN auto finish(const state& s, int64_t count, const Extras&) const {
    if constexpr (compiles<finish_t, Reducer, state, int64_t>) return detail::as_tuple(reducer.finish(s, count));
    else return detail::as_tuple(reducer.finish(s));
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
struct of_fold : Inner {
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
struct then_fold : Inner {
  using typename Inner::state;
  G g;

  template <class Extras>
  STRIDEWISE_FN auto finish(const state& s, int64_t count, const Extras& extras) const {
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

/// `fuse(first, second)`. More parts nest in the second.
template <class First, class Second>
struct pair_fold {
  struct state {
    typename First::state first;
    typename Second::state second;
  };
  static constexpr bool needs_positions = First::needs_positions || Second::needs_positions;
  static constexpr bool allows_empty = First::allows_empty && Second::allows_empty;

  First first;
  Second second;

  STRIDEWISE_FN state identity() const { return {first.identity(), second.identity()}; }

  template <class Items>
  STRIDEWISE_FN state add(const state& s, const Items& items, positions at) const {
    return {first.add(s.first, items, at), second.add(s.second, items, at)};
  }

  STRIDEWISE_FN state merge(const state& a, const state& b) const {
    return {first.merge(a.first, b.first), second.merge(a.second, b.second)};
  }

  template <class Extras>
  STRIDEWISE_FN auto finish(const state& s, int64_t count, const Extras& extras) const {
    return cstd::tuple_cat(first.finish(s.first, count, extras), second.finish(s.second, count, extras));
  }
};

/// A fold with somewhere to put its results: `Ports` holds its outputs and its extras.
template <class Inner, class Ports>
struct output_fold : Inner {
  Ports ports;
};

/// The inputs of every `.then` in a reducer, in the order that they were written.
template <class Reducer>
auto extras_of(const Reducer& reducer) {
  if constexpr (is_instance<Reducer, mapped>) {
    return detail::extras_of(reducer.inner);
  } else if constexpr (is_instance<Reducer, finished>) {
    return cstd::tuple_cat(detail::extras_of(reducer.inner), reducer.inputs);
  } else if constexpr (is_instance<Reducer, fused>) {
    return cstd::apply([](const auto&... parts) { return cstd::tuple_cat(detail::extras_of(parts)...); },
                       reducer.parts);
  } else {
    return tuple<>{};
  }
}

template <class Reducer>
inline constexpr int extra_count = length_of<decltype(detail::extras_of(cstd::declval<Reducer>()))>;

/// Takes the place of a function that cannot be called, so that no second error follows.
struct stand_in {
  template <class... Ts>
  STRIDEWISE_FN float operator()(const Ts&...) const {
    return 0;
  }
};

/// Makes the fold of a reducer that is given `Arguments`, and whose extras start at `FirstExtra`.
template <class Accumulation, class Arguments, int FirstExtra = 0>
struct fold_maker {
  template <class Reducer>
  static auto make(const Reducer& reducer) {
    using term = cstd::conditional_t<length_of<Arguments> == 1, element_t<0, Arguments>, Arguments>;
    using T = typename Reducer::template accumulator<term, typename Accumulation::template usual<term>>;
    return leaf_fold<Reducer, T>{reducer};
  }

  template <class Reducer, class F>
  static auto make(const mapped<Reducer, F>& reducer) {
    static_assert(accepts<F, Arguments>, "Stridewise: the function of .of must take one argument for each input");
    if constexpr (accepts<F, Arguments>) {
      using terms = decltype(detail::as_tuple(detail::call_with(reducer.f, cstd::declval<Arguments>())));
      auto inner = fold_maker<Accumulation, terms, FirstExtra>::make(reducer.inner);
      return of_fold<decltype(inner), F>{inner, reducer.f};
    } else {
      return make(reducer.inner.of(stand_in{}));
    }
  }

  template <class Reducer, class G, class... Inputs>
  static auto make(const finished<Reducer, G, Inputs...>& reducer) {
    return then<FirstExtra + extra_count<Reducer>>(make(reducer.inner), reducer.g, make_indices<sizeof...(Inputs)>{});
  }

  template <class... Reducers>
  static auto make(const fused<Reducers...>& reducer) {
    return cstd::apply([](const auto&... parts) { return pair_up(parts...); }, reducer.parts);
  }

  template <class Reducer, class... Rest>
  static auto pair_up(const Reducer& reducer, const Rest&... rest) {
    auto first = make(reducer);
    if constexpr (sizeof...(Rest) == 0) {
      return first;
    } else {
      auto second = fold_maker<Accumulation, Arguments, FirstExtra + extra_count<Reducer>>::pair_up(rest...);
      return pair_fold<decltype(first), decltype(second)>{first, second};
    }
  }

  template <int First, class Inner, class G, int... I>
  static auto then(const Inner& inner, const G& g, indices<I...>) {
    return then_fold<Inner, G, (First + I)...>{inner, g};
  }
};

}  // namespace stridewise::detail
