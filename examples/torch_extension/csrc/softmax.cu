#include <stridewise/op.cuh>
#include <stridewise/ops/softmax.cuh>

#include "ops.hpp"

sw::any_op softmax_op() {
  return sw::make_op("softmax", sw::floats, sw::ops::softmax{}, "x", sw::args::axes("dim", {-1}));
}
