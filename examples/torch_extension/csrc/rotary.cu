#include <stridewise/op.cuh>
#include <stridewise/ops/rotary.cuh>

#include "ops.hpp"

sw::any_op rotary_op() {
  using namespace sw::args;
  return sw::make_op("rotary", sw::floats, sw::ops::rotary{}, "x", tensor("cos").precise().constant(),
                     tensor("sin").precise().constant(), halves, second_derivatives);
}
