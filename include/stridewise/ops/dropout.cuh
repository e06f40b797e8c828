// Dropout, for sw::elementwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: x and `sw::random_bits`. It zeroes a share `p` of the elements, and scales the rest to keep the mean.
/// The backward pass is the same call on the gradient, with the same bits.
struct dropout {
  double p = 0.5;

  template <class T>
  STRIDEWISE_FN T operator()(T x, ::cuda::std::uint32_t bits) const {
    using Real = plain_t<T>;
    const Real scale = p < 1 ? 1 / static_cast<Real>(1 - p) : 0;
    return x * (bits < convert<::cuda::std::uint32_t>(p * 0x1p32) ? Real{0} : scale);
  }
};

}  // namespace stridewise::ops
