// Dropout, for sw::elementwise.
#pragma once

#include "probability.cuh"

namespace stridewise::ops {

/// Inputs: x and `sw::random_bits`. It zeroes a share `p` of the elements, and scales the rest to keep the mean.
/// The backward pass is the same call on the gradient, with the same bits.
struct dropout {
  probability p = 0.5;

  template <class T, class Bits>
  STRIDEWISE_FN T operator()(T x, Bits random) const {
    static_assert(::cuda::std::is_integral_v<Bits>,
                  "Stridewise: dropout takes sw::random_bits, and no floating numbers");
    const auto bits = static_cast<::cuda::std::uint32_t>(random);
    using Real = plain_t<T>;
    const Real scale = p >= 1 ? 0 : 1 / static_cast<Real>(1 - p);
    return x * (bits < convert<::cuda::std::uint32_t>(p * 0x1p32) ? Real{0} : scale);
  }
};

}  // namespace stridewise::ops
