#include <stridewise/ops/rotary.cuh>

#include "operators.hpp"

void add_rotary_in_pairs(operator_list& all) {
  using namespace sw::args;
  all.add("rotary_in_pairs", bf16_f64, FUNCTOR(sw::ops::rms_norm_rotary), tensor("x").pairs(),
          tensor("weight").pairs().broadcast(), tensor("cos").constant(), tensor("sin").constant(),
          returns(result().pairs()), second_derivatives);
}
