// What the kernels ask of a format's struct, its codec, with the defaults for what it leaves out.
#pragma once

#include "../scalar/plain_math.hpp"
#include "elements.hpp"

namespace stridewise::detail {

inline constexpr float largest_float = 0x1.fffffep127F;

/// No addition is fused with it.
STRIDEWISE_FN inline float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

/// Divides with IEEE's bits, far from overflow and underflow, in three instructions: one correction makes the product
/// by the reciprocal exact (Markstein). An infinity gives NaN, and 0 over 0 gives 0.
struct float_divisor {
  float value;
  float reciprocal = 1 / value;

  /// For one that is no constant. It is the same under --use_fast_math.
  STRIDEWISE_FN static float_divisor of(float value) {
#ifdef __CUDA_ARCH__
    return {value, ::fminf(__frcp_rn(value), largest_float)};
#else
    return {value, ::fminf(1 / value, largest_float)};
#endif
  }

  STRIDEWISE_FN float divide(float x) const {
    const float product = rounded_product(x, reciprocal);
    return ::fmaf(-::fmaf(product, value, -x), reciprocal, product);
  }
};

template <class Codec>
using two_level_scale_t = decltype(Codec{}.scale_for(0.0F, 0.0F));
template <class Codec>
using one_level_scale_t = decltype(Codec{}.scale_for(0.0F));
template <class Codec>
using own_element_t = typename Codec::element;
template <class Codec>
using pair_code_t = decltype(Codec{}.encode_pair(0.0F, 0.0F));
template <class Codec>
using random_code_t = decltype(Codec{}.encode(0.0F, uint32_t{}));
template <class Codec>
using codec_members_t = decltype(Codec::block, Codec::bits, Codec{}.encode(0.0F), Codec{}.decode(0U));

template <class Codec>
inline constexpr bool has_tensor_scale = compiles<two_level_scale_t, Codec>;

template <class Codec>
STRIDEWISE_FN constexpr bool is_codec() {
  if constexpr (!cstd::is_empty_v<Codec> || !compiles<codec_members_t, Codec>) return false;
  else return (has_tensor_scale<Codec> || compiles<one_level_scale_t, Codec>) && (Codec::bits == 4 || Codec::bits == 8);
}

template <class Codec>
constexpr bool check_codec() {
  static_assert(is_codec<Codec>(),
                "Stridewise: a format is a struct with no data, the constants `block` and `bits` (4 or 8), and const "
                "scale_for(amax), encode(x) and decode(code)");
  return is_codec<Codec>();
}

template <class Codec>
STRIDEWISE_FN auto find_element() {
  if constexpr (compiles<own_element_t, Codec>) return typename Codec::element{};
  else return uint8_t{};
}

/// The element type of `q`.
template <class Codec>
using code_t = decltype(find_element<Codec>());

/// The same codec, which rounds by random bits.
template <class Codec>
struct stochastic_codec : Codec {
  static_assert(compiles<random_code_t, Codec>,
                "Stridewise: to round stochastically, a format needs an encode(float x, uint32_t random)");
};

template <class Codec>
inline constexpr bool is_stochastic = is_instance<Codec, stochastic_codec>;

STRIDEWISE_DETAIL_BEGIN_USER_CALLS

template <class Codec>
STRIDEWISE_FN auto scale_for(float amax, [[maybe_unused]] float tensor_scale) {
  if constexpr (has_tensor_scale<Codec>) return Codec{}.scale_for(amax, tensor_scale);
  else return Codec{}.scale_for(amax);
}

/// The element type of `scales`.
template <class Codec>
using scale_t_of = decltype(detail::scale_for<Codec>(0, 0));

/// What the host needs to know of a codec.
struct codec_facts {
  int block;  // 0 if it leaves that to the format
  int bits;
  dtype element;
  dtype scale;
  bool has_tensor_scale;
};

template <class Codec>
inline constexpr codec_facts facts_of_codec{Codec::block, Codec::bits, dtype_of<code_t<Codec>>,
                                            dtype_of<scale_t_of<Codec>>, has_tensor_scale<Codec>};

template <class Codec>
using reciprocal_t = decltype(Codec{}.reciprocal(scale_t_of<Codec>{}, 0.0F));

/// What a block's decoded elements are multiplied by.
template <class Codec>
STRIDEWISE_FN float value_of_scale(scale_t_of<Codec> stored, [[maybe_unused]] float tensor_scale) {
  const auto own = stridewise::convert<float>(stored);
  if constexpr (has_tensor_scale<Codec>) return rounded_product(own, tensor_scale);
  else return own;
}

template <class Codec>
STRIDEWISE_FN float decode(uint32_t code, float scale) {
  return rounded_product(Codec{}.decode(code), scale);
}

/// A block's scale, and what it does to the block's values before they are encoded.
template <class Codec>
class block_scale {
 public:
  STRIDEWISE_FN block_scale(float amax, float tensor_scale) : stored_(detail::scale_for<Codec>(amax, tensor_scale)) {
    if constexpr (multiplies) divisor_.reciprocal = Codec{}.reciprocal(stored_, tensor_scale);
    else divisor_ = float_divisor::of(detail::value_of_scale<Codec>(stored_, tensor_scale));
  }

  STRIDEWISE_FN scale_t_of<Codec> stored() const { return stored_; }

  STRIDEWISE_FN float divide(float x) const {
    return multiplies ? rounded_product(x, divisor_.reciprocal) : divisor_.divide(x);
  }

 private:
  static constexpr bool multiplies = compiles<reciprocal_t, Codec>;

  scale_t_of<Codec> stored_;
  float_divisor divisor_{1};
};

template <class Codec>
inline constexpr uint32_t code_mask = (1U << Codec::bits) - 1;

/// The code of a value that has been divided by its scale.
template <class Codec>
STRIDEWISE_FN uint32_t encode(float x, [[maybe_unused]] uint32_t random) {
  if constexpr (is_stochastic<Codec>) return static_cast<uint32_t>(Codec{}.encode(x, random)) & code_mask<Codec>;
  else return static_cast<uint32_t>(Codec{}.encode(x)) & code_mask<Codec>;
}

/// Two codes, with the first in the low bits.
template <class Codec>
STRIDEWISE_FN uint32_t encode_pair(float first, float second, [[maybe_unused]] uint2 random) {
  if constexpr (compiles<pair_code_t, Codec> && !is_stochastic<Codec>) return Codec{}.encode_pair(first, second);
  else return detail::encode<Codec>(first, random.x) | detail::encode<Codec>(second, random.y) << Codec::bits;
}

STRIDEWISE_DETAIL_END_USER_CALLS

}  // namespace stridewise::detail
