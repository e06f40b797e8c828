// The rotary position embedding.
#pragma once

#include "norms.cuh"

namespace stridewise::ops {

/// For sw::elementwise. Inputs: the two halves of x's last axis, then those of the cosines, then those of the sines.
/// Outputs: the two halves of the result.
struct rotary {
  template <class T>
  STRIDEWISE_FN auto operator()(T x1, T x2, T cos1, T cos2, T sin1, T sin2) const {
    return ::cuda::std::tuple<T, T>{x1 * cos1 - x2 * sin1, x2 * cos2 + x1 * sin2};
  }
};

/// For sw::rowwise: the RMS norm of each head, and then the rotation. Inputs: the two halves of x, or its `sw::pairs`;
/// the same of the weight; then the cosines and the sines, which are half as long. Outputs: the same of the result.
struct rms_norm_rotary {
  double eps = 1e-6;

  constexpr auto reducer() const { return pooled(rms_norm{eps}.reducer()); }

  template <class T>
  STRIDEWISE_FN ::cuda::std::tuple<T, T> term(T x1, T x2, T /*weight1*/, T /*weight2*/, T /*cos*/, T /*sin*/) const {
    return {x1, x2};
  }

  template <class T, class Scale>
  STRIDEWISE_FN auto operator()(T root, Scale scale, T x1, T x2, T weight1, T weight2, T cos, T sin) const {
    return rotary{}(rms_norm{}(root, scale, x1, weight1), rms_norm{}(root, scale, x2, weight2), cos, cos, sin, sin);
  }
};

}  // namespace stridewise::ops
