// Built for sm_80, CUB's kernels ask a newer GPU for dependent launch, and have no code to wait.
#include <cub/device/device_merge_sort.cuh>
#include <cuda/std/functional>

extern "C" cudaError_t sort(cudaStream_t stream, float* keys, int count, void* scratch, size_t bytes) {
  return cub::DeviceMergeSort::SortKeys(scratch, bytes, keys, count, cuda::std::less<>{}, stream);
}
