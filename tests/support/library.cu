// A shared library, which the tests build for several architectures. One functor has the same name in all of them.
#include "../../examples/functors.cuh"

namespace {

struct Copy {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

}  // namespace

extern "C" void square(cudaStream_t stream, float* y, const float* x, int count) {
  stridewise::elementwise(stream, Copy{}, stridewise::view(y, {count}), stridewise::view(x, {count}));
  stridewise::elementwise(stream, Square{}, stridewise::view(y, {count}), stridewise::view(y, {count}));
}
