#include <stridewise/ops/rotary.cuh>

#include "operators.hpp"

void add_rotary_in_halves(operator_list& all) {
  using namespace sw::args;
  all.add("rotary_in_halves", bf16_f64, FUNCTOR(sw::ops::rms_norm_rotary), tensor("x").halves(),
          tensor("weight").halves().broadcast(), tensor("cos").constant(), tensor("sin").constant(),
          returns(result().halves()));
}
