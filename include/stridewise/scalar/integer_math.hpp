// Order and division of integers of any two types. They work on signs and magnitudes, so that no negative
// number turns into a large unsigned one, and no division traps.
#pragma once

#include "config.hpp"

namespace stridewise::detail {

/// Whether C++ would make a signed one of these two unsigned.
template <class A, class B>
inline constexpr bool loses_sign =
    cstd::is_unsigned_v<cstd::common_type_t<A, B>> && (cstd::is_signed_v<A> || cstd::is_signed_v<B>);

template <class T>
STRIDEWISE_FN constexpr bool is_negative([[maybe_unused]] T x) {
  if constexpr (cstd::is_signed_v<T>) return x < 0;
  else return false;
}

template <class T>
STRIDEWISE_FN constexpr auto magnitude(T x) {
  const auto bits = static_cast<cstd::make_unsigned_t<decltype(+x)>>(x);
  return detail::is_negative(x) ? 0 - bits : bits;
}

template <class A, class B>
STRIDEWISE_FN constexpr bool is_less(A a, B b) {
  using T = cstd::common_type_t<A, B>;
  if (detail::is_negative(a) != detail::is_negative(b)) return detail::is_negative(a);
  return static_cast<T>(a) < static_cast<T>(b);
}

/// The magnitudes of a quotient and a remainder. By 0 both are 0, as in NumPy.
template <class A, class B>
struct integer_division {
  using common = cstd::common_type_t<A, B>;
  using size = decltype(detail::magnitude(common{}));

  /// The type of a remainder, which has the sign of a `Leader`.
  template <class Leader>
  using rest_type =
      cstd::conditional_t<loses_sign<A, B> && cstd::is_signed_v<Leader>, cstd::make_signed_t<size>, common>;

  bool is_below_zero;
  size by;
  size quotient;
  size rest;

  STRIDEWISE_FN constexpr integer_division(A a, B b)
      : is_below_zero(detail::is_negative(a) != detail::is_negative(b)),
        by(detail::magnitude(b)),
        quotient(by == 0 ? 0 : detail::magnitude(a) / by),
        rest(by == 0 ? 0 : detail::magnitude(a) % by) {}

  /// Whether the floor lies one further from zero than the quotient.
  STRIDEWISE_FN constexpr bool is_rounded_away() const { return is_below_zero && rest != 0; }
};

template <class T, class Size>
STRIDEWISE_FN constexpr T with_sign(Size size, bool is_below_zero) {
  return static_cast<T>(is_below_zero ? 0 - size : size);
}

template <class A, class B>
STRIDEWISE_FN constexpr auto integer_fmod(A a, B b) {
  using T = typename integer_division<A, B>::template rest_type<A>;
  return detail::with_sign<T>(integer_division<A, B>(a, b).rest, detail::is_negative(a));
}

template <class A, class B>
STRIDEWISE_FN constexpr auto integer_floor_mod(A a, B b) {
  using T = typename integer_division<A, B>::template rest_type<B>;
  const integer_division<A, B> d(a, b);
  return detail::with_sign<T>(d.is_rounded_away() ? d.by - d.rest : d.rest, detail::is_negative(b));
}

/// The one quotient that does not fit, of the least integer by -1, wraps.
template <class A, class B>
STRIDEWISE_FN constexpr auto integer_floor_divide(A a, B b) {
  const integer_division<A, B> d(a, b);
  const auto size = d.quotient + d.is_rounded_away();
  if constexpr (loses_sign<A, B> && cstd::is_signed_v<B>) {
    static_assert(
        sizeof(A) < sizeof(int64_t),
        "Stridewise: no type holds each quotient of a uint64_t by a signed integer; make both signed or both unsigned");
    return detail::with_sign<int64_t>(uint64_t{size}, d.is_below_zero);
  } else {
    return detail::with_sign<typename integer_division<A, B>::template rest_type<A>>(size, d.is_below_zero);
  }
}

}  // namespace stridewise::detail
