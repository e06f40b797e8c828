#include <stridewise/op.cuh>

#include "ops.hpp"

// Unlike sw::ops::rms_norm, it takes eps as an input, which reaches it in double beside double data.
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

sw::any_op rms_norm_op() {
  using namespace sw::args;
  return sw::make_op("rms_norm", sw::floats, RmsNorm{}, "x", tensor("weight").broadcast(), scalar("eps", 1e-6));
}
