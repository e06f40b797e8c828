#include <thrust/execution_policy.h>
#include <thrust/transform.h>

struct Square {
  __device__ float operator()(float x) const { return x * x; }
};

void square(cudaStream_t stream, float* y, const float* x, int64_t n) {
  thrust::transform(thrust::cuda::par.on(stream), x, x + n, y, Square{});
}
