// Any library's GPU array as an argument, through whichever protocol says more about it.
#pragma once

#include "dlpack_producer.hpp"
#include "in_flight.hpp"
#include "result_array.hpp"

namespace stridewise::detail::py {

/// It is read in two steps: the arrays say where a call runs, and DLPack must then be told.
class array_argument {
 public:
  array_argument(nb::handle object, const argument_name& name) : owner_{nb::borrow(object), {}}, name_(name) {
    if (nb::isinstance<result_array>(object)) {
      const auto& own = nb::cast<const result_array&>(object);
      view_ = own.view();
      device_ = own.device();
      stream_ = default_stream();
      return;
    }
    const bool has_dlpack = nb::hasattr(object, "__dlpack__");
    const auto interface = find_interface(has_dlpack);
    if (interface) {
      stream_ = interface->stream;
      is_writable_ = !interface->read_only;
    }
    // An interface that names a stream says all there is, and CuPy's DLPack rounds strides that this refuses.
    if (interface && (!has_dlpack || (interface->view && stream_))) {
      use(*interface);
    } else if (has_dlpack) {
      const dlpack_producer producer(object, name);
      device_ = producer.device();
      if (!stream_ && device_) stream_ = producer.stream(*device_);
    } else {
      refuse_type(name, " is of type ", nb::inst_name(object).c_str(),
                  "; expected an array with __cuda_array_interface__ or __dlpack__");
    }
    must_be_kept_ = !stream_;
    // Numba names no stream for work on the default one.
    if (!has_dlpack && !stream_) stream_ = default_stream();
  }

  /// The second step. A producer whose stream is unknown makes `consumer` wait.
  void open(cudaStream_t consumer) {
    if (!view_) {
      dlpack_tensor tensor =
          dlpack_producer(owner_.object, name_).take(stream_ ? std::nullopt : std::optional(consumer), is_writable_);
      owner_.tensor = std::move(tensor.owner);
      view_ = tensor.view;
    }
    const auto address = reinterpret_cast<uintptr_t>(view_->data());
    const size_t size = size_of(view_->dtype());
    if (view_->size() > 0 && (address == 0 || address % size != 0))
      refuse_value(name_, " has the address ", address, "; expected a nonzero multiple of ", size);
  }

  const any_view& view() const { return view_.value(); }  // NOLINT(bugprone-unchecked-optional-access): once open
  const argument_name& name() const { return name_; }
  const array_owner& owner() const { return owner_; }
  std::optional<int> device() const { return device_; }

  /// The stream that the call waits for and then holds back.
  std::optional<cudaStream_t> stream() const { return stream_; }

  /// Whether its memory could be reused on some other stream while the call runs.
  bool must_be_kept() const { return must_be_kept_; }

 private:
  /// PyTorch and JAX raise here for arrays that DLPack can take, or can refuse in better words.
  std::optional<array_interface> find_interface(bool has_dlpack) const {
    const auto ask = [&]() -> nb::object {
      if (PyObject* entries = PyObject_GetAttrString(owner_.object.ptr(), "__cuda_array_interface__"))
        return nb::steal(entries);
      if (!PyErr_ExceptionMatches(has_dlpack ? PyExc_Exception : PyExc_AttributeError)) throw nb::python_error();
      PyErr_Clear();
      return {};
    };
    const nb::object entries = ask_producer(ask, name_);
    if (!entries.is_valid()) return std::nullopt;
    return interface_reader(owner_.object, entries, name_).read();
  }

  void use(const array_interface& interface) {
    if (!interface.view)
      refuse_type(name_, " has the type string '", interface.typestr, "', which names no dtype, and has no __dlpack__");
    view_ = interface.view;
    if (view_->size() == 0 || !view_->data()) return;
    const cudaPointerAttributes memory = memory_at(view_->data());
    if (memory.type == cudaMemoryTypeDevice) device_ = memory.device;
    // What a capture allocates looks like host memory until the graph runs.
    if (memory.type == cudaMemoryTypeUnregistered && !(stream_ && is_captured(*stream_)))
      refuse_value(name_, " is on the CPU; expected a CUDA GPU");
  }

  array_owner owner_;
  argument_name name_;
  std::optional<any_view> view_;
  std::optional<int> device_;
  std::optional<cudaStream_t> stream_;
  std::optional<bool> is_writable_;  // by its interface
  bool must_be_kept_ = false;
};

}  // namespace stridewise::detail::py
