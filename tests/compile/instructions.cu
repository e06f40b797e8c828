// Kernels whose instructions instructions.cmake reads.
#include <stridewise/ops/norms.cuh>

#include "../../examples/functors.cuh"

namespace sw = stridewise;

struct Twice {
  static constexpr auto reducer = sw::sum;
  STRIDEWISE_FN auto operator()(float total, float x) const { return cuda::std::tuple{x * total, x}; }
};

void calls(sw::view<__nv_bfloat16> y, sw::view<float> total, sw::view<const __nv_bfloat16> x,
           sw::view<const float> weight) {
  sw::elementwise(nullptr, Multiply{}, y, x, weight);
  sw::reduce(nullptr, sw::sum, sw::axes{0}, total, x);
  sw::rowwise(nullptr, sw::ops::rms_norm{}, sw::axes{-1}, y, x, weight);
  sw::rowwise(nullptr, Twice{}, sw::axes{-1}, sw::outputs(y, sw::reduced(sw::sum, total)), x);
  sw::elementwise(nullptr, Square{}, sw::list{y}, sw::list{x});
  sw::reduce(nullptr, sw::sum, sw::all_axes, total, sw::list{x});
}
