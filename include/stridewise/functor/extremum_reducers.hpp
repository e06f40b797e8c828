// min, max, argmin and argmax.
#pragma once

#include "arithmetic_reducers.hpp"

namespace stridewise {
namespace detail {

template <bool Greatest>
struct extremum_reducer : monoid<extremum_reducer<Greatest>> {
  /// Comparing loses nothing, so no wider type is needed.
  template <class Term, class Usual>
  using accumulator = cstd::conditional_t<cstd::is_integral_v<Term>, Term, Usual>;
  static constexpr bool allows_empty = false;

  template <class T>
  STRIDEWISE_FN T identity() const {
    static_assert(!is_complex<T>, "Stridewise: complex numbers have no order; compare sw::abs of them with .of(f)");
    using limits = cstd::numeric_limits<T>;
    if constexpr (limits::has_infinity) return Greatest ? -limits::infinity() : limits::infinity();
    else return Greatest ? limits::lowest() : limits::max();
  }

  template <class T>
  STRIDEWISE_FN T merge(T a, T b) const {
    if constexpr (Greatest) return stridewise::maximum(a, b);
    else return stridewise::minimum(a, b);
  }
};

template <class T>
struct candidate {
  T value;
  int64_t position;
};

template <bool Greatest>
struct arg_extremum_reducer : reducer<arg_extremum_reducer<Greatest>> {
  using extremum = extremum_reducer<Greatest>;
  template <class Term, class Usual>
  using accumulator = typename extremum::template accumulator<Term, Usual>;
  static constexpr bool allows_empty = false;

  template <class T>
  STRIDEWISE_FN candidate<T> identity() const {
    return {extremum{}.template identity<T>(), cstd::numeric_limits<int64_t>::max()};
  }

  template <class T>
  STRIDEWISE_FN candidate<T> add(candidate<T> best, T term, int64_t position) const {
    return merge(best, candidate<T>{term, position});
  }

  template <class T, size_t N>
  STRIDEWISE_FN candidate<T> add_pack(candidate<T> best, const cstd::array<T, N>& terms, int64_t first,
                                      int64_t step) const {
    const T value = detail::merge_tree<N>(extremum{}, terms);
    if (beats(best.value, value)) return best;
    int found = N - 1;
    if (stridewise::isnan(value)) {
      for (int j = N - 2; j >= 0; --j) found = stridewise::isnan(terms[j]) ? j : found;
    } else {
      for (int j = N - 2; j >= 0; --j) found = terms[j] == value ? j : found;
    }
    return add(best, value, first + found * step);
  }

  template <class T>
  STRIDEWISE_FN candidate<T> merge(candidate<T> a, candidate<T> b) const {
    const bool a_is_nan = stridewise::isnan(a.value);
    const bool b_is_nan = stridewise::isnan(b.value);
    const bool tie = a.value == b.value || (a_is_nan && b_is_nan);
    return (tie ? b.position < a.position : b_is_nan || beats(b.value, a.value)) ? b : a;
  }

  template <class T>
  STRIDEWISE_FN int64_t finish(candidate<T> best) const {
    return best.position;
  }

 private:
  template <class T>
  STRIDEWISE_FN static bool beats(T a, T b) {
    return Greatest ? a > b : a < b;
  }
};

}  // namespace detail

/// NaN wins.
inline constexpr detail::extremum_reducer<false> min{};
inline constexpr detail::extremum_reducer<true> max{};

/// The position, in C order over the reduced axes, of the first NaN, or else of the first extreme.
inline constexpr detail::arg_extremum_reducer<false> argmin{};
inline constexpr detail::arg_extremum_reducer<true> argmax{};

}  // namespace stridewise
