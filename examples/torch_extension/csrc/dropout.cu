#include <stridewise/op.cuh>
#include <stridewise/ops/dropout.cuh>

#include "ops.hpp"

// The two share their kernels.
std::vector<sw::any_op> dropout_ops() {
  using namespace sw::args;
  using Dropout = sw::ops::dropout;
  const auto p = member("p", &Dropout::p);
  return {sw::make_op("random_dropout", sw::floats, Dropout{}, "x", random_bits(), p),
          sw::make_op("dropout", sw::floats, Dropout{}, "x", random_bits("seed", "offset"), p)};
}
