#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/quantize.cuh>
#include <stridewise/ops/softmax.cuh>

#include "views.cuh"

namespace sw = stridewise;

namespace {

sw::view<bfloat16> at(const Call& call, int number) {
  return view<bfloat16>(call, number);
}

/// Outputs: the norm of x + residual in fp8, each row's scale, and that sum.
struct AddNormQuantize {
  static constexpr auto reducer = sw::stages(sw::mean, sw::max);

  STRIDEWISE_FN float term(float x, float residual, float /*weight*/) const { return (x + residual) * (x + residual); }

  STRIDEWISE_FN float term(float square, float x, float residual, float weight) const {
    return sw::abs(normalized(square, x + residual, weight));
  }

  STRIDEWISE_FN auto operator()(float square, float amax, float x, float residual, float weight) const {
    const auto [quantized, scale] = sw::ops::quantize_fp8<>{}(amax, normalized(square, x + residual, weight));
    return cuda::std::tuple{quantized, scale, x + residual};
  }

  STRIDEWISE_FN static float normalized(float square, float x, float weight) {
    return x * sw::rsqrt(square + 1e-6F) * weight;
  }
};

}  // namespace

WORKLOAD(softmax_f32) {
  sw::rowwise(where(call), sw::ops::softmax{}, axes(call), view<float>(call, 0), view<float>(call, 1));
}
WORKLOAD(softmax_bf16) {
  sw::rowwise(where(call), sw::ops::softmax{}, axes(call), at(call, 0), at(call, 1));
}
WORKLOAD(rms_norm) {
  sw::rowwise(where(call), sw::ops::rms_norm{}, axes(call), at(call, 0), at(call, 1), at(call, 2));
}

WORKLOAD(add_rms_norm) {
  sw::rowwise(where(call), sw::ops::add_rms_norm{}, axes(call), sw::outputs(at(call, 0), at(call, 1)), at(call, 2),
              at(call, 3), at(call, 4));
}

WORKLOAD(layer_norm) {
  sw::rowwise(where(call), sw::ops::layer_norm{}, axes(call), at(call, 0), at(call, 1), at(call, 2), at(call, 3));
}

WORKLOAD(row_quant_fp8) {
  sw::rowwise(where(call), sw::ops::quantize_fp8<>{}, axes(call),
              sw::outputs(view<__nv_fp8_e4m3>(call, 0), sw::per_row(view<float>(call, 1))), at(call, 2));
}

WORKLOAD(add_norm_quant) {
  sw::rowwise(where(call), AddNormQuantize{}, axes(call),
              sw::outputs(view<__nv_fp8_e4m3>(call, 0), sw::per_row(view<float>(call, 1)), at(call, 2)), at(call, 3),
              at(call, 4), at(call, 5));
}
