// The numbers that the built-in formats store: how each is encoded from a float, and decoded. All saturate.
#pragma once

#include "../scalar/convert.hpp"

// Only these builds have Blackwell's conversion to e2m1. Elsewhere the Toolkit's goes through doubles.
#if __CUDA_ARCH__ >= 1000 && (defined(__CUDA_ARCH_FAMILY_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM100_ALL) || \
                              defined(__CUDA_ARCH_FEAT_SM101_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL))
#define STRIDEWISE_DETAIL_CONVERTS_E2M1
#endif

namespace stridewise::detail {

inline constexpr uint32_t fraction_bits = 23;  // of a float
inline constexpr uint32_t exponent_bias = 127;

STRIDEWISE_FN inline uint32_t bits_of(float x) {
  return detail::from_bytes<uint32_t>(&x);
}

STRIDEWISE_FN inline float float_of(uint32_t bits) {
  return detail::from_bytes<float>(&bits);
}

/// One of the two multiples of 2^`exponent` around `x`, chosen so that the mean is `x`. The sum in it is exact.
STRIDEWISE_FN inline float round_randomly(float x, int exponent, uint32_t random) {
  const auto power = [](int n) { return float_of(static_cast<uint32_t>(n + int{exponent_bias}) << fraction_bits); };
  const float steps = ::fmaf(::fabsf(x), power(-exponent), static_cast<float>(random >> 16U) * 0x1p-16F);
  return ::copysignf(::floorf(steps) * power(exponent), x);
}

/// The same among floats with so many bits of fraction, whose least normal one is 2^`Least`.
template <int Fraction, int Least>
STRIDEWISE_FN float round_randomly(float x, uint32_t random) {
  const int exponent = static_cast<int>(bits_of(::fabsf(x)) >> fraction_bits) - int{exponent_bias};
  return round_randomly(x, (exponent < Least ? Least : exponent) - Fraction, random);
}

template <class Element>
struct element_codec {
  static_assert(is_float8<Element>, "Stridewise: this format does not store elements of that type");
  using element = Element;
  static constexpr int bits = 8;
  static constexpr bool is_e4m3 = cstd::is_same_v<Element, __nv_fp8_e4m3>;
  static constexpr float largest = is_e4m3 ? 448 : 57344;

  STRIDEWISE_FN uint32_t encode(float x) const {
    return __nv_cvt_float_to_fp8(x, __NV_SATFINITE, float8_format<Element>);
  }

  STRIDEWISE_FN uint32_t encode(float x, uint32_t random) const {
    return encode(round_randomly<(is_e4m3 ? 3 : 2), (is_e4m3 ? -6 : -14)>(x, random));
  }

  STRIDEWISE_FN uint32_t encode_pair(float first, float second) const {
    return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, float8_format<Element>);
  }

  STRIDEWISE_FN float decode(uint32_t code) const {
    return __half2float(__half(__nv_cvt_fp8_to_halfraw(static_cast<uint8_t>(code), float8_format<Element>)));
  }
};

template <>
struct element_codec<cstd::int8_t> {
  using element = cstd::int8_t;
  static constexpr int bits = 8;
  static constexpr float largest = 127;

  /// The sum rounds to a whole number, which is then in its low bits. Conversion instructions are eight times slower.
  STRIDEWISE_FN uint32_t encode(float x) const { return bits_of(::fminf(::fmaxf(x, -largest), largest) + 0x1.8p23F); }
  STRIDEWISE_FN uint32_t encode(float x, uint32_t random) const { return encode(round_randomly(x, 0, random)); }
  STRIDEWISE_FN float decode(uint32_t code) const { return static_cast<element>(code); }
};

/// The codes 0 to 7 stand for 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and bit 3 is the sign.
template <>
struct element_codec<__nv_fp4x2_e2m1> {
  using element = __nv_fp4x2_e2m1;
  static constexpr int bits = 4;
  static constexpr float largest = 6;

  /// As a function of the magnitude, the code is the least of four lines. Adding 2^23 rounds each to nearest even.
  STRIDEWISE_FN uint32_t encode(float x) const {
    constexpr float whole = 0x1p23F;
    const float size = ::fabsf(x);
    const float code =
        ::fminf(::fminf(::fmaf(size, 2, whole), size + (whole + 2)), ::fminf(::fmaf(size, 0.5F, whole + 4), whole + 7));
    return bits_of(code) | (bits_of(x) >> 28U & 8U);
  }

  STRIDEWISE_FN uint32_t encode(float x, uint32_t random) const { return encode(round_randomly<1, 0>(x, random)); }

#ifdef STRIDEWISE_DETAIL_CONVERTS_E2M1
  __device__ uint32_t encode_pair(float first, float second) const {
    return __nv_cvt_float2_to_fp4x2({first, second}, __NV_E2M1, cudaRoundNearest);
  }
#endif

  /// At the low end of a half's exponent, the codes are its subnormal numbers and its first normal ones.
  STRIDEWISE_FN float decode(uint32_t code) const {
    const auto half = static_cast<uint16_t>((code & 7U) << 9U | (code & 8U) << 12U);
    return widen(detail::from_bytes<__half>(&half)) * 0x1p14F;
  }
};

}  // namespace stridewise::detail
