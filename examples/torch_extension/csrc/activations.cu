#include <stridewise/op.cuh>
#include <stridewise/ops/activations.cuh>

#include "ops.hpp"

struct Snake {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T alpha) const {
    const T wave = sw::sin(alpha * x);
    return x + wave * wave / alpha;
  }
};

std::vector<sw::any_op> activation_ops() {
  using namespace sw::args;
  return {sw::make_op("swiglu", sw::floats, sw::ops::swiglu{}, "gate", "up", second_derivatives),
          sw::make_op("snake", sw::floats, Snake{}, "x", tensor("alpha").broadcast(), second_derivatives)};
}
