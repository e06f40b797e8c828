// The math functions: those on plain numbers, and here each one's derivative. A function that is
// built from others has a rule of its own, since the chain rule would take sigmoid(-100) through infinity.
#pragma once

#include "dual_in_std.hpp"
#include "plain_math.hpp"

// The rules call one another unqualified, so that for a dual of duals they find those that come later.
// `x`, or `a` and `b`, are the arguments' values, `dx`, or `da` and `db`, their slopes, and `y` is the result's value.
#define STRIDEWISE_DETAIL_UNARY_RULE(name, ...)  \
  template <class T>                             \
  STRIDEWISE_FN dual<T> name(dual<T> argument) { \
    const T x = argument.value;                  \
    const T y = name(x);                         \
    const detail::rate<T> dx = argument.slope;   \
    return {y, __VA_ARGS__};                     \
  }
#define STRIDEWISE_DETAIL_BINARY_RULE(name, ...)              \
  template <class T>                                          \
  STRIDEWISE_FN dual<T> name(dual<T> first, dual<T> second) { \
    const T a = first.value;                                  \
    const T b = second.value;                                 \
    const T y = name(a, b);                                   \
    [[maybe_unused]] const detail::rate<T> da = first.slope;  \
    [[maybe_unused]] const detail::rate<T> db = second.slope; \
    return {y, __VA_ARGS__};                                  \
  }                                                           \
  STRIDEWISE_DETAIL_MIXED(name, dual<A>, B)                   \
  STRIDEWISE_DETAIL_MIXED(name, A, dual<B>)                   \
  STRIDEWISE_DETAIL_MIXED(name, dual<A>, dual<B>)
#define STRIDEWISE_DETAIL_MIXED(name, First, Second)                                           \
  template <class A, class B>                                                                  \
  STRIDEWISE_FN detail::common_dual<First, Second> name(First a, Second b) {                   \
    return name(detail::common_dual<First, Second>(a), detail::common_dual<First, Second>(b)); \
  }
#define STRIDEWISE_DETAIL_CONSTANT_RULE(name) \
  template <class T>                          \
  STRIDEWISE_FN dual<T> name(dual<T> x) {     \
    return {name(x.value), {}};               \
  }
#define STRIDEWISE_DETAIL_PREDICATE(name) \
  template <class T>                      \
  STRIDEWISE_FN bool name(dual<T> x) {    \
    return name(x.value);                 \
  }

namespace stridewise {
namespace detail {

/// `slope * factor * power`, where `power` is `base` to the `exponent`. The product may fit though the power does not.
template <class T>
STRIDEWISE_FN rate<T> times_power(const rate<T>& slope, T factor, T base, T exponent, T power) {
  if (power == 0 && isinf(factor)) return slope * power;  // it falls faster than the factor grows
  const bool is_lost = isinf(power) || abs(power) < cstd::numeric_limits<T>::min();
  if (!is_lost || base == 0 || isinf(base)) return slope * (factor * power);
  const T root = pow(abs(base), exponent / 2);
  return (slope * (factor * copysign(root, power))).times_last(root);
}

template <class T>
STRIDEWISE_FN rate<T> slope_by_base(const rate<T>& slope, T base, T exponent, T power) {
  if (exponent == 0 && !(abs(base) > 0)) return slope * T(0);  // x^0 is constant, at 0 and NaN too
  const T lower = exponent - 1;
  const bool is_rounded_to_even = base < 0 && lower - exponent != -1;
  // A power magnifies the rounding of `lower` by log(base), which a quotient does not.
  const bool divides = lower + 1 != exponent && isfinite(power) && abs(power) >= cstd::numeric_limits<T>::min();
  return detail::times_power(slope, is_rounded_to_even ? -exponent : exponent, base, lower,
                             divides && !is_rounded_to_even ? power / base : pow(base, lower));
}

/// A point as `size` × (`a`, `b`), where the greater of those two is 1 in size, so that their squares fit.
template <class T>
struct scaled_point {
  T size, a, b, square;

  /// The origin gets a `size` and a `square` of 1, which makes each slope 0 there.
  STRIDEWISE_FN scaled_point(T first, T second) {
    const bool is_origin = first == 0 && second == 0;
    size = is_origin ? T(1) : detach(maximum(abs(first), abs(second)));
    a = isinf(first) ? sign(first) : first / size;
    b = isinf(second) ? sign(second) : second / size;
    square = is_origin ? T(1) : a * a + b * b;
  }

  STRIDEWISE_FN rate<T> slope_of_angle(const rate<T>& da, const rate<T>& db) const {
    return (da * b - db * a) * (1 / square) / size;
  }
  STRIDEWISE_FN rate<T> slope_of_length(const rate<T>& da, const rate<T>& db) const {
    return (da * a + db * b) * rsqrt(square);
  }
};

/// The slope of whichever of two values was chosen. A tie shares it, as in PyTorch, and NaN takes both.
template <class T>
STRIDEWISE_FN rate<T> chosen(bool is_first, bool is_second, bool is_tie, const rate<T>& first, const rate<T>& second) {
  return is_first ? first : is_second ? second : (first + second) * T(is_tie ? 0.5 : 1);
}

/// Of the cube of `y`, one factor waits. Where even its square is out of range, a part of that waits too.
template <class T>
STRIDEWISE_FN rate<T> slope_of_rsqrt(const rate<T>& slope, T x, T y) {
  using limits = cstd::numeric_limits<plain_t<T>>;
  const bool is_huge = x > limits::max() * limits::epsilon();
  const plain_t<T> moved = x < limits::min() ? limits::epsilon() : is_huge ? 1 / limits::epsilon() : 1;
  const plain_t<T> undone = x < limits::min() ? 1 / limits::epsilon() : is_huge ? limits::epsilon() : 1;
  return (slope * (T(-0.5) * y) * (y * moved)).times_last(y * undone);
}

// As y nears 1, 1 - y loses its digits. The exponential that it fell short by has them.

template <class T>
STRIDEWISE_FN T slope_of_sigmoid(T x, T y, T exp_of_minus_x) {
  return (x > 0 ? exp_of_minus_x * y : 1 - y) * y;
}

template <class T>
STRIDEWISE_FN T slope_of_tanh(T x, T y, T exp_of_minus_size) {
  const T sech = exp_of_minus_size * (1 + abs(y));
  return abs(x) > 1 ? sech * sech : 1 - y * y;
}

}  // namespace detail

// clang-format off
STRIDEWISE_DETAIL_UNARY_RULE(exp, dx * y)
STRIDEWISE_DETAIL_UNARY_RULE(exp2, dx * (isinf(y) ? T(1.3862943611198906) * exp2(x - 1) : T(0.69314718055994531) * y))
STRIDEWISE_DETAIL_UNARY_RULE(expm1, dx * exp(x))
STRIDEWISE_DETAIL_UNARY_RULE(log, dx / x)
STRIDEWISE_DETAIL_UNARY_RULE(log2, dx * T(1.4426950408889634) / x)
STRIDEWISE_DETAIL_UNARY_RULE(log10, dx * T(0.43429448190325183) / x)
STRIDEWISE_DETAIL_UNARY_RULE(log1p, dx * (1 / (1 + x)))
STRIDEWISE_DETAIL_UNARY_RULE(sqrt, dx * (T(0.5) / y))
STRIDEWISE_DETAIL_UNARY_RULE(rsqrt, detail::slope_of_rsqrt(dx, x, y))
STRIDEWISE_DETAIL_UNARY_RULE(cbrt, dx * (1 / (3 * y * y)))
STRIDEWISE_DETAIL_UNARY_RULE(sin, dx * cos(x))
STRIDEWISE_DETAIL_UNARY_RULE(cos, dx * -sin(x))
STRIDEWISE_DETAIL_UNARY_RULE(tan, dx * (1 + y * y))
STRIDEWISE_DETAIL_UNARY_RULE(asin, dx * rsqrt((1 - x) * (1 + x)))
STRIDEWISE_DETAIL_UNARY_RULE(acos, dx * -rsqrt((1 - x) * (1 + x)))
STRIDEWISE_DETAIL_UNARY_RULE(atan, isinf(x * x) ? (dx * (1 / x)).times_last(1 / x) : dx * (1 / (1 + x * x)))
STRIDEWISE_DETAIL_UNARY_RULE(sinh, dx * cosh(x))
STRIDEWISE_DETAIL_UNARY_RULE(cosh, dx * sinh(x))
STRIDEWISE_DETAIL_UNARY_RULE(tanh, dx * detail::slope_of_tanh(x, y, exp(-abs(x))))
STRIDEWISE_DETAIL_UNARY_RULE(sigmoid, dx * detail::slope_of_sigmoid(x, y, exp(-abs(x))))
STRIDEWISE_DETAIL_UNARY_RULE(erf, dx * (T(1.1283791670955126) * exp(-x * x)))
STRIDEWISE_DETAIL_UNARY_RULE(erfc, dx * (T(-1.1283791670955126) * exp(-x * x)))
STRIDEWISE_DETAIL_UNARY_RULE(normal_cdf, dx * (T(0.39894228040143268) * exp(T(-0.5) * x * x)))
STRIDEWISE_DETAIL_UNARY_RULE(abs, dx * sign(x))

STRIDEWISE_DETAIL_CONSTANT_RULE(floor)
STRIDEWISE_DETAIL_CONSTANT_RULE(ceil)
STRIDEWISE_DETAIL_CONSTANT_RULE(trunc)
STRIDEWISE_DETAIL_CONSTANT_RULE(rint)
STRIDEWISE_DETAIL_CONSTANT_RULE(sign)
STRIDEWISE_DETAIL_CONSTANT_RULE(detach)

STRIDEWISE_DETAIL_PREDICATE(isnan)
STRIDEWISE_DETAIL_PREDICATE(isinf)
STRIDEWISE_DETAIL_PREDICATE(isfinite)

STRIDEWISE_DETAIL_BINARY_RULE(pow, detail::slope_by_base(da, a, b, y) +
                                   detail::times_power(db, a == 0 && b == 0 ? T(0) : log(a), a, b, y))
STRIDEWISE_DETAIL_BINARY_RULE(atan2, detail::scaled_point<T>(a, b).slope_of_angle(da, db))
STRIDEWISE_DETAIL_BINARY_RULE(hypot, detail::scaled_point<T>(a, b).slope_of_length(da, db))
STRIDEWISE_DETAIL_BINARY_RULE(copysign, da * (sign(a) * sign(y)))
STRIDEWISE_DETAIL_BINARY_RULE(fmod, da - db * rint((a - y) / b))
STRIDEWISE_DETAIL_BINARY_RULE(floor_mod, da - db * floor_divide(a, b))
STRIDEWISE_DETAIL_BINARY_RULE(floor_divide, {})
STRIDEWISE_DETAIL_BINARY_RULE(maximum, detail::chosen(b < a, a < b, a == b, da, db))
STRIDEWISE_DETAIL_BINARY_RULE(minimum, detail::chosen(a < b, b < a, a == b, da, db))
// clang-format on

template <class T>
STRIDEWISE_FN dual<T> fma(dual<T> a, dual<T> b, dual<T> c) {
  return {fma(a.value, b.value, c.value), (a * b + c).slope};
}

/// Any of the three may be a dual. At a bound the slope is all that of `x`, as in PyTorch.
template <class T, class Low, class High>
STRIDEWISE_FN auto clamp(T x, Low low, High high) {
  auto bounded = stridewise::minimum(stridewise::maximum(x, low), high);
  if constexpr (is_dual<decltype(bounded)>) return x >= low && x <= high ? decltype(bounded)(x) : bounded;
  else return bounded;
}

/// The slope passes unchanged, as through a conversion in PyTorch. An integer has none.
template <class To, class T>
STRIDEWISE_FN dual<T> round_to(dual<T> x) {
  return {round_to<To>(x.value), detail::is_floating<To> ? x.slope : detail::rate<T>{}};
}

}  // namespace stridewise

#undef STRIDEWISE_DETAIL_UNARY_RULE
#undef STRIDEWISE_DETAIL_BINARY_RULE
#undef STRIDEWISE_DETAIL_MIXED
#undef STRIDEWISE_DETAIL_CONSTANT_RULE
#undef STRIDEWISE_DETAIL_PREDICATE
