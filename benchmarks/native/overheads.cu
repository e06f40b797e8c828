// Batches of small calls, which Python times on the host.
#include "functors.cuh"
#include "views.cuh"

namespace {

constexpr int calls = 500;

__global__ void empty_kernel() {}

}  // namespace

WORKLOAD(many_squares) {
  for (int i = 0; i < calls; ++i)
    sw::elementwise(call.stream, Square{}, view<float>(call, 0), view<const float>(call, 1));
}

WORKLOAD(many_empty_launches) {
  for (int i = 0; i < calls; ++i) empty_kernel<<<1, 256, 0, call.stream>>>();
}
