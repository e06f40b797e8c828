#include <stridewise/op.cuh>
#include <stridewise/ops/dropout.cuh>

#include "ops.hpp"

sw::any_op dropout_op() {
  using namespace sw::args;
  using Dropout = sw::ops::dropout;
  return sw::make_op("dropout", sw::floats, Dropout{}, "x", random_bits("seed", "offset"), member("p", &Dropout::p));
}
