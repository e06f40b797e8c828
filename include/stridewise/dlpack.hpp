// The DLPack adapter: its tensors to and from views, with their ownership.
#pragma once

// A DLPack header that was included first is the one to use.
#ifndef DLPACK_DLPACK_H_
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<ATen/dlpack.h>)
#include <ATen/dlpack.h>
#endif
#endif
#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "Stridewise: dlpack.hpp needs DLPack 1.x. Put <dlpack/dlpack.h> on the include path, or include your copy first."
#endif

#include <memory>

#include "array/any_view.hpp"
#include "dlpack/dtype_codes.hpp"

namespace stridewise {
namespace detail {

inline any_view dlpack_view(const DLTensor& given, bool read_only) {
  if (given.ndim < 0 || given.ndim > max_rank)
    fail("the DLPack tensor has rank ", given.ndim, "; expected 0 to ", max_rank);
  if (given.ndim > 0 && !given.shape) fail("the DLPack tensor of rank ", given.ndim, " has a null shape");
  const dtype type = from_dlpack_dtype(given.dtype);
  dims shape;
  dims strides;
  for (int axis = 0; axis < given.ndim; ++axis) {
    shape.push_back(given.shape[axis]);
    if (given.strides) strides.push_back(given.strides[axis]);
  }
  if (!given.strides) strides = layout(shape, size_of(type)).strides();
  void* const data = given.data ? static_cast<char*>(given.data) + given.byte_offset : nullptr;
  if (read_only) return {static_cast<const void*>(data), type, shape, strides};
  return {data, type, shape, strides};
}

/// Calls the deleter once: when the last copy goes, or at once if this throws.
template <class Managed>
std::shared_ptr<const void> adopt_dlpack(Managed* managed) {
  if (!managed) fail("the DLPack tensor is a null pointer");
  const auto release = [](Managed* self) {
    if (self->deleter) self->deleter(self);
  };
  return {managed, release};
}

/// Of another major version, only the version and the deleter may be read.
inline any_view dlpack_view(const DLManagedTensorVersioned& given) {
  if (given.version.major != DLPACK_MAJOR_VERSION)
    fail("the DLPack tensor has version ", given.version.major, ".", given.version.minor, "; expected 1.x");
  return dlpack_view(given.dl_tensor, (given.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0);
}

/// A managed tensor beside all that it points to.
template <class Managed>
struct dlpack_export {
  Managed managed;
  dims shape;
  dims strides;
  std::shared_ptr<const void> owner;

  static Managed* make(const any_view& view, DLDevice device, const std::shared_ptr<const void>& owner) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set below
    auto* const self = new dlpack_export{{}, view.shape(), view.strides(), owner};
    DLTensor& tensor = self->managed.dl_tensor;
    tensor.data = view.size() == 0 ? nullptr : const_cast<void*>(view.data());
    tensor.device = device;
    tensor.ndim = view.rank();
    tensor.dtype = to_dlpack_dtype<DLDataType>(view.dtype());
    tensor.shape = &self->shape[0];
    tensor.strides = &self->strides[0];
    self->managed.manager_ctx = self;
    self->managed.deleter = [](Managed* done) { delete static_cast<dlpack_export*>(done->manager_ctx); };
    return &self->managed;
  }
};

}  // namespace detail

namespace dlpack {

/// The memory of a tensor that someone else keeps alive.
inline any_view view(const DLTensor& borrowed) {
  return detail::dlpack_view(borrowed, false);
}

/// A view with its device and a share in its memory's life. Each copy and each export holds another share.
class tensor {
 public:
  /// Takes the tensor over, even if it throws.
  explicit tensor(DLManagedTensorVersioned* managed)
      : owner_(detail::adopt_dlpack(managed)),
        view_(detail::dlpack_view(*managed)),
        device_(managed->dl_tensor.device) {}

  explicit tensor(DLManagedTensor* managed)
      : owner_(detail::adopt_dlpack(managed)),
        view_(dlpack::view(managed->dl_tensor)),
        device_(managed->dl_tensor.device) {}

  /// `owner` keeps the view's memory alive. It may be null if that outlives every consumer.
  tensor(const any_view& view, DLDevice device, std::shared_ptr<const void> owner)
      : owner_(std::move(owner)), view_(view), device_(device) {}

  const any_view& view() const { return view_; }
  DLDevice device() const { return device_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// A new tensor on the same memory. Its consumer calls its deleter.
  [[nodiscard]] DLManagedTensorVersioned* to_versioned() const {
    auto* const managed = detail::dlpack_export<DLManagedTensorVersioned>::make(view_, device_, owner_);
    managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed->flags = view_.read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    return managed;
  }

  /// The same for a consumer older than DLPack 1.0.
  [[nodiscard]] DLManagedTensor* to_legacy() const {
    if (view_.read_only())
      detail::fail("the view of shape ", view_.shape(), " is read-only, which a legacy DLPack tensor cannot say");
    return detail::dlpack_export<DLManagedTensor>::make(view_, device_, owner_);
  }

 private:
  std::shared_ptr<const void> owner_;  // first, so that it is released if the view is refused
  any_view view_;
  DLDevice device_;
};

}  // namespace dlpack
}  // namespace stridewise
