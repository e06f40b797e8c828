// Approximate math in float on the device. Doubles, and the host, get the precise functions.
// Each error holds for results that are normal numbers; smaller ones may be flushed to zero.
#pragma once

#include "math.hpp"

namespace stridewise {
namespace detail {

#ifdef __CUDA_ARCH__
template <class T>
inline constexpr bool is_approximated = cstd::is_same_v<T, float>;

#define STRIDEWISE_DETAIL_IF_APPROXIMATED(...)                  \
  if constexpr (detail::is_approximated<T>) return __VA_ARGS__; \
  else
#else
template <class T>
inline constexpr bool is_approximated = false;

#define STRIDEWISE_DETAIL_IF_APPROXIMATED(...)
#endif

/// log2 of the normal distribution's tail beyond `z`: a minimax fit over [0, 13.5], off by 4e-5 at
/// most. Past that the tail is subnormal, and the polynomial keeps falling.
STRIDEWISE_FN inline float log2_normal_tail(float z) {
  float p = -1.81414927e-9F;
  p = p * z + 1.34304619e-7F;
  p = p * z - 4.36565902e-6F;
  p = p * z + 8.24511846e-5F;
  p = p * z - 1.01276355e-3F;
  p = p * z + 8.63616245e-3F;
  p = p * z - 5.39011218e-2F;
  p = p * z - 4.58812655e-1F;
  p = p * z - 1.15102844F;
  return p * z - 1.0F;
}

}  // namespace detail

namespace fast {

#define STRIDEWISE_DETAIL_FAST(name, ...)          \
  template <class T>                               \
  STRIDEWISE_FN detail::fractional<T> name(T x) {  \
    STRIDEWISE_DETAIL_IF_APPROXIMATED(__VA_ARGS__) \
    return stridewise::name(x);                    \
  }

/// Relative error at most 3e-7 + 1.2e-7 |x|.
STRIDEWISE_DETAIL_FAST(exp, detail::hardware_exp2(x * 1.44269504F))

/// Absolute error at most 4e-7 max(1, |log x|).
STRIDEWISE_DETAIL_FAST(log, __logf(x))

/// Relative error at most 3e-7, for 2^-126 <= |b| <= 2^126.
template <class T>
STRIDEWISE_FN T divide(T a, T b) {
  STRIDEWISE_DETAIL_IF_APPROXIMATED(a * detail::hardware_reciprocal(b))
  return a / b;
}

/// Absolute error at most 6e-7 + 2e-7 |x|.
STRIDEWISE_DETAIL_FAST(sin, __sinf(x))

/// Absolute error at most 6e-7 + 2e-7 |x|.
STRIDEWISE_DETAIL_FAST(cos, __cosf(x))

/// Relative error at most 2^-11.
STRIDEWISE_DETAIL_FAST(tanh, detail::hardware_tanh(x))

/// Relative error at most 5e-7 + 1.2e-7 |x|.
STRIDEWISE_DETAIL_FAST(sigmoid, detail::hardware_reciprocal(1.0F + fast::exp(-x)))

/// Relative error at most 2e-4, in the lower tail too.
template <class T>
STRIDEWISE_FN detail::fractional<T> normal_cdf(T x) {
  STRIDEWISE_DETAIL_IF_APPROXIMATED([x] {
    const float tail = detail::hardware_exp2(detail::log2_normal_tail(::fabsf(x)));
    return x < 0 ? tail : 1.0F - tail;
  }())
  return stridewise::normal_cdf(x);
}

// Argument-dependent lookup would take a dual of duals to the precise rules, hence the qualified names.
#define STRIDEWISE_DETAIL_FAST_RULE(name, ...)   \
  template <class T>                             \
  STRIDEWISE_FN dual<T> name(dual<T> argument) { \
    const T x = argument.value;                  \
    const T y = fast::name(x);                   \
    return {y, argument.slope * (__VA_ARGS__)};  \
  }

template <class T>
STRIDEWISE_FN dual<T> cos(dual<T> argument);

STRIDEWISE_DETAIL_FAST_RULE(exp, y)
STRIDEWISE_DETAIL_FAST_RULE(sin, fast::cos(x))
STRIDEWISE_DETAIL_FAST_RULE(cos, -fast::sin(x))
STRIDEWISE_DETAIL_FAST_RULE(tanh, detail::slope_of_tanh(x, y, fast::exp(-abs(x))))
STRIDEWISE_DETAIL_FAST_RULE(sigmoid, detail::slope_of_sigmoid(x, y, fast::exp(-x)))
STRIDEWISE_DETAIL_FAST_RULE(normal_cdf, T(0.39894228040143268) * fast::exp(T(-0.5) * x * x))

#undef STRIDEWISE_DETAIL_FAST_RULE

template <class T>
STRIDEWISE_FN dual<T> log(dual<T> x) {
  return {fast::log(x.value), x.slope / x.value};
}

template <class T>
STRIDEWISE_FN dual<T> divide(dual<T> a, dual<T> b) {
  if constexpr (detail::is_approximated<plain_t<T>>) {
    const T quotient = fast::divide(a.value, b.value);
    return {quotient, (a.slope - b.slope * quotient).times_last(fast::divide(T(1), b.value))};
  } else {
    return a / b;
  }
}

}  // namespace fast

namespace detail {

/// `fast::log` of a number that is not subnormal, in two instructions where that takes five.
template <class T>
STRIDEWISE_FN T log_of_normal(T x) {
  STRIDEWISE_DETAIL_IF_APPROXIMATED(hardware_log2(x) * 0.693147181F)
  return fast::log(x);
}

}  // namespace detail
}  // namespace stridewise

#undef STRIDEWISE_DETAIL_FAST
#undef STRIDEWISE_DETAIL_IF_APPROXIMATED
