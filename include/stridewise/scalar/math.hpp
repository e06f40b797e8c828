// The math functions: those on plain numbers, and here each one's derivative. A function that is
// built from others has a rule of its own, since the chain rule would take sigmoid(-100) through infinity.
#pragma once

#include "dual.hpp"
#include "plain_math.hpp"

// The rules call one another unqualified, so that for a dual of duals they find those that come later.
// `x`, or `a` and `b`, are the arguments' values, and `y` is the result's.
#define STRIDEWISE_DETAIL_UNARY_RULE(name, ...)  \
  template <class T>                             \
  STRIDEWISE_FN dual<T> name(dual<T> argument) { \
    const T x = argument.value;                  \
    const T y = name(x);                         \
    return {y, argument.slope * (__VA_ARGS__)};  \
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
  template <class T, class Number>                            \
  STRIDEWISE_FN dual<T> name(dual<T> a, Number b) {           \
    return name(a, dual<T>(b));                               \
  }                                                           \
  template <class T, class Number>                            \
  STRIDEWISE_FN dual<T> name(Number a, dual<T> b) {           \
    return name(dual<T>(a), b);                               \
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

STRIDEWISE_DETAIL_UNARY_RULE(exp, y)
STRIDEWISE_DETAIL_UNARY_RULE(exp2, T(0.69314718055994531) * y)
STRIDEWISE_DETAIL_UNARY_RULE(expm1, exp(x))
STRIDEWISE_DETAIL_UNARY_RULE(log, 1 / x)
STRIDEWISE_DETAIL_UNARY_RULE(log2, T(1.4426950408889634) / x)
STRIDEWISE_DETAIL_UNARY_RULE(log10, T(0.43429448190325183) / x)
STRIDEWISE_DETAIL_UNARY_RULE(log1p, 1 / (1 + x))
STRIDEWISE_DETAIL_UNARY_RULE(sqrt, T(0.5) / y)
STRIDEWISE_DETAIL_UNARY_RULE(rsqrt, T(-0.5) * y * y * y)
STRIDEWISE_DETAIL_UNARY_RULE(cbrt, 1 / (3 * y * y))
STRIDEWISE_DETAIL_UNARY_RULE(sin, cos(x))
STRIDEWISE_DETAIL_UNARY_RULE(cos, -sin(x))
STRIDEWISE_DETAIL_UNARY_RULE(tan, 1 + y * y)
STRIDEWISE_DETAIL_UNARY_RULE(asin, rsqrt((1 - x) * (1 + x)))
STRIDEWISE_DETAIL_UNARY_RULE(acos, -rsqrt((1 - x) * (1 + x)))
STRIDEWISE_DETAIL_UNARY_RULE(atan, 1 / (1 + x * x))
STRIDEWISE_DETAIL_UNARY_RULE(sinh, cosh(x))
STRIDEWISE_DETAIL_UNARY_RULE(cosh, sinh(x))
STRIDEWISE_DETAIL_UNARY_RULE(tanh, 1 - y * y)
STRIDEWISE_DETAIL_UNARY_RULE(sigmoid, (1 - y) * y)
STRIDEWISE_DETAIL_UNARY_RULE(erf, T(1.1283791670955126) * exp(-x * x))
STRIDEWISE_DETAIL_UNARY_RULE(erfc, T(-1.1283791670955126) * exp(-x * x))
STRIDEWISE_DETAIL_UNARY_RULE(normal_cdf, T(0.39894228040143268) * exp(T(-0.5) * x * x))
STRIDEWISE_DETAIL_UNARY_RULE(abs, sign(x))

STRIDEWISE_DETAIL_CONSTANT_RULE(floor)
STRIDEWISE_DETAIL_CONSTANT_RULE(ceil)
STRIDEWISE_DETAIL_CONSTANT_RULE(trunc)
STRIDEWISE_DETAIL_CONSTANT_RULE(rint)
STRIDEWISE_DETAIL_CONSTANT_RULE(sign)
STRIDEWISE_DETAIL_CONSTANT_RULE(detach)

STRIDEWISE_DETAIL_PREDICATE(isnan)
STRIDEWISE_DETAIL_PREDICATE(isinf)
STRIDEWISE_DETAIL_PREDICATE(isfinite)

namespace detail {

/// The slope of whichever of two values was chosen. A tie shares it, as in PyTorch, and NaN takes both.
template <class T>
STRIDEWISE_FN rate<T> chosen(bool is_first, bool is_second, bool is_tie, const rate<T>& first, const rate<T>& second) {
  return is_first ? first : is_second ? second : (first + second) * T(is_tie ? 0.5 : 1);
}

}  // namespace detail

// x^0 and 0^x are constant, though the general formulas give 0 × inf there.
STRIDEWISE_DETAIL_BINARY_RULE(pow, da*(a == 0 && b == 0 ? T(0) : b * pow(a, b - 1)) +
                                       db * (a == 0 && b >= 0 ? T(0) : y * log(a)))
STRIDEWISE_DETAIL_BINARY_RULE(atan2, (da * b - db * a) * (1 / (a * a + b * b)))
STRIDEWISE_DETAIL_BINARY_RULE(hypot, da*(a / y) + db * (b / y))
STRIDEWISE_DETAIL_BINARY_RULE(copysign, da*(sign(a) * sign(y)))
STRIDEWISE_DETAIL_BINARY_RULE(fmod, da - db * rint((a - y) / b))
STRIDEWISE_DETAIL_BINARY_RULE(floor_mod, da - db * rint((a - y) / b))
STRIDEWISE_DETAIL_BINARY_RULE(floor_divide, {})
STRIDEWISE_DETAIL_BINARY_RULE(maximum, detail::chosen(b < a, a < b, a == b, da, db))
STRIDEWISE_DETAIL_BINARY_RULE(minimum, detail::chosen(a < b, b < a, a == b, da, db))

template <class T>
STRIDEWISE_FN dual<T> fma(dual<T> a, dual<T> b, dual<T> c) {
  return {fma(a.value, b.value, c.value), (a * b + c).slope};
}

/// At a bound the slope is all that of `x`, as in PyTorch.
template <class T, class Low, class High>
STRIDEWISE_FN dual<T> clamp(dual<T> x, Low low, High high) {
  return x >= low && x <= high ? x : minimum(maximum(x, low), high);
}

/// The slope passes unchanged, as through a conversion in PyTorch. An integer has none.
template <class To, class T>
STRIDEWISE_FN dual<T> round_to(dual<T> x) {
  return {round_to<To>(x.value), detail::is_floating<To> ? x.slope : detail::rate<T>{}};
}

}  // namespace stridewise

#undef STRIDEWISE_DETAIL_UNARY_RULE
#undef STRIDEWISE_DETAIL_BINARY_RULE
#undef STRIDEWISE_DETAIL_CONSTANT_RULE
#undef STRIDEWISE_DETAIL_PREDICATE
