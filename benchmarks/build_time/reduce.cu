#include <stridewise/stridewise.cuh>

void sum(cudaStream_t stream, float* y, const float* x, int64_t n) {
  stridewise::reduce(stream, stridewise::sum, stridewise::all_axes, stridewise::view(y, {}), stridewise::view(x, {n}));
}
