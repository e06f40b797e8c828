#include <stridewise/ops/dropout.cuh>

#include "functors.cuh"
#include "views.cuh"

namespace {

template <class Out, class In, class F>
void unary(const Call& call, F f) {
  sw::elementwise(call.stream, f, view<Out>(call, 0), view<const In>(call, 1));
}

template <class Out, class A, class B, class F>
void binary(const Call& call, F f) {
  sw::elementwise(call.stream, f, view<Out>(call, 0), view<const A>(call, 1), view<const B>(call, 2));
}

}  // namespace

WORKLOAD(square_f32) {
  unary<float, float>(call, Square{});
}
WORKLOAD(gelu_bf16) {
  unary<bfloat16, bfloat16>(call, Gelu{});
}
WORKLOAD(copy_f16) {
  unary<__half, __half>(call, Identity{});
}
WORKLOAD(add_f32) {
  binary<float, float, float>(call, Add{});
}
WORKLOAD(add_bf16) {
  binary<bfloat16, bfloat16, bfloat16>(call, Add{});
}
WORKLOAD(add_f16) {
  binary<__half, __half, __half>(call, Add{});
}
WORKLOAD(add_u8) {
  binary<uint8_t, uint8_t, uint8_t>(call, Add{});
}
WORKLOAD(add_f32_bf16) {
  binary<float, float, bfloat16>(call, Add{});
}
WORKLOAD(scale_to_fp8) {
  binary<__nv_fp8_e4m3, bfloat16, float>(call, Multiply{});
}
WORKLOAD(swiglu_bf16) {
  binary<bfloat16, bfloat16, bfloat16>(call, Swiglu{});
}

WORKLOAD(dropout_bf16) {
  sw::elementwise(call.stream, sw::ops::dropout{0.1}, view<bfloat16>(call, 0), view<const bfloat16>(call, 1),
                  sw::random_bits(1, 2));
}

WORKLOAD(affine_f16) {
  sw::elementwise(call.stream, Affine{}, view<__half>(call, 0), view<const __half>(call, 1),
                  view<const __half>(call, 2), view<const __half>(call, 3));
}

WORKLOAD(affine_u8) {
  sw::elementwise(call.stream, Affine{}, view<float>(call, 0), sw::cast<float>(view<const uint8_t>(call, 1)),
                  view<const float>(call, 2), view<const float>(call, 3));
}
