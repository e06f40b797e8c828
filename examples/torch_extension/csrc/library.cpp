#include <stridewise/torch.cuh>

#include "ops.hpp"

TORCH_LIBRARY(stridewise_ops, library) {
  for (const auto& some : {arithmetic_ops(), activation_ops(), dropout_ops(), fp8_ops()}) {
    for (const sw::any_op& op : some) sw::torch::define(library, op);
  }
  for (const sw::any_op& op :
       {rotary_op(), softmax_op(), sw::join_dtypes(rms_norm_op(f16_f32{}), rms_norm_op(bf16_f64{})),
        sw::join_dtypes(layer_norm_op(f16_f32{}), layer_norm_op(bf16_f64{})),
        sw::join_dtypes(cross_entropy_op(f16_f32{}), cross_entropy_op(bf16_f64{}))})
    sw::torch::define(library, op);
}
