// The reducer protocol, and the ways to compose reducers.
#pragma once

#include "../functor/row.hpp"

namespace stridewise {
namespace detail {

template <class Reducer, class F>
struct mapped;
template <class Reducer, class G, class... Inputs>
struct finished;
template <class Reducer>
struct counted;

/// What every reducer has, composed or not.
template <class Self>
struct composable {
  /// Reduces `f(inputs...)`.
  template <class F>
  constexpr mapped<Self, F> of(F f) const {
    return {{}, static_cast<const Self&>(*this), f};
  }

  /// Gives `g(results..., inputs...)`, where the inputs broadcast to the output's shape.
  template <class G, class... Inputs>
  constexpr finished<Self, G, Inputs...> then(G g, const Inputs&... inputs) const {
    return {{}, static_cast<const Self&>(*this), g, tuple<Inputs...>(inputs...)};
  }

  /// Gives the number of terms as one more result.
  constexpr counted<Self> with_count() const { return {{}, static_cast<const Self&>(*this)}; }
};

template <class Reducer, class F>
struct mapped : composable<mapped<Reducer, F>> {
  Reducer inner;
  F f;
};

template <class Reducer, class G, class... Inputs>
struct finished : composable<finished<Reducer, G, Inputs...>> {
  Reducer inner;
  G g;
  tuple<Inputs...> inputs;
};

template <class... Reducers>
struct fused : composable<fused<Reducers...>> {
  tuple<Reducers...> parts;
};

template <class Reducer>
struct counted : composable<counted<Reducer>> {
  Reducer inner;
};

template <class Reducer>
struct pooling : composable<pooling<Reducer>> {
  Reducer inner;
};

template <class Reducer>
struct saving_reducer : composable<saving_reducer<Reducer>> {
  Reducer inner;
};

template <class F>
struct saving_row;

/// Whether it is an `sw::running`, or an `sw::saving` or a derivative of one.
template <class F>
inline constexpr bool is_scan = false;
template <class F>
inline constexpr bool is_scan<saving_reducer<F>> = is_scan<F>;

/// `sw::backward` or `sw::tangent` of something, which autodiff/derived.hpp defines.
template <class Mode, class F, class Chosen>
struct derived;
struct reverse_mode {};
struct forward_mode {};

template <class Mode, class F, class Chosen>
inline constexpr bool is_scan<derived<Mode, F, Chosen>> = is_scan<F>;

template <class F>
inline constexpr bool is_backward = false;
template <class F, class Chosen>
inline constexpr bool is_backward<derived<reverse_mode, F, Chosen>> = true;

template <class T>
inline constexpr bool is_reducer = cstd::is_base_of_v<composable<T>, T>;

template <class T>
inline constexpr bool is_stage = is_reducer<T>;

/// Passes on the values of a term of `sw::each`.
template <int... I>
struct one_for_each {
  template <class... Ts>
  STRIDEWISE_FN auto operator()([[maybe_unused]] const Ts&... values) const {
    constexpr bool matches = sizeof...(Ts) == sizeof...(I);
    static_assert(matches, "Stridewise: the term of sw::each is a tuple with one value for each of its reducers");
    if constexpr (matches) return tuple<Ts...>(values...);
    else return cstd::make_tuple(float{I}...);
  }
};

template <int... I, class... Reducers>
constexpr auto each_its_own(indices<I...>, const Reducers&... reducers) {
  using Parts = fused<mapped<Reducers, pick<I>>...>;
  return Parts{{}, decltype(Parts::parts)(reducers.of(pick<I>{})...)}.of(one_for_each<I...>{});
}

}  // namespace detail

/// A term's position in C order over the reduced axes, as a reducer's `derivative` takes it. It is no integer, so that
/// it cannot change places with the count.
struct term_position {
  detail::int64_t value;
};

/// The base of a reducer `Self`, which supplies these const STRIDEWISE_FN members:
///
///     template <class T> State identity();               // T is the accumulator type
///     State add(State, T term [, int64_t position]);
///     State merge(State, State);                         // associative, and commutative unless it says so
///     Result finish(State [, int64_t count]);            // a value, or a cuda::std::tuple
///
/// and, if it can do better than one `add` after another:
///
///     template <size_t N>
///     State add_pack(State, const cuda::std::array<T, N>& terms [, int64_t first, int64_t step]);
///
/// For gradients it also gives each result's partial derivative by one term, from the final state;
/// or, where that state does not tell enough, another reducer with the same results that does:
///
///     Partials derivative(State, T term [, int64_t count] [, term_position position]);
///     Other differentiable();
///
/// For second derivatives it gives the same partials again, from a term and results that are duals:
///
///     template <class D> Partials derivative_from_results(State, D term, int64_t count, Results...);
///
/// A final state may be made into a smaller one, which `finish` and `derivative` then take, and `sw::saving` keeps:
///
///     Final condense(State, int64_t count);
template <class Self>
struct reducer : detail::composable<Self> {
  /// The type that terms arrive in. `Usual` is the wider of the term and the output, float or 64 bits at least.
  template <class Term, class Usual>
  using accumulator = Usual;

  /// Whether a result over no elements exists. If not, asking for one throws.
  static constexpr bool allows_empty = true;

  /// Whether `merge` may take its states in either order. If not, the reducer is only for scans.
  static constexpr bool is_commutative = true;

  /// Whether `sw::saving` keeps the state. If not, derivatives get the identity in its place, so none may depend on it.
  static constexpr bool is_saved = true;

  /// Whether its `int64_t` results are positions. If so, an output that is too narrow for them is refused.
  static constexpr bool gives_positions = false;

  /// Whether several inputs are refused with a message that says so.
  static constexpr bool takes_one_input = false;
};

/// Runs several reducers in one pass. Each sees all the inputs; their results follow one another.
template <class... Reducers>
constexpr detail::fused<Reducers...> fuse(const Reducers&... reducers) {
  static_assert(sizeof...(Reducers) > 0 && (detail::is_reducer<Reducers> && ...),
                "Stridewise: sw::fuse takes one reducer or more");
  return {{}, detail::tuple<Reducers...>(reducers...)};
}

/// The same for a term with one value for each reducer.
template <class... Reducers>
constexpr auto each(const Reducers&... reducers) {
  constexpr bool are_reducers = sizeof...(Reducers) > 0 && (detail::is_reducer<Reducers> && ...);
  static_assert(are_reducers, "Stridewise: sw::each takes one reducer or more");
  if constexpr (are_reducers) return detail::each_its_own(detail::make_indices<sizeof...(Reducers)>{}, reducers...);
}

/// Each of a term's values, such as the two of a pair, is a term of `reducer`.
template <class Reducer>
constexpr detail::pooling<Reducer> pooled(const Reducer& reducer) {
  static_assert(detail::is_reducer<Reducer>, "Stridewise: sw::pooled takes a reducer");
  return {{}, reducer};
}

/// For a row functor: reducers that run one after another. Each stage's `term` sees the results of those before it.
template <class... Reducers>
constexpr detail::staged<Reducers...> stages(const Reducers&... reducers) {
  static_assert(
      sizeof...(Reducers) > 0 && 2 * sizeof...(Reducers) <= detail::max_stages && (detail::is_stage<Reducers> && ...),
      "Stridewise: sw::stages takes from one to eight reducers, and no other stages");
  return {detail::tuple<Reducers...>(reducers...)};
}

}  // namespace stridewise
