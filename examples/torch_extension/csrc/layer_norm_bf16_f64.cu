#include "layer_norm.cuh"

template sw::any_op layer_norm_op(bf16_f64);
