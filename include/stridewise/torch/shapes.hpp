// Results' shapes and strides. They are symbolic, so that torch.compile traces the code that real tensors run.
#pragma once

#include <ATen/ops/empty_strided.h>
#include <c10/core/SymInt.h>

#include <numeric>

#include "tensors.hpp"

namespace stridewise::detail {

using sym_dims = c10::SmallVector<c10::SymInt, 6>;

/// An extent that depends on data may or may not be 1. It is taken not to be, as PyTorch's operators do.
inline bool is_surely(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

/// Where that cannot be told now, the compiled code checks it.
inline bool may_be(const c10::SymInt& a, const c10::SymInt& b) {
  return a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

inline bool expands_to(c10::SymIntArrayRef own, c10::SymIntArrayRef whole) {
  const auto fits = [](const c10::SymInt& from, const c10::SymInt& to) {
    return is_surely(from, 1) || may_be(from, to);
  };
  return own.size() <= whole.size() && std::equal(own.rbegin(), own.rend(), whole.rbegin(), fits);
}

/// Grows `shape` so that a tensor's `own` broadcasts to it.
inline void broadcast_with(sym_dims& shape, c10::SymIntArrayRef own, const tensor_name& name) {
  if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
  for (size_t back = 1; back <= own.size(); ++back) {
    c10::SymInt& extent = shape[shape.size() - back];
    const c10::SymInt& other = own[own.size() - back];
    if (is_surely(other, 1)) continue;
    TORCH_CHECK(is_surely(extent, 1) || may_be(extent, other), "Stridewise: ", name, " has shape ", own,
                ", which does not broadcast with that of the tensors before it");
    extent = other;
  }
}

/// The axes, among `rank`, along which a tensor moves through memory.
inline c10::SmallVector<size_t, 6> moving_axes(const at::Tensor& tensor, size_t rank) {
  c10::SmallVector<size_t, 6> axes;
  const auto own = static_cast<size_t>(tensor.dim());
  for (size_t axis = 0; axis < own && own <= rank; ++axis) {
    if (!is_surely(tensor.sym_sizes()[axis], 1) && !is_surely(tensor.sym_strides()[axis], 0))
      axes.push_back(axis + rank - own);
  }
  return axes;
}

/// Dense strides, with the axes in the order that they have in the first of the `models` that moves along most.
inline sym_dims strides_after(c10::ArrayRef<at::Tensor> models, c10::SymIntArrayRef shape) {
  const size_t rank = shape.size();
  const at::Tensor* lead = nullptr;
  c10::SmallVector<size_t, 6> places;
  for (const at::Tensor& model : models) {
    auto axes = moving_axes(model, rank);
    if (axes.size() <= places.size()) continue;
    places = std::move(axes);
    lead = &model;
  }

  c10::SmallVector<size_t, 6> order(rank);  // the slowest first
  std::iota(order.begin(), order.end(), 0);
  const auto stride = [&](size_t axis) { return lead->sym_strides()[axis + static_cast<size_t>(lead->dim()) - rank]; };
  for (size_t i = 1; i < places.size(); ++i) {
    for (size_t j = i; j > 0 && TORCH_GUARD_OR_FALSE(stride(order[places[j - 1]]).sym_lt(stride(order[places[j]])));
         --j)
      std::swap(order[places[j - 1]], order[places[j]]);
  }

  sym_dims strides(rank);
  c10::SymInt reached = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = reached;
    reached *= shape[*axis].max(1);
  }
  return strides;
}

/// It is for a kernel, which no tracer looks into.
inline at::Tensor empty_with(c10::SymIntArrayRef shape, c10::SymIntArrayRef strides, const at::TensorOptions& options) {
  if (options.device().is_meta()) return at::empty_strided_symint(shape, strides, options);
  return uninitialized(C10_AS_INTARRAYREF_SLOW(shape), C10_AS_INTARRAYREF_SLOW(strides), options);
}

inline at::Tensor empty_after(c10::ArrayRef<at::Tensor> models, c10::SymIntArrayRef shape,
                              const at::TensorOptions& options) {
  return empty_with(shape, strides_after(models, shape), options);
}

}  // namespace stridewise::detail
