// The array that a function returns: GPU memory, which other libraries take through either protocol.
#pragma once

#include <nanobind/ndarray.h>

#include <atomic>

#include "../dlpack/dtype_codes.hpp"
#include "../runtime/memory_pool.hpp"
#include "array_interface.hpp"
#include "streams.hpp"

namespace stridewise::detail::py {

/// It belongs to the default stream, the only one sure to outlive it: that stream waits for whatever writes it,
/// is named to its consumers, and frees it. It is in C order, which every consumer takes.
class result_array {
 public:
  result_array(dtype type, const dims& shape, int device, cudaStream_t stream)
      : view_(static_cast<void*>(nullptr), type, shape), device_(device) {
    if (view_.size() == 0) return;
    const size_t bytes = static_cast<size_t>(view_.size()) * size_of(type);
    pool_ = &memory_pool::of(device);
    data_ = pool_->allocate(bytes, stream);
    view_ = any_view(data_, type, shape);
  }

  /// Neither protocol says when a consumer's stream is done, and that stream may be gone. So this waits for them all.
  ~result_array() {
    if (!data_) return;
    const device_scope scope(device_);
    const relaxed_capture relaxed;
    if (!is_on_other_streams_ && is_default_stream_usable()) {
      pool_->release(data_, default_stream());
      return;
    }

    const nb::gil_scoped_release unlocked;
    cudaStream_t idle = nullptr;
    // If CUDA has failed, a leak does less harm than an early free.
    if (!wait_for_all_streams() || !succeeds(cudaStreamCreateWithFlags(&idle, cudaStreamNonBlocking))) return;
    pool_->release(data_, idle);
    cudaStreamDestroy(idle);
  }

  result_array(const result_array&) = delete;
  result_array& operator=(const result_array&) = delete;

  const any_view& view() const { return view_; }
  int device() const { return device_; }

  /// Modules share the class, so that each knows the others' results.
  static void add_to(nb::module_& scope) {
    constexpr const char* name = "StridewiseArray";
    if (const nb::handle known = nb::type<result_array>(); known.is_valid()) return nb::setattr(scope, name, known);
    nb::class_<result_array>(scope, name, "A result in GPU memory, for from_dlpack or the CUDA array interface.")
        .def_prop_ro("shape", [](const result_array& self) { return tuple_from(self.view_.shape()); })
        .def_prop_ro("dtype", [](const result_array& self) { return stridewise::name_of(self.view_.dtype()); })
        .def_prop_ro("__cuda_array_interface__", &result_array::interface)
        .def("__dlpack__", &result_array::dlpack, nb::kw_only(), nb::arg("stream") = nb::none(),
             nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(), nb::arg("copy") = nb::none())
        .def("__dlpack_device__",
             [](const result_array& self) { return nb::make_tuple(int{nb::device::cuda::value}, self.device_); })
        .def("__repr__", [](const result_array& self) {
          return nb::str("StridewiseArray(shape={}, dtype={}, device={})")
              .format(tuple_from(self.view_.shape()), stridewise::name_of(self.view_.dtype()), self.device_);
        });
  }

 private:
  /// An AttributeError sends a consumer on to DLPack.
  nb::dict interface() {
    const dtype type = view_.dtype();
    const std::string_view code = numpy_codes[static_cast<int>(type)];
    if (code.empty()) {
      throw nb::attribute_error(
          text("Stridewise: __cuda_array_interface__ cannot name ", stridewise::name_of(type), "; use DLPack").c_str());
    }
    is_on_other_streams_ = true;  // for all that we are told
    nb::dict entries;
    entries["version"] = 3;
    entries["shape"] = tuple_from(view_.shape());
    entries["strides"] = nb::none();
    entries["typestr"] = text(size_of(type) == 1 ? '|' : '<', code).c_str();
    entries["data"] = nb::make_tuple(reinterpret_cast<uintptr_t>(data_), false);
    entries["stream"] = reinterpret_cast<uintptr_t>(default_stream());
    return entries;
  }

  /// nanobind makes the capsule, and answers every argument but the stream.
  nb::object dlpack(nb::handle stream, nb::handle max_version, nb::handle dl_device, nb::handle copy) {
    const int64_t handle = stream.is_none() ? 1 : integer_from(stream).value_or(0);
    if (handle == 0 || handle < -1)
      refuse_value("__dlpack__(): stream is ", repr_of(stream), "; expected None, -1, 1, 2 or a stream's handle");

    const std::vector<size_t> shape(view_.shape().begin(), view_.shape().end());
    const nb::ndarray<nb::array_api> array(data_, shape.size(), shape.data(), nb::find(*this), view_.strides().begin(),
                                           to_dlpack_dtype<nb::dlpack::dtype>(view_.dtype()), nb::device::cuda::value,
                                           device_);
    nb::object capsule = nb::cast(array).attr("__dlpack__")(nb::arg("max_version") = max_version,
                                                            nb::arg("dl_device") = dl_device, nb::arg("copy") = copy);
    if (handle != 1) is_on_other_streams_ = true;
    if (handle > 1) {
      const device_scope scope(device_);
      scope.check();
      const auto consumer = pointer_from<cudaStream_t>(handle);
      if (!is_captured(consumer)) order_streams(default_stream(), consumer);
    }
    return capsule;
  }

  void* data_ = nullptr;
  any_view view_;
  int device_;
  std::atomic<bool> is_on_other_streams_ = false;
  memory_pool* pool_ = nullptr;  // the module that frees a result may have another
};

}  // namespace stridewise::detail::py
