#include <stridewise/torch.cuh>

#include "ops.hpp"

TORCH_LIBRARY(stridewise_ops, library) {
  for (const auto& some : {arithmetic_ops(), activation_ops(), fp8_ops()}) {
    for (const sw::any_op& op : some) sw::torch::define(library, op);
  }
  for (const sw::any_op& op :
       {dropout_op(), rotary_op(), softmax_op(), rms_norm_op(), layer_norm_op(), cross_entropy_op()})
    sw::torch::define(library, op);
}
