#include "rms_norm.cuh"

template sw::any_op rms_norm_op(f16_f32);
