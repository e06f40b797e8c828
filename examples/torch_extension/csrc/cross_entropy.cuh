#pragma once

#include <stridewise/op.cuh>
#include <stridewise/ops/cross_entropy.cuh>

#include "ops.hpp"

template <class Dtypes>
sw::any_op cross_entropy_op(Dtypes dtypes) {
  using namespace sw::args;
  using Loss = sw::ops::cross_entropy;
  return sw::make_op("cross_entropy", dtypes, Loss{}, "logits", tensor("target").as<int64_t>().per_row(), sw::index(-1),
                     member("ignore_index", &Loss::ignored), returns(result().per_row()));
}
