#include <stridewise/ops/cross_entropy.cuh>

#include "operators.hpp"

void add_losses(operator_list& all) {
  using namespace sw::args;
  using regularized = sw::ops::regularized_cross_entropy;
  const auto target = tensor("target").as<int64_t>().per_row();
  const auto loss = result().precise().per_row();
  all.add("regularized_cross_entropy", bf16_f64, FUNCTOR(sw::ops::regularized_cross_entropy), "logits", target,
          sw::index(-1), member("smoothing", &regularized::smoothing), member("soft_cap", &regularized::soft_cap),
          member("z_loss", &regularized::z_loss), returns(loss), second_derivatives);
  all.add("log_prob_entropy", bf16_f64, FUNCTOR(sw::ops::log_prob_entropy), "logits", target, sw::index(-1),
          returns(loss, loss));
}
