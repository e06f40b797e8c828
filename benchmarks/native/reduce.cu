#include "functors.cuh"
#include "views.cuh"

namespace {

template <class Out, class In, class Reducer>
void reduce(const Call& call, const Reducer& reducer) {
  sw::reduce(where(call), reducer, axes(call), view<Out>(call, 0), view<const In>(call, 1));
}

}  // namespace

WORKLOAD(sum_f32) {
  reduce<float, float>(call, sw::sum);
}
WORKLOAD(sum_bf16) {
  reduce<bfloat16, bfloat16>(call, sw::sum);
}
WORKLOAD(sum_f16) {
  reduce<__half, __half>(call, sw::sum);
}
WORKLOAD(absmax_bf16) {
  reduce<bfloat16, bfloat16>(call, sw::max.of(Abs{}));
}
WORKLOAD(argmax_f32) {
  reduce<int64_t, float>(call, sw::argmax);
}
WORKLOAD(argmax_bf16) {
  reduce<int64_t, bfloat16>(call, sw::argmax);
}
WORKLOAD(logsumexp_bf16) {
  reduce<bfloat16, bfloat16>(call, sw::logsumexp);
}

WORKLOAD(dot_f32) {
  sw::reduce(where(call), sw::sum.of(Multiply{}), axes(call), view<float>(call, 0), view<const float>(call, 1),
             view<const float>(call, 2));
}

WORKLOAD(moments_f16) {
  sw::reduce(where(call), sw::moments, axes(call), sw::outputs(view<__half>(call, 0), view<__half>(call, 1)),
             view<const __half>(call, 2));
}
