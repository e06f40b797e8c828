#include <stridewise/stridewise.cuh>

struct Square {
  STRIDEWISE_FN float operator()(float x) const { return x * x; }
};

void square(cudaStream_t stream, float* y, const float* x, int64_t n) {
  stridewise::elementwise(stream, Square{}, stridewise::view(y, {n}), stridewise::view(x, {n}));
}
