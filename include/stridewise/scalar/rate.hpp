// The derivative that a dual number carries.
#pragma once

#include <cuda/std/limits>

#include "config.hpp"

namespace stridewise {

template <class T>
struct dual;

namespace detail {

template <class T>
inline constexpr bool is_dual = is_instance<T, dual>;

template <class T>
struct plain : type_tag<T> {};
template <class T>
struct plain<dual<T>> : plain<T> {};

}  // namespace detail

using detail::is_dual;

/// `T`, or the float or double that it is a dual of.
template <class T>
using plain_t = typename detail::plain<T>::type;

namespace detail {

/// A derivative, or the knowledge that there is no dependence. Unlike a zero, that folds away when
/// the functor is inlined, and stays nothing when it is multiplied by infinity.
template <class T>
struct rate {
  T amount;
  int exists;  // beside a bool, the padding would be moved about byte by byte

  // The amount is `early * late`, and further factors join `early`. So the slope of x * rsqrt(v) by v
  // is right where that of rsqrt(v) alone is out of range. A `late` of 1 folds away.
  T early = amount;
  T late = 1;

  // This factor waits longer still, until a gradient has come in, and is no part of the amount.
  T held = 1;

  STRIDEWISE_FN constexpr T total() const { return amount * held; }

  /// As a part of a sum. Adding -0 changes nothing, so unlike 0 it folds away.
  STRIDEWISE_FN constexpr T addend() const { return exists ? total() : -T(0); }

  STRIDEWISE_FN constexpr rate operator-() const { return *this * T(-1); }
  STRIDEWISE_FN constexpr rate operator-(const rate& other) const { return *this + -other; }
  STRIDEWISE_FN constexpr rate operator+(const rate& other) const {
    if (exists && other.exists) return {total() + other.total(), true};
    return exists ? *this : other;
  }

  STRIDEWISE_FN constexpr rate operator*(const T& factor) const { return product(early * factor, late); }

  /// The product with a factor that waits for those still to come, which may well cancel it.
  STRIDEWISE_FN constexpr rate times_last(const T& factor) const { return product(amount, factor); }
  STRIDEWISE_FN constexpr rate times_held(const T& factor) const {
    return exists ? rate{amount, true, early, late, held * factor} : rate{};
  }

  /// The chain rule, where this is a partial derivative by something whose slope is `inner`.
  STRIDEWISE_FN constexpr rate after(const rate& inner) const {
    return inner.exists ? product(early * inner.early, late * inner.late).times_held(inner.held) : rate{};
  }

  /// As it goes into a functor, or comes out.
  template <class To>
  STRIDEWISE_FN constexpr rate<To> as() const {
    return {static_cast<To>(amount), exists, static_cast<To>(amount), 1, static_cast<To>(held)};
  }

  /// It takes a reciprocal, which the passes of a gradient share. That of a subnormal number would overflow.
  STRIDEWISE_FN constexpr rate operator/(const T& divisor) const {
    using limits = cstd::numeric_limits<plain_t<T>>;
    const plain_t<T> boost = -limits::min() < divisor && divisor < limits::min() ? 1 / limits::epsilon() : 1;
    return (*this * boost).times_last(1 / (divisor * boost));
  }

 private:
  STRIDEWISE_FN constexpr rate product(const T& first, const T& last) const {
    return exists ? rate{first * last, true, first, last, held} : rate{};
  }
};

}  // namespace detail
}  // namespace stridewise
