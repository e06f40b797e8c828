#include <cub/device/device_reduce.cuh>

cudaError_t sum(cudaStream_t stream, float* y, const float* x, int64_t n, void* scratch, size_t bytes) {
  return cub::DeviceReduce::Sum(scratch, bytes, x, y, n, stream);
}
