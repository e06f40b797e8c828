// linear_recurrence.
#pragma once

#include <cuda/std/complex>

#include "bound.hpp"
#include "product.hpp"

namespace stridewise {
namespace detail {

/// What some steps do to the value before them.
template <class T>
struct affine {
  T factor;
  T offset;
};

template <class Term>
struct in_one_type : type_tag<tuple<float, float>> {
  static_assert(never<Term>, "Stridewise: sw::linear_recurrence takes a, b, and perhaps a starting state");
};

template <class... Ts>
using common_number =
    cstd::conditional_t<(is_complex<Ts> || ...), cstd::complex<precision_of<Ts...>>, precision_of<Ts...>>;
template <class A, class B>
struct in_one_type<tuple<A, B>> : type_tag<tuple<common_number<A, B>, common_number<A, B>>> {};
template <class A, class B, class C>
struct in_one_type<tuple<A, B, C>>
    : type_tag<tuple<common_number<A, B, C>, common_number<A, B, C>, common_number<A, B, C>>> {};

/// The slopes of a scan of `prod` pass along it as scaled numbers.
template <class T>
struct in_one_type<tuple<scaled_number<T>, scaled_number<T>>> : type_tag<tuple<scaled_number<T>, scaled_number<T>>> {};

struct recurrence_reducer : reducer<recurrence_reducer> {
  static constexpr bool is_commutative = false;

  template <class Term, class Usual>
  using accumulator = typename in_one_type<Term>::type;

  template <class T>
  STRIDEWISE_FN auto identity() const {
    using Value = element_t<0, decltype(detail::as_tuple(T{}))>;
    return affine<Value>{Value{1}, Value{0}};
  }

  /// With no starting state, the first factor has nothing to multiply. Times 0, an infinite one would give NaN.
  template <class T>
  STRIDEWISE_FN affine<T> add(affine<T> so_far, const tuple<T, T>& term, int64_t position) const {
    return followed_by(so_far, position == 0 ? T{1} : get<0>(term), get<1>(term));
  }

  template <class T>
  STRIDEWISE_FN affine<T> add(affine<T> so_far, const tuple<T, T, T>& term, int64_t position) const {
    if (position == 0) so_far.offset = get<2>(term);
    return followed_by(so_far, get<0>(term), get<1>(term));
  }

  /// A product of factors may overflow where the recurrence, which has 0 to multiply by them, does not.
  template <class T>
  STRIDEWISE_FN affine<T> merge(affine<T> first, affine<T> second) const {
    return {is_zero(first.factor) ? first.factor : second.factor * first.factor,
            is_zero(first.offset) ? second.offset : second.factor * first.offset + second.offset};
  }

  template <class T>
  STRIDEWISE_FN T finish(affine<T> state) const {
    return state.offset;
  }

 private:
  template <class T>
  STRIDEWISE_FN static bool is_zero(const T& x) {
    if constexpr (is_instance<T, scaled_number>) return x.is_zero();
    else return x == T{0};
  }

  template <class T>
  STRIDEWISE_FN static affine<T> followed_by(affine<T> so_far, T a, T b) {
    return {a * so_far.factor, a * so_far.offset + b};
  }
};

}  // namespace detail

/// For a scan of a and b: h[i] = a[i] * h[i - 1] + b[i]. It starts at b[0], or from a third input's first element.
inline constexpr detail::recurrence_reducer linear_recurrence{};

}  // namespace stridewise
