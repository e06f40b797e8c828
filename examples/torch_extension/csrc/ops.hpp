// The operators. Their files include no PyTorch header, so each compiles in a fraction of the time, beside the others.
#pragma once

#include <stridewise/operator/any_op.hpp>
#include <vector>

namespace sw = stridewise;

std::vector<sw::any_op> arithmetic_ops();
std::vector<sw::any_op> activation_ops();
std::vector<sw::any_op> fp8_ops();
std::vector<sw::any_op> dropout_ops();
sw::any_op rotary_op();
sw::any_op softmax_op();

// These have the most kernels, so each is compiled in two parts.
using f16_f32 = sw::dtype_list<__half, float>;
using bf16_f64 = sw::dtype_list<__nv_bfloat16, double>;

template <class Dtypes>
sw::any_op rms_norm_op(Dtypes dtypes);
template <class Dtypes>
sw::any_op layer_norm_op(Dtypes dtypes);
template <class Dtypes>
sw::any_op cross_entropy_op(Dtypes dtypes);
