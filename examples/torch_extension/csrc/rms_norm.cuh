#pragma once

#include <stridewise/op.cuh>

#include "ops.hpp"

// It takes eps as an input, which reaches it in the data's precision.
struct RmsNorm {
  static constexpr auto reducer = sw::mean;

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*eps*/) const {
    return x * x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T mean_square, T x, T weight, T eps) const {
    return x * sw::rsqrt(mean_square + eps) * weight;
  }
};

template <class Dtypes>
sw::any_op rms_norm_op(Dtypes dtypes) {
  using namespace sw::args;
  return sw::make_op("rms_norm", dtypes, RmsNorm{}, "x", tensor("weight").precise().broadcast(), scalar("eps", 1e-6));
}
