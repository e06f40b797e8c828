// Asks an object with `__dlpack__` for its device, its stream and its memory.
#pragma once

#include <nanobind/ndarray.h>

#include <cuda/std/span>

#include "../array/any_view.hpp"
#include "../dlpack/dtype_codes.hpp"
#include "dlpack_exchange.hpp"
#include "streams.hpp"

namespace stridewise::detail::py {

/// Returns `ask()`. What the producer raises, say for a sparse tensor, is the cause of an error that names it.
template <class Ask>
auto ask_producer(const Ask& ask, const argument_name& name) {
  try {
    return ask();
  } catch (nb::python_error& refusal) {
    if (!refusal.matches(PyExc_Exception)) throw;
    const std::string message = text("Stridewise: ", name, " cannot be shared: ", nb::str(refusal.value()).c_str());
    nb::raise_from(refusal, PyExc_BufferError, "%s", message.c_str());
  }
}

struct dlpack_tensor {
  nb::ndarray<nb::ro> owner;
  any_view view;
};

class dlpack_producer {
 public:
  dlpack_producer(nb::handle object, const argument_name& name) : object_(object), name_(name) {}

  /// Managed memory has none of its own.
  std::optional<int> device() const {
    const nb::object reply = ask_producer([&] { return object_.attr("__dlpack_device__")(); }, name_);
    const auto pair = dims_from(reply);
    if (!pair || pair->size() != 2)
      refuse_value(name_, ".__dlpack_device__() gave ", repr_of(reply), "; expected a device's type and number");
    check_device((*pair)[0]);
    return (*pair)[0] == nb::device::cuda::value ? std::optional(static_cast<int>((*pair)[1])) : std::nullopt;
  }

  /// The producer's current stream, if its type has DLPack's C exchange table, as PyTorch's tensor does.
  std::optional<cudaStream_t> stream(int device) const {
    const exchange_table* table = exchange_table_of(object_.type());
    if (!table) return std::nullopt;
    const auto ask = [&] {
      void* current = nullptr;
      if (table->current_work_stream(nb::device::cuda::value, device, &current) != 0) throw nb::python_error();
      return current ? static_cast<cudaStream_t>(current) : default_stream();
    };
    return ask_producer(ask, name_);
  }

  /// The producer makes `consumer` wait, if there is one. `is_writable` is what an array's interface says. A legacy
  /// capsule cannot say that, and JAX's may not be written.
  dlpack_tensor take(std::optional<cudaStream_t> consumer, std::optional<bool> is_writable) const {
    // PyTorch exports such a view with its signs wrong.
    if (nb::hasattr(object_, "is_neg") && object_.attr("is_neg")().is(nb::bool_(true)))
      refuse_value(name_, " has its negative bit set; call resolve_neg() first");
    const intptr_t stream = consumer ? reinterpret_cast<intptr_t>(*consumer) : -1;
    const nb::object capsule = ask_producer([&] { return export_for(stream); }, name_);

    constexpr const char* versioned = "dltensor_versioned";
    const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), versioned) != 0;
    // Every version starts with its number, which nanobind does not check.
    const uint32_t major = is_versioned ? *static_cast<uint32_t*>(PyCapsule_GetPointer(capsule.ptr(), versioned)) : 1;
    if (major != 1) refuse_value(name_, " was exported as DLPack ", major, "; expected 1");

    nb::ndarray<> writable;
    nb::ndarray<nb::ro> tensor;
    if (is_writable.value_or(is_versioned) && nb::try_cast(capsule, writable, false))
      tensor = nb::ndarray<nb::ro>(writable);
    else if (!nb::isinstance<nb::capsule>(capsule) || !nb::try_cast(capsule, tensor, false))
      refuse_value(name_, ".__dlpack__() gave ", repr_of(capsule), "; expected an unused DLPack capsule");
    check_device(tensor.device_type());
    const auto view = [&] { return writable.is_valid() ? view_of(writable) : view_of(tensor); };
    return {tensor, blaming(view, name_)};
  }

 private:
  void check_device(int64_t type) const {
    if (type == nb::device::cuda::value || type == nb::device::cuda_managed::value) return;
    const bool is_cpu = type == nb::device::cpu::value || type == nb::device::cuda_host::value;
    refuse_value(name_, " is on ", is_cpu ? "the CPU" : text("DLPack's device type ", type), "; expected a CUDA GPU");
  }

  nb::object export_for(intptr_t stream) const {
    const nb::object method = object_.attr("__dlpack__");
    try {
      return method(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 1), nb::arg("copy") = false);
    } catch (const nb::python_error& refusal) {
      if (!refusal.matches(PyExc_TypeError)) throw;
    }
    return method(nb::arg("stream") = stream);  // a producer older than DLPack 1.0
  }

  template <class Tensor>
  static any_view view_of(const Tensor& tensor) {
    using integers = cstd::span<const int64_t>;
    return {tensor.data(), from_dlpack_dtype(tensor.dtype()), integers(tensor.shape_ptr(), tensor.ndim()),
            integers(tensor.stride_ptr(), tensor.ndim())};
  }

  nb::handle object_;
  argument_name name_;
};

}  // namespace stridewise::detail::py
