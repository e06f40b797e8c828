#include <stridewise/ops/norms.cuh>

#include "functors.cuh"
#include "views.cuh"

namespace {

struct Twice {
  STRIDEWISE_FN auto operator()(float x) const { return cuda::std::tuple{x, x}; }
};

/// Tensor `number` and the next.
auto mxfp8_at(const Call& call, int number) {
  return sw::quantized(sw::mxfp8, view<__nv_fp8_e4m3>(call, number), view<__nv_fp8_e8m0>(call, number + 1));
}

auto fp8_in(const sw::blocks& blocks, const Call& call) {
  return sw::quantized(blocks, view<__nv_fp8_e4m3>(call, 0), view<float>(call, 1));
}

}  // namespace

WORKLOAD(mxfp8) {
  sw::elementwise(where(call), Same{}, mxfp8_at(call, 0), view<bfloat16>(call, 2));
}

WORKLOAD(mxfp8_both) {
  sw::elementwise(where(call), Twice{}, sw::outputs(mxfp8_at(call, 0), mxfp8_at(call, 2).along(0)),
                  view<bfloat16>(call, 4));
}

WORKLOAD(nvfp4) {
  const auto y =
      sw::quantized(sw::nvfp4, view<__nv_fp4x2_e2m1>(call, 0), view<__nv_fp8_e4m3>(call, 1), view<float>(call, 3));
  sw::elementwise(where(call), Same{}, y, view<bfloat16>(call, 2));
}

WORKLOAD(fp8_tiles) {
  sw::elementwise(where(call), Same{}, fp8_in({128, 128}, call), view<bfloat16>(call, 2));
}

WORKLOAD(rms_norm_fp8_blocks) {
  sw::rowwise(where(call), sw::ops::rms_norm{}, sw::axes{-1}, fp8_in({1, 128}, call), view<bfloat16>(call, 2),
              view<bfloat16>(call, 3));
}

WORKLOAD(swiglu_mxfp8) {
  sw::elementwise(where(call), Swiglu{}, mxfp8_at(call, 0).swizzled(), view<bfloat16>(call, 2),
                  view<bfloat16>(call, 3));
}

WORKLOAD(from_mxfp8) {
  sw::elementwise(where(call), Same{}, view<bfloat16>(call, 0), mxfp8_at(call, 1));
}
