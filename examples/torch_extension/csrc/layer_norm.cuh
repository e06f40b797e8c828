#pragma once

#include <stridewise/op.cuh>

#include "ops.hpp"

struct LayerNorm {
  static constexpr auto reducer = sw::moments;
  double eps = 1e-5;

  template <class T>
  STRIDEWISE_FN T term(T x, T /*weight*/, T /*bias*/) const {
    return x;
  }

  template <class T>
  STRIDEWISE_FN T operator()(T mean, T variance, T x, T weight, T bias) const {
    return (x - mean) * sw::rsqrt(variance + static_cast<T>(eps)) * weight + bias;
  }
};

template <class Dtypes>
sw::any_op layer_norm_op(Dtypes dtypes) {
  using namespace sw::args;
  return sw::make_op("layer_norm", dtypes, LayerNorm{}, "x", tensor("weight").precise().broadcast(),
                     tensor("bias").precise().broadcast(), member("eps", &LayerNorm::eps));
}
