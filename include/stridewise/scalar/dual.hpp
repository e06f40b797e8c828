// Dual numbers: a value with its derivative by one input. A functor that is a template takes them unchanged.
#pragma once

#include "convert.hpp"
#include "rate.hpp"

namespace stridewise {
namespace detail {

/// `T` with `Real` in place of the float or double within.
template <class T, class Real>
struct with_plain : type_tag<Real> {};
template <class T, class Real>
struct with_plain<dual<T>, Real> : type_tag<dual<typename with_plain<T, Real>::type>> {};

/// The dual that arithmetic on these two is done in. It has the precision that their plain numbers would give.
template <class A, class B>
using common_dual =
    typename with_plain<cstd::conditional_t<is_dual<A>, A, B>, precision_of<plain_t<A>, plain_t<B>>>::type;

/// Whether a `T` is a dual in float, which beside an `Other` becomes one in double.
template <class T, class Other>
inline constexpr bool is_widened_by =
    is_dual<T> && !has_double_precision<plain_t<T>> && has_double_precision<plain_t<Other>>;

}  // namespace detail

/// What a functor's floating arguments are while it is differentiated. `T` is float, double or another dual.
/// It converts to no floating type, which would lose the derivative unseen.
template <class T>
struct dual {
  T value;
  detail::rate<T> slope;

  STRIDEWISE_FN constexpr dual() : dual(0) {}
  STRIDEWISE_FN constexpr dual(const T& at, const detail::rate<T>& rate) : value(at), slope(rate) {}

  template <class Number,
            class = ::cuda::std::enable_if_t<!detail::is_dual<Number> && ::cuda::std::is_arithmetic_v<Number>>>
  STRIDEWISE_FN constexpr dual(Number constant) : value(static_cast<T>(constant)), slope{} {}

  // Only narrowing is implicit, or `positive ? x : x * 0.1` would have no type.
  template <class U, ::cuda::std::enable_if_t<detail::is_widened_by<dual, dual<U>>, int> = 0>
  STRIDEWISE_FN constexpr dual(const dual<U>& wide) : dual(static_cast<T>(wide.value), wide.slope.template as<T>()) {}

  template <class U, ::cuda::std::enable_if_t<detail::is_widened_by<dual<U>, dual>, bool> = true>
  STRIDEWISE_FN constexpr explicit dual(const dual<U>& narrow)
      : dual(static_cast<T>(narrow.value), narrow.slope.template as<T>()) {}

  template <class U, class = ::cuda::std::enable_if_t<detail::is_widened_by<dual<U>, dual>>>
  STRIDEWISE_FN constexpr dual& operator=(const dual<U>& narrow) {
    *this = dual(narrow);
    return *this;
  }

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
    return {quotient, (a.slope - b.slope * quotient) / b.value};
  }

#define STRIDEWISE_DETAIL_ASSIGNING(op)                                \
  template <class Other>                                               \
  STRIDEWISE_FN constexpr dual& operator op## = (const Other& other) { \
    return *this = *this op other;                                     \
  }
  STRIDEWISE_DETAIL_ASSIGNING(+)
  STRIDEWISE_DETAIL_ASSIGNING(-)
  STRIDEWISE_DETAIL_ASSIGNING(*)
  STRIDEWISE_DETAIL_ASSIGNING(/)
#undef STRIDEWISE_DETAIL_ASSIGNING

  STRIDEWISE_FN friend constexpr bool operator==(const dual& a, const dual& b) { return a.value == b.value; }
  STRIDEWISE_FN friend constexpr bool operator!=(const dual& a, const dual& b) { return a.value != b.value; }
  STRIDEWISE_FN friend constexpr bool operator<(const dual& a, const dual& b) { return a.value < b.value; }
  STRIDEWISE_FN friend constexpr bool operator<=(const dual& a, const dual& b) { return a.value <= b.value; }
  STRIDEWISE_FN friend constexpr bool operator>(const dual& a, const dual& b) { return a.value > b.value; }
  STRIDEWISE_FN friend constexpr bool operator>=(const dual& a, const dual& b) { return a.value >= b.value; }
};

// A double widens a dual as it does a float, so that `x > 0.1` takes the same branch for both.
#define STRIDEWISE_DETAIL_WIDENING(op)                                                                    \
  template <class A, class B,                                                                             \
            class = ::cuda::std::enable_if_t<detail::is_widened_by<A, B> || detail::is_widened_by<B, A>>> \
  STRIDEWISE_FN constexpr auto operator op(const A& a, const B& b) {                                      \
    return detail::common_dual<A, B>(a) op detail::common_dual<A, B>(b);                                  \
  }
STRIDEWISE_DETAIL_WIDENING(+)
STRIDEWISE_DETAIL_WIDENING(-)
STRIDEWISE_DETAIL_WIDENING(*)
STRIDEWISE_DETAIL_WIDENING(/)
STRIDEWISE_DETAIL_WIDENING(==)
STRIDEWISE_DETAIL_WIDENING(!=)
STRIDEWISE_DETAIL_WIDENING(<)
STRIDEWISE_DETAIL_WIDENING(<=)
STRIDEWISE_DETAIL_WIDENING(>)
STRIDEWISE_DETAIL_WIDENING(>=)
#undef STRIDEWISE_DETAIL_WIDENING

}  // namespace stridewise
