#include "cross_entropy.cuh"

template sw::any_op cross_entropy_op(f16_f32);
