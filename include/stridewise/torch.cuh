// The PyTorch adapter: tensors as views, the verbs on tensors, and functors as operators.
#pragma once

#include "op.cuh"
#include "torch/define.hpp"
#include "torch/verbs.cuh"

namespace stridewise::torch {

/// `define(library, make_op(name, dtypes, f, args...))`
template <class... Ts, class F, class... Args>
void define(::torch::Library& library, std::string name, dtype_list<Ts...> dtypes, const F& f, const Args&... args) {
  torch::define(library, stridewise::make_op(std::move(name), dtypes, f, args...));
}

}  // namespace stridewise::torch
