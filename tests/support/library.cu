// A shared library with one call, which the tests build for several architectures.
#include "../../examples/functors.cuh"

extern "C" void square(cudaStream_t stream, float* y, const float* x, int count) {
  stridewise::elementwise(stream, Square{}, stridewise::view(y, {count}), stridewise::view(x, {count}));
}
