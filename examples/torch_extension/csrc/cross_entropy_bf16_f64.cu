#include "cross_entropy.cuh"

template sw::any_op cross_entropy_op(bf16_f64);
