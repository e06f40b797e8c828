// sw::top_k and sw::cutoff. They look at a row as a whole, so each is a stage of a row functor and merges nothing.
#pragma once

#include "../functor/operand_types.hpp"
#include "bound.hpp"

namespace stridewise {
namespace detail {

inline constexpr int64_t max_top_k = 2048;

/// `F` gives the key. As a stage it narrows the row, and as a row functor it gives the keys and their positions.
template <class F>
struct top_k_of {
  int64_t k;
  F f;

  template <class G>
  constexpr auto of(G g) const {
    if constexpr (cstd::is_same_v<F, pass_through>) return top_k_of<G>{k, g};
    else return top_k_of<followed<G, F>>{k, {g, f}};
  }

  constexpr top_k_of reducer() const { return *this; }

  template <class Key, class... Inputs>
  STRIDEWISE_FN tuple<Key, int64_t> operator()(Key key, int64_t position, const Inputs&...) const {
    return {key, position};
  }
};

template <class F>
inline constexpr bool is_stage<top_k_of<F>> = true;

template <class Stage>
inline constexpr bool starts_with_top_k = is_instance<Stage, top_k_of>;
template <class Stage>
inline constexpr bool starts_with_top_k<saving_reducer<Stage>> = starts_with_top_k<Stage>;
template <class First, class... Rest>
inline constexpr bool starts_with_top_k<staged<First, Rest...>> = starts_with_top_k<First>;

/// Whether it is a row functor whose first stage is a `top_k`, or an `sw::saving` or a derivative of one.
template <class F, class = void>
inline constexpr bool keeps_top_k = false;
template <class F>
inline constexpr bool keeps_top_k<F, cstd::void_t<reducer_t<F>>> = starts_with_top_k<reducer_t<F>>;
template <class Mode, class F, class Chosen>
inline constexpr bool keeps_top_k<derived<Mode, F, Chosen>> = keeps_top_k<F>;

template <class Key>
struct cutoff_found {
  Key key;
  uint32_t position;  // of the first element with that key, if derivatives need it
};

template <class Key, class Weight>
struct cutoff_state : cutoff_found<Key> {
  Weight weight;
  Weight budget;
};

/// It has a reducer's form, so that `.of`, `.then` and derivatives go around it. Its state is just the latest term.
struct cutoff_reducer : reducer<cutoff_reducer> {
  static constexpr bool allows_empty = false;

  template <class Term>
  struct state_of {};
  template <class Key, class Weight, class Budget>
  struct state_of<tuple<Key, Weight, Budget>>
      : type_tag<cutoff_state<
            Key, cstd::conditional_t<cstd::is_same_v<cstd::common_type_t<Weight, Budget>, float>, float, double>>> {};

  template <class Term, class Usual>
  using accumulator = Term;

  template <class Term>
  STRIDEWISE_FN typename state_of<Term>::type identity() const {
    return {};
  }

  template <class Key, class Weight, class Term>
  STRIDEWISE_FN cutoff_state<Key, Weight> add(const cutoff_state<Key, Weight>&, const Term& term,
                                              int64_t position) const {
    return {{get<0>(term), static_cast<uint32_t>(position)},
            static_cast<Weight>(get<1>(term)),
            static_cast<Weight>(get<2>(term))};
  }

  template <class State>
  STRIDEWISE_FN State merge(const State& a, const State&) const {
    static_assert(never<State>, "Stridewise: sw::cutoff is a stage of its own in a row functor, along sw::axes");
    return a;
  }

  template <class Key, class Weight>
  STRIDEWISE_FN cutoff_found<Key> condense(const cutoff_state<Key, Weight>& state, int64_t /*count*/) const {
    return state;
  }

  template <class Key>
  STRIDEWISE_FN Key finish(const cutoff_found<Key>& found) const {
    return found.key;
  }

  template <class Key, class Term>
  STRIDEWISE_FN tuple<Key, Key, Key> derivative(const cutoff_found<Key>& found, const Term&, term_position at) const {
    return {static_cast<Key>(at.value == found.position), Key{0}, Key{0}};
  }
};

template <class Bound>
inline constexpr bool is_cutoff = is_instance<typename Bound::state, cutoff_state>;

template <class Stages>
inline constexpr bool has_cutoff = false;
template <class... Stages>
inline constexpr bool has_cutoff<bound_stages<Stages...>> = (is_cutoff<Stages> || ...);

}  // namespace detail

/// The `k` greatest terms of each row and their positions: the greatest first, NaN before all, and of equal ones the
/// first. As a row functor's first stage, it leaves only those elements to the later stages and the outputs.
constexpr detail::top_k_of<detail::pass_through> top_k(detail::int64_t k) {
  return {k, {}};
}

/// A stage whose term is a key, a weight and a budget. It gives the greatest key at which the weights of that key and
/// all greater ones reach the budget, or the least key if they never do.
inline constexpr detail::cutoff_reducer cutoff{};

}  // namespace stridewise
