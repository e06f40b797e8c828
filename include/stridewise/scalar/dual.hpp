// Dual numbers: a value with its derivative by one input. A functor that is a template takes them unchanged.
#pragma once

#ifndef __CUDACC_RTC__
#include <limits>
#endif

#include "convert.hpp"

namespace stridewise {
namespace detail {

/// A derivative, or the knowledge that there is no dependence. Unlike a zero, that folds away when
/// the functor is inlined, and stays nothing when it is multiplied by infinity.
template <class T>
struct rate {
  T amount;
  int exists;  // beside a bool, the padding would be moved about byte by byte

  STRIDEWISE_FN constexpr rate operator-() const { return *this * T(-1); }
  STRIDEWISE_FN constexpr rate operator-(const rate& other) const { return *this + -other; }
  STRIDEWISE_FN constexpr rate operator*(const T& factor) const {
    return exists ? rate{amount * factor, true} : rate{};
  }
  STRIDEWISE_FN constexpr rate operator+(const rate& other) const {
    if (exists && other.exists) return {amount + other.amount, true};
    return exists ? *this : other;
  }
};

}  // namespace detail

/// What a functor's floating arguments are while it is differentiated. `T` is float, double or another dual.
/// It converts to no floating type, which would lose the derivative unseen.
template <class T>
struct dual {
  T value;
  detail::rate<T> slope;

  STRIDEWISE_FN constexpr dual() : dual(0) {}
  STRIDEWISE_FN constexpr dual(const T& at, const detail::rate<T>& rate) : value(at), slope(rate) {}

  template <class Number, class = ::cuda::std::enable_if_t<::cuda::std::is_arithmetic_v<Number>>>
  STRIDEWISE_FN constexpr dual(Number constant) : value(static_cast<T>(constant)), slope{} {}

  template <class Int, class = ::cuda::std::enable_if_t<::cuda::std::is_integral_v<Int>>>
  STRIDEWISE_FN explicit operator Int() const {
    return stridewise::convert<Int>(value);
  }

  STRIDEWISE_FN friend constexpr dual operator+(const dual& a) { return a; }
  STRIDEWISE_FN friend constexpr dual operator-(const dual& a) { return {-a.value, -a.slope}; }
  STRIDEWISE_FN friend constexpr dual operator+(const dual& a, const dual& b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  STRIDEWISE_FN friend constexpr dual operator-(const dual& a, const dual& b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  STRIDEWISE_FN friend constexpr dual operator*(const dual& a, const dual& b) {
    return {a.value * b.value, a.slope * b.value + b.slope * a.value};
  }
  STRIDEWISE_FN friend constexpr dual operator/(const dual& a, const dual& b) {
    const T quotient = a.value / b.value;
    return {quotient, (a.slope - b.slope * quotient) * (1 / b.value)};  // the passes share one reciprocal
  }

  STRIDEWISE_FN constexpr dual& operator+=(const dual& other) { return *this = *this + other; }
  STRIDEWISE_FN constexpr dual& operator-=(const dual& other) { return *this = *this - other; }
  STRIDEWISE_FN constexpr dual& operator*=(const dual& other) { return *this = *this * other; }
  STRIDEWISE_FN constexpr dual& operator/=(const dual& other) { return *this = *this / other; }

  STRIDEWISE_FN friend constexpr bool operator==(const dual& a, const dual& b) { return a.value == b.value; }
  STRIDEWISE_FN friend constexpr bool operator!=(const dual& a, const dual& b) { return a.value != b.value; }
  STRIDEWISE_FN friend constexpr bool operator<(const dual& a, const dual& b) { return a.value < b.value; }
  STRIDEWISE_FN friend constexpr bool operator<=(const dual& a, const dual& b) { return a.value <= b.value; }
  STRIDEWISE_FN friend constexpr bool operator>(const dual& a, const dual& b) { return a.value > b.value; }
  STRIDEWISE_FN friend constexpr bool operator>=(const dual& a, const dual& b) { return a.value >= b.value; }
};

namespace detail {

template <class T>
struct plain : type_tag<T> {};
template <class T>
struct plain<dual<T>> : plain<T> {};

}  // namespace detail

/// `T`, or the float or double that it is a dual of. A functor that branches on its type asks about this.
template <class T>
using plain_t = typename detail::plain<T>::type;

}  // namespace stridewise

// Without these, a functor that asks for the infinity of its `T` would get 0.
template <class T>
class cuda::std::numeric_limits<stridewise::dual<T>> : public cuda::std::numeric_limits<T> {};

#ifndef __CUDACC_RTC__
template <class T>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): the standard allows it for a type of our own
class std::numeric_limits<stridewise::dual<T>> : public std::numeric_limits<T> {};
#endif
