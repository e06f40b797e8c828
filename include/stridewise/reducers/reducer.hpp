// The reducer protocol, and the three ways to compose reducers: `.of`, `.then` and `fuse`.
#pragma once

#include "../functor/call.hpp"

namespace stridewise {
namespace detail {

template <class Reducer, class F>
struct mapped;
template <class Reducer, class G, class... Inputs>
struct finished;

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
struct saving_reducer : composable<saving_reducer<Reducer>> {
  Reducer inner;
};

/// `sw::backward` or `sw::tangent` of something, which autodiff/derived.hpp defines.
template <class Mode, class F, class Chosen>
struct derived;

template <class T>
inline constexpr bool is_reducer = cstd::is_base_of_v<composable<T>, T>;

}  // namespace detail

/// The base of a reducer `Self`, which supplies these const STRIDEWISE_FN members:
///
///     template <class T> State identity();               // T is the accumulator type
///     State add(State, T term [, int64_t position]);
///     State merge(State, State);                         // associative and commutative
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
///     Partials derivative(State, T term [, int64_t count]);
///     Other differentiable();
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

  /// Whether `sw::saving` keeps the state. If not, derivatives get the identity in its place, so none may depend on it.
  static constexpr bool is_saved = true;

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

}  // namespace stridewise
