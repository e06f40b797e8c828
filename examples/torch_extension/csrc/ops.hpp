// The operators. Their files include no PyTorch header, so each compiles in a fraction of the time, beside the others.
#pragma once

#include <stridewise/op/any_op.hpp>
#include <vector>

namespace sw = stridewise;

std::vector<sw::any_op> arithmetic_ops();
std::vector<sw::any_op> activation_ops();
std::vector<sw::any_op> fp8_ops();
sw::any_op dropout_op();
sw::any_op rotary_op();
sw::any_op softmax_op();
sw::any_op rms_norm_op();
sw::any_op layer_norm_op();
sw::any_op cross_entropy_op();
