// Precise math on plain numbers, on the host and on the device.
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): only it puts the float overloads in `::`
#endif

#include "convert.hpp"
#include "integer_math.hpp"

namespace stridewise {

namespace detail {

/// Integers are taken as doubles, as in the standard library, whose overloads for them are host functions.
template <class T>
using fractional = cstd::conditional_t<cstd::is_integral_v<T>, double, T>;

#ifdef __CUDA_ARCH__
// One instruction each: CUDA's intrinsics spend three more on subnormal numbers.
#define STRIDEWISE_DETAIL_APPROXIMATE(name, instruction) \
  __device__ inline float name(float x) {                \
    asm(instruction " %0, %0;" : "+f"(x));               \
    return x;                                            \
  }
STRIDEWISE_DETAIL_APPROXIMATE(hardware_exp2, "ex2.approx.ftz.f32")
STRIDEWISE_DETAIL_APPROXIMATE(hardware_log2, "lg2.approx.ftz.f32")
STRIDEWISE_DETAIL_APPROXIMATE(hardware_reciprocal, "rcp.approx.ftz.f32")
STRIDEWISE_DETAIL_APPROXIMATE(hardware_tanh, "tanh.approx.f32")
#undef STRIDEWISE_DETAIL_APPROXIMATE

/// The normal distribution's tail beyond `z`, in half of the instructions that `normcdff` takes.
/// It is 2^(k z²) (1 + p) / (2z + 2), where p is a minimax fit over [0, 14.2] that also makes up for k's rounding.
__device__ inline float normal_tail(float z) {
  constexpr float k = -0.721347511F;
  constexpr float log_of_2 = 0.693147181F;
  if (z > 15) z = 15;  // where the tail is 0
  const float q = 1 - 6 * hardware_reciprocal(z + 3);
  float p = -1.30930915e-4F;
  p = p * q - 9.00233281e-4F;
  p = p * q - 5.28658915e-4F;
  p = p * q + 5.99152129e-3F;
  p = p * q + 2.2555606e-3F;
  p = p * q - 4.54604551e-2F;
  p = p * q + 9.03359577e-2F;
  p = p * q - 3.28645222e-2F;
  p = p * q - 1.93054065e-1F;
  p = p * q - 2.7888475e-2F;

  // The power would magnify what its exponent loses in rounding, so p takes that in.
  const float square = z * z;
  const float exponent = k * square;
  const float lost = ::fmaf(k, ::fmaf(z, z, -square), ::fmaf(k, square, -exponent));
  p = ::fmaf(p * log_of_2 + log_of_2, lost, p);
  const float inverse = hardware_reciprocal(2 * z + 2);
  return ::exp2f(exponent) * ::fmaf(inverse, p, inverse);
}
#endif

}  // namespace detail

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

// The platform's function for a real argument, and libcu++'s for a complex one.
#define STRIDEWISE_DETAIL_UNARY(name)                   \
  template <class T>                                    \
  STRIDEWISE_FN auto name(T x) {                        \
    using ::name;                                       \
    return name(static_cast<detail::fractional<T>>(x)); \
  }
#define STRIDEWISE_DETAIL_BINARY(name)                              \
  template <class A, class B>                                       \
  STRIDEWISE_FN auto name(A a, B b) {                               \
    using ::name;                                                   \
    using T = detail::fractional<::cuda::std::common_type_t<A, B>>; \
    return name(static_cast<T>(a), static_cast<T>(b));              \
  }
#define STRIDEWISE_DETAIL_PREDICATE(name) \
  template <class T>                      \
  STRIDEWISE_FN bool name(T x) {          \
    return ::cuda::std::name(x);          \
  }

STRIDEWISE_DETAIL_UNARY(exp)
STRIDEWISE_DETAIL_UNARY(exp2)
STRIDEWISE_DETAIL_UNARY(expm1)
STRIDEWISE_DETAIL_UNARY(log)
STRIDEWISE_DETAIL_UNARY(log2)
STRIDEWISE_DETAIL_UNARY(log10)
STRIDEWISE_DETAIL_UNARY(log1p)
STRIDEWISE_DETAIL_UNARY(sqrt)
STRIDEWISE_DETAIL_UNARY(cbrt)
STRIDEWISE_DETAIL_UNARY(sin)
STRIDEWISE_DETAIL_UNARY(cos)
STRIDEWISE_DETAIL_UNARY(tan)
STRIDEWISE_DETAIL_UNARY(asin)
STRIDEWISE_DETAIL_UNARY(acos)
STRIDEWISE_DETAIL_UNARY(atan)
STRIDEWISE_DETAIL_UNARY(sinh)
STRIDEWISE_DETAIL_UNARY(cosh)
STRIDEWISE_DETAIL_UNARY(tanh)
STRIDEWISE_DETAIL_UNARY(erf)
STRIDEWISE_DETAIL_UNARY(erfc)
STRIDEWISE_DETAIL_UNARY(floor)
STRIDEWISE_DETAIL_UNARY(ceil)
STRIDEWISE_DETAIL_UNARY(trunc)
STRIDEWISE_DETAIL_UNARY(rint)
STRIDEWISE_DETAIL_BINARY(pow)
STRIDEWISE_DETAIL_BINARY(atan2)
STRIDEWISE_DETAIL_BINARY(hypot)
STRIDEWISE_DETAIL_BINARY(copysign)
STRIDEWISE_DETAIL_PREDICATE(isnan)
STRIDEWISE_DETAIL_PREDICATE(isinf)
STRIDEWISE_DETAIL_PREDICATE(isfinite)

#undef STRIDEWISE_DETAIL_UNARY
#undef STRIDEWISE_DETAIL_BINARY
#undef STRIDEWISE_DETAIL_PREDICATE

template <class T>
STRIDEWISE_FN T fma(T a, T b, T c) {
  if constexpr (::cuda::std::is_floating_point_v<T>) return ::fma(a, b, c);
  else return static_cast<T>(a * b + c);
}

/// The value itself, which derivatives treat as a constant.
template <class T>
STRIDEWISE_FN T detach(T x) {
  return x;
}

template <class T>
STRIDEWISE_FN auto abs(T x) {
  if constexpr (detail::is_complex<T>) return ::cuda::std::abs(x);
  else if constexpr (::cuda::std::is_floating_point_v<T>) return ::fabs(x);
  else if constexpr (::cuda::std::is_unsigned_v<T>) return x;
  else if constexpr (::cuda::std::is_integral_v<T>) return static_cast<T>(detail::magnitude(x));
  else return static_cast<T>(x < 0 ? -x : x);
}

/// -1, 0 or 1; NaN stays NaN.
template <class T>
STRIDEWISE_FN T sign(T x) {
  if constexpr (::cuda::std::is_signed_v<T>) {
    if (x < 0) return T{-1};
  }
  return x > 0 ? T{1} : x;
}

template <class T>
STRIDEWISE_FN auto rsqrt(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (::cuda::std::is_same_v<T, float>) return ::rsqrtf(x);
  else
#endif
    return decltype(stridewise::sqrt(x)){1} / stridewise::sqrt(x);
}

template <class Number>
STRIDEWISE_FN auto sigmoid(Number number) {
  using T = detail::fractional<Number>;
  const auto x = static_cast<T>(number);
  const T decay = stridewise::exp(-stridewise::abs(x));  // exp(-x) would overflow while the result is above 0
  return (x < 0 ? decay : T{1}) / (1 + decay);
}

/// The standard normal distribution function. Exact GELU is `x * normal_cdf(x)`.
template <class Number>
STRIDEWISE_FN auto normal_cdf(Number number) {
  using T = detail::fractional<Number>;
  const auto x = static_cast<T>(number);
#ifdef __CUDA_ARCH__
  if constexpr (::cuda::std::is_same_v<T, float>) {
    const float tail = detail::normal_tail(::fabsf(x));
    return x < 0 ? tail : 1 - tail;
  } else {
    return ::normcdf(x);
  }
#else
  // The tail magnifies the argument's rounding by x², so the argument is formed in a wider type.
  return static_cast<T>(::erfcl(x * -0.707106781186547524401L) / 2);
#endif
}

/// The greater of two values. NaN wins, and +0 is greater than -0.
template <class A, class B>
STRIDEWISE_FN auto maximum(A first, B second) {
  using T = ::cuda::std::common_type_t<A, B>;
  auto a = static_cast<T>(first);
  const auto b = static_cast<T>(second);
  if constexpr (detail::loses_sign<A, B>) a = detail::is_less(first, second) ? b : a;
  else if constexpr (!::cuda::std::is_floating_point_v<T>) a = a < b ? b : a;
#if __CUDA_ARCH__ >= 800
  else if constexpr (::cuda::std::is_same_v<T, float>) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
#endif
  else if (a < b || stridewise::isnan(b) || (a == b && ::cuda::std::signbit(a))) a = b;
  return a;
}

/// The lesser of two values. NaN wins, and -0 is less than +0.
template <class A, class B>
STRIDEWISE_FN auto minimum(A first, B second) {
  using T = ::cuda::std::common_type_t<A, B>;
  const auto a = static_cast<T>(first);
  const auto b = static_cast<T>(second);
  if constexpr (::cuda::std::is_floating_point_v<T>) return -stridewise::maximum(-a, -b);
  else if constexpr (detail::loses_sign<A, B>)
    return static_cast<::cuda::std::make_signed_t<T>>(detail::is_less(second, first) ? b : a);
  else return b < a ? b : a;
}

/// C's remainder, with the sign of the dividend.
template <class A, class B>
STRIDEWISE_FN auto fmod(A dividend, B divisor) {
  using T = ::cuda::std::common_type_t<A, B>;
  if constexpr (::cuda::std::is_integral_v<T>) {
    return detail::integer_fmod(dividend, divisor);
  } else {
    using ::fmod;
    return fmod(static_cast<T>(dividend), static_cast<T>(divisor));
  }
}

/// Python's `%`: what `floor_divide` leaves, with the sign of the divisor.
template <class A, class B>
STRIDEWISE_FN auto floor_mod(A dividend, B divisor) {
  using T = ::cuda::std::common_type_t<A, B>;
  if constexpr (::cuda::std::is_integral_v<T>) {
    return detail::integer_floor_mod(dividend, divisor);
  } else {
    const auto b = static_cast<T>(divisor);
    const T rest = stridewise::fmod(dividend, b);
    if (rest == 0) return stridewise::copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  }
}

/// Python's `//`: the quotient rounded towards minus infinity.
template <class A, class B>
STRIDEWISE_FN auto floor_divide(A dividend, B divisor) {
  using T = ::cuda::std::common_type_t<A, B>;
  if constexpr (::cuda::std::is_integral_v<T>) {
    return detail::integer_floor_divide(dividend, divisor);
  } else {
    const auto a = static_cast<T>(dividend);
    const auto b = static_cast<T>(divisor);
    if (b == 0) return a / b;
    // floor(a / b) is one too high where the quotient rounds up to an integer, as in 1 // 0.1.
    const T rest = stridewise::fmod(a, b);
    const T quotient = stridewise::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    return quotient == 0 ? stridewise::copysign(quotient, a / b) : quotient;
  }
}

STRIDEWISE_DETAIL_END_USER_CALLS

}  // namespace stridewise
