// Built into several shared libraries, for different architectures.
#include "functors.cuh"

extern "C" void square_in_place(cudaStream_t stream, float* data, int count) {
  const stridewise::view x(data, {count});
  stridewise::elementwise(stream, test::Square{}, x, x);
}
