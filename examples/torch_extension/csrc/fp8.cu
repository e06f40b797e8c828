#include <stridewise/op.cuh>
#include <stridewise/ops/quantize.cuh>

#include "ops.hpp"

struct Magnitude {
  template <class T>
  STRIDEWISE_FN T operator()(T x) const {
    return sw::abs(x);
  }
};

// Storing as fp8 saturates.
struct Scaled {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T scale) const {
    return x * scale;
  }
};

std::vector<sw::any_op> fp8_ops() {
  using namespace sw::args;
  const auto fp8 = result().as<__nv_fp8_e4m3>();
  return {sw::make_op("amax", sw::floats, sw::max.of(Magnitude{}), "x", axes("dim", sw::all_axes)),
          sw::make_op("saturated_cast", sw::floats, Scaled{}, "x", tensor("scale").as<float>(), returns(fp8),
                      no_derivatives),
          sw::make_op("dynamic_scaled_quant", sw::floats, sw::ops::quantize_fp8<>{}, "x", axes("dim", sw::all_axes),
                      returns(fp8, result().precise().per_row()), no_derivatives)};
}
