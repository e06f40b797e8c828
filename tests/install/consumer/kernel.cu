#include <stridewise/stridewise.cuh>

void total(cudaStream_t stream, stridewise::view<float> y, stridewise::view<const float> x) {
  stridewise::reduce(stream, stridewise::sum, stridewise::all_axes, y, x);
}
