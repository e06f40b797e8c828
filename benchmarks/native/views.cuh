#pragma once

#include <cuda/std/span>
#include <stridewise/stridewise.cuh>

#include "call.cuh"

using bfloat16 = __nv_bfloat16;

inline stridewise::dims dims_of(const int64_t* values, int64_t count) {
  return cuda::std::span<const int64_t>(values, static_cast<size_t>(count));
}

template <class T>
stridewise::view<T> view(const Call& call, int number) {
  const Tensor& tensor = call.tensors[number];
  return {static_cast<T*>(tensor.data), dims_of(tensor.shape, tensor.rank), dims_of(tensor.strides, tensor.rank)};
}

inline stridewise::context where(const Call& call) {
  stridewise::context context(call.stream);
  context.scratch = call.scratch;
  context.scratch_bytes = call.scratch_bytes;
  context.batch_invariant = call.is_batch_invariant;
  return context;
}

inline stridewise::axes axes(const Call& call) {
  return stridewise::axes(dims_of(call.axes, call.axis_count));
}
