#include <stridewise/ops/norms.cuh>

#include "operators.hpp"

void add_group_norms(operator_list& all) {
  using namespace sw::args;
  all.add("group_norm", bf16_f64, FUNCTOR(sw::ops::group_norm), "x", tensor("weight").broadcast(),
          tensor("bias").broadcast().optional(0), axes("dim", {-2, -1}), second_derivatives);
  all.add("adaptive_layer_norm", bf16_f64, FUNCTOR(sw::ops::adaptive_layer_norm), "x", tensor("scale").broadcast(),
          tensor("shift").broadcast());
}
