// Tensors as views, and the place where a call on them runs.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "../array/any_view.hpp"
#include "../runtime/context.hpp"

namespace stridewise {
namespace detail {

#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, dlpack, numpy, torch) at::k##torch,
STRIDEWISE_DETAIL_LOCAL inline constexpr at::ScalarType torch_dtypes[] = {
    STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN

inline at::ScalarType to_torch(dtype type) {
  return torch_dtypes[static_cast<int>(type)];
}

inline std::optional<dtype> from_torch(at::ScalarType type) {
  const auto* const found = std::find(std::begin(torch_dtypes), std::end(torch_dtypes), type);
  if (found == std::end(torch_dtypes)) return std::nullopt;
  return static_cast<dtype>(found - std::begin(torch_dtypes));
}

inline const char* name_of(at::ScalarType type) {
  const auto own = from_torch(type);
  return own ? stridewise::name_of(*own) : c10::toString(type);
}

/// What a message calls a tensor: "swiglu(): gate", or "input 2".
struct tensor_name {
  std::string_view op;
  std::string_view noun;
  int number = -1;

  friend std::ostream& operator<<(std::ostream& out, const tensor_name& name) {
    if (!name.op.empty()) out << name.op << "(): ";
    out << name.noun;
    return name.number < 0 ? out : out << ' ' << name.number;
  }
};

/// Refuses what is no plain strided array.
inline void check_strided(const at::Tensor& tensor, const tensor_name& name) {
  TORCH_CHECK_TYPE(tensor.defined(), "Stridewise: ", name, " is undefined");
  TORCH_CHECK_NOT_IMPLEMENTED(!tensor.is_nested(), "Stridewise: ", name, " is a nested tensor; expected a strided one");
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided, "Stridewise: ", name, " has the layout ",
                              tensor.layout(), "; expected a strided tensor, and no sparse one");
  TORCH_CHECK_VALUE(tensor.dim() <= max_rank, "Stridewise: ", name, " has ", tensor.dim(), " axes; the limit is ",
                    max_rank);
}

/// An input's pointer is taken as const, which leaves a copy-on-write tensor as it is.
inline any_view view_of(const at::Tensor& tensor, bool is_written, const tensor_name& name) {
  check_strided(tensor, name);
  const auto type = from_torch(tensor.scalar_type());
  TORCH_CHECK_TYPE(type, "Stridewise: ", name, " has dtype ", tensor.scalar_type(), ", which is not supported");
  TORCH_CHECK_VALUE(!tensor.is_conj() && !tensor.is_neg(), "Stridewise: ", name,
                    " is conjugated or negated lazily; call resolve_conj() and resolve_neg() first");
  if (is_written) return {tensor.mutable_data_ptr(), *type, tensor.sizes(), tensor.strides()};
  return {tensor.const_data_ptr(), *type, tensor.sizes(), tensor.strides()};
}

inline bool is_cpu_scalar(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.is_cpu();
}

/// Finds the device that a call's tensors share. An input of rank 0 may be on the CPU all the same.
class device_vote {
 public:
  void add(const at::Tensor& tensor, const tensor_name& name, bool is_input = true) {
    check_strided(tensor, name);
    if (is_input && is_cpu_scalar(tensor)) return;
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_cuda() || tensor.is_cpu() || tensor.is_meta(), "Stridewise: ", name,
                                " is on ", tensor.device(), "; expected a CUDA or CPU tensor");
    TORCH_CHECK(!first_ || tensor.device() == device_, "Stridewise: ", name, " is on ", tensor.device(), ", but ",
                *first_, " is on ", device_, "; expected all tensors on the same device");
    if (!first_) first_ = tensor_name{{}, name.noun, name.number};
    device_ = tensor.device();
  }

  at::Device device() const { return device_; }

 private:
  at::Device device_ = at::kCPU;
  std::optional<tensor_name> first_;
};

/// CPU or CUDA memory for a kernel to write. As for ATen's own results it does not come from `at::empty`, which fills
/// it under `torch.use_deterministic_algorithms`.
inline at::Tensor uninitialized(at::IntArrayRef shape, at::IntArrayRef strides, const at::TensorOptions& options) {
  return options.device().is_cuda() ? at::detail::empty_strided_cuda(shape, strides, options)
                                    : at::detail::empty_strided_cpu(shape, strides, options);
}

/// The tensor itself, if it is of that dtype and on that device. A CPU scalar is filled in there, which
/// unlike a copy does not wait for the stream, and can be captured.
inline at::Tensor held_as(const at::Tensor& tensor, at::ScalarType type, at::Device device) {
  if (tensor.scalar_type() == type && tensor.device() == device) return tensor;
  const at::Tensor held = uninitialized(tensor.sizes(), at::infer_dense_strides(tensor.sizes(), tensor.strides()),
                                        at::dtype(type).device(device));
  return tensor.device() == device ? held.copy_(tensor) : held.fill_(tensor.to(type).item());
}

/// A device's current stream, under a guard, with scratch from PyTorch's allocator. That is stream-ordered,
/// so the scratch can go back as soon as the call has been launched.
class torch_stream final : scratch_allocator {
 public:
  explicit torch_stream(at::Device device)
      : guard_(device), where_(c10::cuda::getCurrentCUDAStream(device.index()).stream(), cudaStreamLegacy) {
    where_.allocator = this;
    where_.check_pointers = false;  // the tensors have said where they are
  }

  const context& where() const { return where_; }

 private:
  void* allocate(size_t bytes) override {
    scratch_ = uninitialized({static_cast<int64_t>(bytes)}, {1}, at::dtype(at::kByte).device(guard_.current_device()));
    return scratch_.mutable_data_ptr();
  }

  c10::DeviceGuard guard_;
  context where_;
  at::Tensor scratch_;
};

}  // namespace detail

namespace torch {

/// A tensor's own memory, shape and strides. It throws for a sparse or nested tensor.
inline any_view view(const at::Tensor& tensor) {
  return detail::view_of(tensor, true, {{}, "the tensor"});
}

/// The same with a type, which must be the tensor's. Ask for `const T` unless you write.
template <class T>
stridewise::view<T> view(const at::Tensor& tensor) {
  return detail::view_of(tensor, !::cuda::std::is_const_v<T>, {{}, "the tensor"}).template as<T>();
}

}  // namespace torch
}  // namespace stridewise
