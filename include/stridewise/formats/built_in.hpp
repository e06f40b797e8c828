// The codecs of the built-in formats: an element type, and a rule for a block's scale.
#pragma once

#include "codec.hpp"

namespace stridewise::detail {

/// The OCP's microscaling formats, whose scales are powers of two.
template <class Element, bool Floors>
struct mx_codec : element_codec<Element> {
  static constexpr int block = 32;

  /// Rounded up, so that the largest element holds `amax`; or the two have one exponent, and `amax` may saturate.
  STRIDEWISE_FN __nv_fp8_e8m0 scale_for(float amax) const {
    constexpr uint32_t fraction = (1U << fraction_bits) - 1;
    const uint32_t largest = bits_of(element_codec<Element>::largest);
    const uint32_t carry = Floors ? 0 : fraction - (largest & fraction);
    const int exponent = static_cast<int>(((bits_of(amax) + carry) >> fraction_bits) + exponent_bias) -
                         static_cast<int>(largest >> fraction_bits);
    __nv_fp8_e8m0 scale;
    scale.__x = static_cast<uint8_t>(exponent < 0 ? 0 : exponent);
    if (!Floors && amax == cstd::numeric_limits<float>::infinity()) scale.__x = 254;
    if (stridewise::isnan(amax)) scale.__x = 255;
    return scale;
  }

  /// It is exact. That of NaN is NaN too, since the byte wraps.
  STRIDEWISE_FN float reciprocal(__nv_fp8_e8m0 scale, float /*tensor_scale*/) const {
    scale.__x = static_cast<uint8_t>(2 * exponent_bias - scale.__x);
    return widen(scale);
  }
};

/// It rounds where torchao's reference does, and so has the same bits.
struct nvfp4_codec : element_codec<__nv_fp4x2_e2m1> {
  static constexpr int block = 16;

  /// Saturation would hide an infinity from a loss scaler, so that gives NaN.
  STRIDEWISE_FN __nv_fp8_e4m3 scale_for(float amax, float tensor_scale) const {
    constexpr float_divisor by_largest{largest};
    const float lift = lift_for(tensor_scale);
    const float_divisor by_tensor = float_divisor::of(::fabsf(tensor_scale) * lift);
    const float wanted = by_tensor.divide(by_largest.divide(amax * lift));
    // The two scales' product stays a normal number, whose reciprocal is finite.
    const float least = ::fmaxf(tensor_scale == 0 ? 0 : 0x1p-126F * lift * by_tensor.reciprocal, 0x1p-6F);
    return stridewise::convert<__nv_fp8_e4m3>(::fmaf(amax, 0, ::fminf(::fmaxf(::fminf(wanted, 448), least), 448)));
  }

  /// A tensor of zeros may have the scale 0, and then has zeros for codes.
  STRIDEWISE_FN float reciprocal(__nv_fp8_e4m3 scale, float tensor_scale) const {
    const float lift = lift_for(tensor_scale);
    const float size =
        float_divisor::of(widen(scale)).divide(float_divisor::of(::fabsf(tensor_scale) * lift).reciprocal);
    return ::copysignf(::fminf(size * lift, largest_float), tensor_scale);
  }

 private:
  /// A power of two that gives any tensor's scale but 0 a reciprocal.
  STRIDEWISE_FN static float lift_for(float tensor_scale) { return ::fabsf(tensor_scale) < 0x1p-100F ? 0x1p32F : 1; }
};

/// A float scale takes the block's greatest magnitude to the largest element. The format says how large a block is.
template <class Element>
struct float_scaled_codec : element_codec<Element> {
  static constexpr int block = 0;

  STRIDEWISE_FN float scale_for(float amax) const {
    constexpr float_divisor by_largest{element_codec<Element>::largest};
    const float scale = stridewise::maximum(by_largest.divide(amax), 0x1p-126F);
    // The largest float over 127 rounds up, and 127 times that would overflow.
    return cstd::is_integral_v<Element> ? stridewise::minimum(scale, 0x1.020406p121F) : scale;
  }
};

/// The codec with its scale rounded down.
template <class Codec>
struct floored {
  static_assert(never<Codec>, "Stridewise: .floor() is for sw::mxfp8 and sw::mxfp4, whose scales are powers of two");
  using type = Codec;
};
template <class Element, bool Floors>
struct floored<mx_codec<Element, Floors>> : type_tag<mx_codec<Element, true>> {};
template <class Codec>
struct floored<stochastic_codec<Codec>> : type_tag<stochastic_codec<typename floored<Codec>::type>> {};

/// The codec for a `q` of this type, where the format leaves that open.
template <class Codec, class Element>
struct with_element : type_tag<Codec> {};
template <bool Floors>
struct with_element<mx_codec<__nv_fp8_e4m3, Floors>, __nv_fp8_e5m2> : type_tag<mx_codec<__nv_fp8_e5m2, Floors>> {};
template <class Element>
struct with_element<float_scaled_codec<__nv_fp8_e4m3>, Element>
    : type_tag<float_scaled_codec<
          cstd::conditional_t<is_one_of<Element, __nv_fp8_e5m2, cstd::int8_t>, Element, __nv_fp8_e4m3>>> {};
template <class Codec, class Element>
struct with_element<stochastic_codec<Codec>, Element>
    : type_tag<stochastic_codec<typename with_element<Codec, Element>::type>> {};

}  // namespace stridewise::detail
