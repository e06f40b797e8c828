// Settles a reducer's types, which binds it.
#pragma once

#include "selection.hpp"

namespace stridewise::detail {

/// What a call's operands say of the type to accumulate in. `Others` has a bit for each of the reducer's outputs that
/// is not floating.
template <class Precision, uint64_t Others = ~uint64_t{0}, bool Differentiable = false, bool InOrder = false>
struct accumulation {
  static constexpr bool is_differentiable = Differentiable;
  static constexpr bool is_in_order = InOrder;
  static constexpr uint64_t others = Others;

  template <uint64_t Some>
  using with_others = accumulation<Precision, Some, Differentiable, InOrder>;
  using in_order = accumulation<Precision, Others, Differentiable, true>;

  template <class Term>
  using integer = cstd::conditional_t<
      Others == 0, double,
      cstd::conditional_t<cstd::is_unsigned_v<Term> && !cstd::is_same_v<Term, bool>, uint64_t, int64_t>>;
  template <class Term>
  using usual = cstd::conditional_t<cstd::is_integral_v<Term>, integer<Term>,
                                    with_precision<Term, precision_of<Precision, Term>>>;
};

/// A saved state must have one type in the forward pass and in its derivatives, whose outputs differ.
template <class... Arguments>
using saved_accumulation = accumulation<precision_of<Arguments...>, ~uint64_t{0}, true>;

/// The inputs of every `.then` in a reducer, in the order that they were written.
template <class Reducer>
auto extras_of(const Reducer& reducer) {
  if constexpr (is_instance<Reducer, mapped> || is_instance<Reducer, counted> || is_instance<Reducer, saving_reducer> ||
                is_scan<Reducer>) {
    return detail::extras_of(reducer.inner);
  } else if constexpr (is_instance<Reducer, finished>) {
    return cstd::tuple_cat(detail::extras_of(reducer.inner), reducer.inputs);
  } else if constexpr (is_instance<Reducer, fused>) {
    return cstd::apply([](const auto&... parts) { return cstd::tuple_cat(detail::extras_of(parts)...); },
                       reducer.parts);
  } else if constexpr (is_instance<Reducer, staged>) {
    return cstd::apply([](const auto&... each) { return cstd::tuple_cat(detail::extras_of(each)...); }, reducer.each);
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

/// The same for a reducer.
struct refused_reducer : reducer<refused_reducer> {
  STRIDEWISE_FN float identity() const { return 0; }
  template <class Term>
  STRIDEWISE_FN float add(float state, const Term&) const {
    return state;
  }
  STRIDEWISE_FN float merge(float state, float) const { return state; }
  STRIDEWISE_FN float finish(float state) const { return state; }
};

template <class Reducer>
using differentiable_t = decltype(cstd::declval<const Reducer&>().differentiable());
template <class Reducer>
using for_scans_t = decltype(cstd::declval<const Reducer&>().for_scans());

/// A reducer that wraps another may bind itself.
template <class Reducer, class Arguments>
using bind_to_t = decltype(cstd::declval<const Reducer&>().bind_to(type_tag<Arguments>{}));

/// Binds a reducer that is given `Arguments`, and whose extras start at `FirstExtra`.
template <class Accumulation, class Arguments, int FirstExtra = 0>
struct reducer_binder;

template <class Accumulation, class... Args, int FirstExtra>
struct reducer_binder<Accumulation, tuple<Args...>, FirstExtra> {
  using arguments = tuple<Args...>;

  template <uint64_t Others, int Extra = FirstExtra>
  using binder_for = reducer_binder<typename Accumulation::template with_others<Others>, arguments, Extra>;

  template <class Reducer>
  STRIDEWISE_FN static constexpr auto make(const Reducer& reducer) {
    if constexpr (is_scan<Reducer>) {
      static_assert(never<Reducer>, "Stridewise: sw::running and sw::exclusive go around the whole reducer of a scan");
      return make(refused_reducer{});
    } else if constexpr (is_instance<Reducer, top_k_of>) {
      static_assert(never<Reducer>, "Stridewise: sw::top_k is for sw::reduce, or is the first stage of a row functor");
      return make(refused_reducer{});
    } else if constexpr (cstd::is_same_v<Reducer, cutoff_reducer> && sizeof...(Args) != 3) {
      static_assert(never<Reducer>, "Stridewise: the term of sw::cutoff is a key, a weight and a budget");
      return make(refused_reducer{});
    } else if constexpr (compiles<bind_to_t, Reducer, arguments>) {
      return reducer.bind_to(type_tag<arguments>{});
    } else {
      static_assert(Reducer::is_commutative || Accumulation::is_in_order,
                    "Stridewise: this reducer is not commutative, so it is only for sw::scan");
      return make_leaf(reducer);
    }
  }

  template <class Reducer>
  STRIDEWISE_FN static constexpr auto make_leaf(const Reducer& reducer) {
    using term = cstd::conditional_t<sizeof...(Args) == 1, element_t<0, arguments>, arguments>;
    using T = typename Reducer::template accumulator<term, typename Accumulation::template usual<term>>;
    if constexpr (Reducer::takes_one_input && sizeof...(Args) > 1) {
      static_assert(never<Reducer>,
                    "Stridewise: this reducer takes one input; combine several with .of(f), or give one to each "
                    "reducer with sw::each");
      return make(mapped<Reducer, stand_in>{{}, reducer, {}});
    } else if constexpr (Accumulation::is_differentiable && cstd::is_floating_point_v<term> &&
                         compiles<differentiable_t, Reducer>) {
      return make(reducer.differentiable());
    } else if constexpr (Accumulation::is_in_order && compiles<for_scans_t, Reducer>) {
      return make(reducer.for_scans());
    } else if constexpr (!adds<Reducer, state_for<Reducer, T>, T>) {
      static_assert(never<Reducer>,
                    "Stridewise: a reducer's add must be const, and take the state that its identity gives and a "
                    "term, which for several inputs is a tuple");
      return bound_leaf<refused_reducer, term>{};
    } else if constexpr (!compiles<merge_t, Reducer, state_for<Reducer, T>>) {
      static_assert(never<Reducer>, "Stridewise: a reducer needs a const merge, which takes two states");
      return bound_leaf<refused_reducer, term>{};
    } else {
      return bound_leaf<Reducer, T>{reducer};
    }
  }

  template <class Reducer, class F>
  STRIDEWISE_FN static constexpr auto make(const mapped<Reducer, F>& reducer) {
    if constexpr (is_device_lambda<F>) refuse_device_lambda<F>();
    else static_assert(accepts<F, arguments>, "Stridewise: the function of .of must take one argument for each input");
    if constexpr (!is_device_lambda<F> && accepts<F, arguments>) {
      auto inner = reducer_binder<Accumulation, tuple_result_t<F, arguments>, FirstExtra>::make(reducer.inner);
      return bound_of<decltype(inner), F>{inner, reducer.f};
    } else {
      return make(mapped<Reducer, stand_in>{{}, reducer.inner, {}});
    }
  }

  template <class Reducer, class G, class... Inputs>
  STRIDEWISE_FN static constexpr auto make(const finished<Reducer, G, Inputs...>& reducer) {
    if constexpr (is_device_lambda<G>) {
      refuse_device_lambda<G>();
      return make(reducer.inner);
    } else {
      // Any of the inner results may go into any output.
      using inner = binder_for<(Accumulation::others == 0 ? 0 : ~uint64_t{0})>;
      return then<FirstExtra + extra_count<Reducer>>(inner::make(reducer.inner), reducer.g,
                                                     make_indices<sizeof...(Inputs)>{});
    }
  }

  template <class... Reducers>
  STRIDEWISE_FN static constexpr auto make(const fused<Reducers...>& reducer) {
    return pair_up<0>(reducer.parts);
  }

  template <class Reducer>
  STRIDEWISE_FN static constexpr auto make(const counted<Reducer>& reducer) {
    auto inner = make(reducer.inner);
    return bound_counted<decltype(inner)>{inner};
  }

  template <class Reducer>
  STRIDEWISE_FN static constexpr auto make(const pooling<Reducer>& reducer) {
    static_assert(extra_count<Reducer> == 0 && (is_one_of<element_t<0, arguments>, Args> && ...),
                  "Stridewise: sw::pooled takes values of one type, and a .then with inputs comes after it");
    auto inner = reducer_binder<Accumulation, part_t<0, 1, arguments>>::make(reducer.inner);
    return bound_pooling<decltype(inner), sizeof...(Args)>{inner};
  }

  template <class Reducer>
  STRIDEWISE_FN static constexpr auto make(const saving_reducer<Reducer>& reducer) {
    auto inner = reducer_binder<saved_accumulation<Args...>, arguments, FirstExtra>::make(reducer.inner);
    return bound_saving<decltype(inner)>{inner};
  }

  /// A part accumulates as its own outputs ask. With inputs to a `.then`, those cannot be counted yet.
  template <int I, class Parts>
  STRIDEWISE_FN static constexpr auto pair_up(const Parts& parts) {
    constexpr int extras = extra_count<element_t<I, Parts>>;
    if constexpr (I + 1 == length_of<Parts>) {
      return make(get<I>(parts));
    } else {
      using Counted =
          cstd::conditional_t<extras == 0, decltype(make(get<I>(parts))), bound_leaf<refused_reducer, float>>;
      constexpr int own = extras == 0 ? length_of<finished_t<Counted>> : 0;
      constexpr uint64_t others = own == 0 && Accumulation::others != 0 ? ~uint64_t{0} : Accumulation::others;
      auto first = binder_for < own == 0 ? others : others % (uint64_t{1} << own) > ::make(get<I>(parts));
      auto second = binder_for<(others >> own), FirstExtra + extras>::template pair_up<I + 1>(parts);
      return bound_pair<decltype(first), decltype(second)>{first, second};
    }
  }

  template <int First, class Inner, class G, int... I>
  STRIDEWISE_FN static constexpr auto then(const Inner& inner, const G& g, indices<I...>) {
    return bound_then<Inner, G, (First + I)...>{inner, g};
  }
};

}  // namespace stridewise::detail
