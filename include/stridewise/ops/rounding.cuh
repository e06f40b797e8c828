// Stochastic rounding, for sw::elementwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: x and `sw::random_bits`. Output: one of the two bfloat16 numbers around x, chosen so that the mean is x.
/// A double is rounded to float first. The gradient passes straight through.
struct stochastic_round_bf16 {
  template <class T>
  STRIDEWISE_FN T operator()(T x, ::cuda::std::uint32_t random) const {
    if constexpr (is_dual<T>) {
      return {(*this)(x.value, random), x.slope};
    } else {
      auto value = static_cast<float>(x);
      ::cuda::std::uint32_t bits = 0;
      memcpy(&bits, &value, sizeof bits);
      bits = (bits + (random >> 16U)) & 0xffff0000U;
      memcpy(&value, &bits, sizeof bits);
      return stridewise::isnan(x) ? x : value;
    }
  }
};

}  // namespace stridewise::ops
