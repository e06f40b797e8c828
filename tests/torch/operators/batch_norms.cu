#include <stridewise/ops/norms.cuh>

#include "operators.hpp"

void add_batch_norms(operator_list& all) {
  using namespace sw::args;
  const auto of_channel = [](const char* name) { return tensor(name).precise().per_row(); };
  all.add("batch_norm", bf16_f64, FUNCTOR(sw::ops::batch_norm), "x", of_channel("weight"), of_channel("bias"),
          of_channel("running_mean").updated().optional(0), of_channel("running_var").updated().optional(1),
          axes("dim", {0, 2, 3}), member("momentum", &sw::ops::batch_norm::momentum), second_derivatives);
  all.add("batch_norm_inference", bf16_f64, FUNCTOR(sw::ops::batch_norm_inference), "x", tensor("weight").broadcast(),
          tensor("bias").broadcast(), tensor("running_mean").constant(), tensor("running_var").constant());
}
