#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/quantize.cuh>
#include <stridewise/ops/softmax.cuh>

#include "views.cuh"

namespace sw = stridewise;

namespace {

sw::view<bfloat16> at(const Call& call, int number) {
  return view<bfloat16>(call, number);
}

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
