#include <stridewise/ops/divergences.cuh>

#include "operators.hpp"

void add_divergences(operator_list& all) {
  using namespace sw::args;
  const auto loss = returns(result().precise().per_row());
  all.add("kl", bf16_f64, FUNCTOR(sw::ops::kl_divergence), "student", "teacher", keepdim(), loss, second_derivatives);
  all.add("jsd", bf16_f64, FUNCTOR(sw::ops::js_divergence), "student", "teacher",
          member("beta", &sw::ops::js_divergence::beta), loss);
}
