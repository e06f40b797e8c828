// The three verbs on tensors and lists of them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>

#include "run_on_tensors.cuh"

namespace stridewise {
namespace detail {

template <class Where, class Axes>
Axes axes_at(const Where&, const Axes& along) {
  return along;
}

/// A stream checks that it can reach the offsets.
template <class Where>
segment_axis axes_at(const Where&, const segments_by<at::Tensor>& along) {
  TORCH_CHECK((along.offsets.is_cpu() == cstd::is_same_v<Where, host_t>), "Stridewise: the offsets are on ",
              along.offsets.device(), "; expected the device of the other tensors");
  return {along.axis, view_of(along.offsets, false, tensor_name{{}, "the offsets"}), along.when_empty};
}

}  // namespace detail

namespace torch {

/// A tensor, or a list of them, that has the element type `T` and no say in the call's dtype.
template <class T>
detail::typed_tensors<T, at::Tensor> as(const at::Tensor& tensor) {
  return {tensor};
}

template <class T>
detail::typed_tensors<T, std::vector<at::Tensor>> as(at::TensorList tensors) {
  return {tensors.vec()};
}

/// A tensor for an elementwise result: the inputs' broadcast shape, memory format, device and promoted dtype.
inline at::Tensor empty_result(at::TensorList inputs) {
  detail::device_vote vote;
  detail::promotion promoted;
  detail::sym_dims shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const detail::tensor_name name{{}, "input", static_cast<int>(i)};
    vote.add(inputs[i], name);
    promoted.add(inputs[i], name);
    detail::broadcast_with(shape, inputs[i].sym_sizes(), name);
  }
  TORCH_CHECK_VALUE(!inputs.empty(), "Stridewise: empty_result needs an input");
  const at::TensorOptions options = at::dtype(promoted.type()).device(vote.device());
  if (!at::areAnyTensorSubclassLike(inputs)) return detail::empty_after(inputs, shape, options);
  return at::empty_strided_symint(shape, detail::strides_after(inputs, shape), options);
}

// These take the dtypes to compile for in place of where to run, and tensors wherever their namesakes take views.

template <class... Ts, class F, class Outputs, class... Inputs>
void elementwise(dtype_list<Ts...> dtypes, const F& f, const Outputs& outputs, const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) { stridewise::elementwise(where, f, operands...); };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

template <class... Ts, class Reducer, class Axes, class Outputs, class... Inputs>
void reduce(dtype_list<Ts...> dtypes, const Reducer& reducer, const Axes& along, const Outputs& outputs,
            const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) {
    stridewise::reduce(where, reducer, detail::axes_at(where, along), operands...);
  };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

template <class... Ts, class F, class Axes, class Outputs, class... Inputs>
void scan(dtype_list<Ts...> dtypes, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  torch::reduce(dtypes, stridewise::running(f), along, outputs, inputs...);
}

template <class... Ts, class F, class Axes, class Outputs, class... Inputs>
void rowwise(dtype_list<Ts...> dtypes, const F& f, const Axes& along, const Outputs& outputs, const Inputs&... inputs) {
  const auto run = [&](const auto& where, const auto&... operands) {
    stridewise::rowwise(where, f, detail::axes_at(where, along), operands...);
  };
  detail::run_on_tensors(dtypes, run, detail::each_output(outputs), ::cuda::std::tie(inputs...));
}

}  // namespace torch
}  // namespace stridewise
