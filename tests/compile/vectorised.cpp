// The compiler must report that it vectorised the loop around this functor.
#include <stridewise/stridewise.cuh>

void scale(stridewise::view<float> y, stridewise::view<const float> x, stridewise::view<const float> weight) {
  stridewise::elementwise(stridewise::host, [](float a, float b, float c) { return a * b + c; }, y, x, weight, 2.0);
}
