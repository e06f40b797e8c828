// The store rules: how a value of one element type becomes another, alike on host and device.
// Only intrinsics are used, since PyTorch's build flags remove the half types' own conversions.
#pragma once

#include <cuda/std/cmath>
#include <cuda/std/limits>

#include "dtype.hpp"

namespace stridewise {
namespace detail {

/// The `T` whose bytes start at `from`. Unlike `bit_cast`, it needs no default constructor.
template <class T>
STRIDEWISE_FN T from_bytes(const void* from) {
  union storage {
    STRIDEWISE_FN storage() {}
    T value;
  } to;
  memcpy(static_cast<void*>(&to.value), from, sizeof(T));
  return to.value;
}

template <class T>
inline constexpr __nv_fp8_interpretation_t float8_format = cstd::is_same_v<T, __nv_fp8_e4m3> ? __NV_E4M3 : __NV_E5M2;

template <class T>
STRIDEWISE_FN float widen(T x) {
  if constexpr (cstd::is_same_v<T, __nv_bfloat16>) {
    // Unlike the intrinsic, a shift folds into the unpacking of a word, and vectorises on the host.
    const uint32_t bits = uint32_t{detail::from_bytes<uint16_t>(&x)} << 16U;
    return detail::from_bytes<float>(&bits);
  } else if constexpr (cstd::is_same_v<T, __half>) {
    return __half2float(x);
  } else if constexpr (cstd::is_same_v<T, __nv_fp8_e8m0>) {
    // It is a float's exponent. With the fraction's top bit, the two ends are 2^-127 and NaN.
    const uint32_t bits = uint32_t{x.__x} << 23U | (x.__x == 0 || x.__x == 255 ? 1U << 22U : 0);
    return detail::from_bytes<float>(&bits);
  } else {
    return __half2float(__half(__nv_cvt_fp8_to_halfraw(x.__x, float8_format<T>)));
  }
}

template <class To, class From>
STRIDEWISE_FN To to_float8(From x) {
  __nv_fp8_storage_t bits = 0;
  if constexpr (cstd::is_same_v<From, double>) {
    bits = __nv_cvt_double_to_fp8(x, __NV_SATFINITE, float8_format<To>);
  } else {
    bits = __nv_cvt_float_to_fp8(x, __NV_SATFINITE, float8_format<To>);
  }
  // In e5m2, infinity is the code after the largest finite one. Loss scalers look for it.
  if (cstd::is_same_v<To, __nv_fp8_e5m2> && cstd::isinf(x)) ++bits;
  return detail::from_bytes<To>(&bits);
}

template <class To, class From>
STRIDEWISE_FN To narrow(From x) {
  if constexpr (cstd::is_same_v<To, __nv_bfloat16> && cstd::is_integral_v<From> && sizeof(From) >= 4) {
    // Going through float would round twice. The other narrow types overflow before float rounds.
    if constexpr (cstd::is_signed_v<From>) return __ll2bfloat16_rn(x);
    else return __ull2bfloat16_rn(x);
  } else if constexpr (cstd::is_integral_v<From>) {
    return detail::narrow<To>(static_cast<float>(x));
  } else if constexpr (is_float8<To>) {
    return detail::to_float8<To>(x);
  } else if constexpr (cstd::is_same_v<To, __half>) {
    if constexpr (cstd::is_same_v<From, double>) return __double2half(x);
    else return __float2half_rn(x);
  } else {
    if constexpr (cstd::is_same_v<From, double>) return __double2bfloat16(x);
    else return __float2bfloat16_rn(x);
  }
}

template <class To, class From>
STRIDEWISE_FN To saturate(From x) {
  using limits = cstd::numeric_limits<To>;
  // The upper limit may round up to a power of two, which is then the first value out of range.
  const auto top = static_cast<From>(limits::max());
  // Converting before choosing leaves no branch, so a pack's elements can share the conversion of a constant.
  const From above_bottom = cstd::fmax(x, static_cast<From>(limits::min()));
  const auto within = static_cast<To>(x < top ? above_bottom : From{0});
  return x >= top ? limits::max() : within;
}

template <class To, class From>
inline constexpr bool drops_imaginary_part = is_complex<From> && is_number<To> && !is_complex<To>;

}  // namespace detail

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

/// Converts as a store does: one rounding to nearest even; floats saturate into integers and fp8.
template <class To, class From>
STRIDEWISE_FN To convert(const From& x) {
  using namespace detail;
  if constexpr (is_one_of<To, From>) {
    return x;
  } else if constexpr (drops_imaginary_part<To, From>) {
    static_assert(never<To>, "Stridewise: a complex value cannot become a real one; take .real() or sw::abs");
    return To{};
  } else if constexpr ((is_narrow_float<From> || cstd::is_same_v<From, __nv_fp8_e8m0>) && is_number<To>) {
    return stridewise::convert<To>(detail::widen(x));
  } else if constexpr (!is_number<From> || !is_number<To>) {
    static_assert(cstd::is_constructible_v<To, const From&>,
                  "Stridewise: a result does not convert to its output's element type");
    return static_cast<To>(x);
  } else if constexpr (is_complex<To>) {
    using part = typename To::value_type;
    if constexpr (is_complex<From>) return To(static_cast<part>(x.real()), static_cast<part>(x.imag()));
    else return To(stridewise::convert<part>(x), part{0});
  } else if constexpr (is_narrow_float<To>) {
    return detail::narrow<To>(x);
  } else if constexpr (cstd::is_floating_point_v<From> && cstd::is_integral_v<To> && !cstd::is_same_v<To, bool>) {
    return detail::saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

STRIDEWISE_DETAIL_END_USER_CALLS

/// `x` as it would read back from an array of `T`.
template <class T, class Value>
STRIDEWISE_FN Value round_to(Value x) {
  return stridewise::convert<Value>(stridewise::convert<T>(x));
}

}  // namespace stridewise
