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

sw::any_op layer_norm_op() {
  using namespace sw::args;
  return sw::make_op("layer_norm", sw::floats, LayerNorm{}, "x", tensor("weight").broadcast(),
                     tensor("bias").broadcast(), member("eps", &LayerNorm::eps));
}
