// The rotary position embedding, for sw::elementwise.
#pragma once

#include "../stridewise.cuh"

namespace stridewise::ops {

/// Inputs: the two halves of x's last axis, then those of the cosines, then those of the sines.
/// Outputs: the two halves of the result.
struct rotary {
  template <class T>
  STRIDEWISE_FN auto operator()(T x1, T x2, T cos1, T cos2, T sin1, T sin2) const {
    return ::cuda::std::tuple<T, T>{x1 * cos1 - x2 * sin1, x2 * cos2 + x1 * sin2};
  }
};

}  // namespace stridewise::ops
