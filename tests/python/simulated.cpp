// The module that the tests import: operators on the simulator, and the handles that drive it.
#include <nanobind/nanobind.h>

#include "../simulator/runtime.hpp"

// The library follows the simulator, which gives it kernels.
#include <cstring>
#include <stridewise/dlpack.hpp>
#include <stridewise/python.hpp>

namespace nb = nanobind;
namespace sw = stridewise;
using sw::detail::py::pointer_from;

DLManagedTensorVersioned* transposed(DLManagedTensorVersioned* given);  // from docs/interop.md

namespace {

struct Same {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

struct Axpy {
  template <class T>
  STRIDEWISE_FN T operator()(T scale, T x, T y, T shift) const {
    return scale * x + y + shift;
  }
};

/// Each element over its row's sum, and that sum plus the row's offset.
struct Share {
  static constexpr auto reducer = sw::sum;
  int repeats = 1;
  bool negated = false;

  template <class T>
  STRIDEWISE_FN T term(T x, int /*offset*/) const {
    return x;
  }

  template <class T>
  STRIDEWISE_FN auto operator()(T total, T x, int offset) const {
    return cuda::std::tuple<T, T>{(negated ? -x : x) / total, total + static_cast<T>(repeats * offset)};
  }
};

/// Swaps the two of each pair, and adds the row's sum to a running one.
struct Swap {
  static constexpr auto reducer = sw::pooled(sw::sum);

  STRIDEWISE_FN auto term(float even, float odd, float /*running*/) const { return cuda::std::tuple{even, odd}; }
  STRIDEWISE_FN auto operator()(float total, float even, float odd, float running) const {
    return cuda::std::tuple{odd + running, even, running + total};
  }
};

/// An operator for every dtype that compiles no kernel: it gathers its input's bytes in C order, at once.
sw::any_op gather_op(const char* name, const char* parameter) {
  using namespace sw::detail;
  const auto gather = [](const op_call& call) {
    const sw::any_view& from = call[tensor_role::parameter][0];
    const auto size = static_cast<int64_t>(sw::size_of(from.dtype()));
    for (int64_t i = 0; i < from.size(); ++i) {
      int64_t offset = 0;
      for (int64_t axis = from.rank() - 1, rest = i; axis >= 0; rest /= from.extent(axis--))
        offset += rest % from.extent(axis) * from.stride(axis);
      std::memcpy(static_cast<char*>(const_cast<void*>(call[tensor_role::result][0].data())) + i * size,
                  static_cast<const char*>(from.data()) + offset * size, size);
    }
  };
  std::vector<sw::dtype> dtypes;
  std::vector<op_instance> instances;
  for (int i = 0; i <= static_cast<int>(sw::dtype::float4_e2m1x2); ++i) {
    const sw::dtype type = dtypes.emplace_back(static_cast<sw::dtype>(i));
    instances.push_back({{type}, {type}, sw::dtype::float32, 0, false, gather});
  }
  const op_signature signature{
      name, verb::elementwise, {{parameter, tensor_parameter{true, false, false, false}}}, {{}}};
  return sw::any_op({signature, dtypes, [instances](size_t i) -> const op_instance& { return instances[i]; }});
}

void define_operators(nb::module_& m) {
  using namespace sw::args;
  constexpr auto floats = sw::dtypes<float>;
  sw::python::define(m, "axpy", floats + sw::dtypes<__half>, Axpy{}, tensor("scale").precise(), "x", "y",
                     scalar("shift", 0.0));
  sw::python::define(m, "share", floats, Share{}, "x", tensor("offset").as<int>().per_row(),
                     member("repeats", &Share::repeats), member("negated", &Share::negated),
                     returns(result(), result().per_row()));
  // With derivatives, as an operator that PyTorch shares has.
  sw::python::define(m, sw::make_op("total", floats, sw::sum, "x", axes("axis", sw::all_axes), keepdim()));
  sw::python::define(m, "swap", floats, Swap{}, "x", tensor("running").per_row().updated().optional(0.3), pairs);
  sw::python::define(m, "axpy_each", floats + sw::dtypes<__half>, Axpy{}, tensor("scale").precise(), tensors("x"),
                     tensors("y").updated(), scalar("shift", 0.0));
  sw::python::define(m, "requantize", floats, Same{}, tensor("x").as<int8_t>().quantized(sw::blocks{1, 4}),
                     returns(result().as<int8_t>().quantized(sw::blocks{1, 2})));
  sw::python::define(m, gather_op("gather", "x"));
  m.def("define_gather", [](nb::module_ scope, const char* name, const char* parameter) {
    sw::python::define(scope, gather_op(name, parameter));
  });
}

void check(cudaError_t code) {
  sw::detail::check_cuda(code, "driving the simulator");
}

cudaStream_t stream_at(int64_t handle) {
  return pointer_from<cudaStream_t>(handle);
}

intptr_t number(const void* pointer) {
  return reinterpret_cast<intptr_t>(pointer);
}

void define_runtime(nb::module_& m) {
  m.def("allocate", [](size_t bytes) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes));
    return number(data);
  });
  m.def("is_allocated", [](int64_t address) { return simulator::is_on_device(pointer_from<void*>(address)); });
  m.def("forgo_memory_pools", [] { simulator::has_memory_pools = false; });
  m.def("create_stream", [] {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return number(stream);
  });
  m.def("destroy_stream", [](int64_t stream) { check(cudaStreamDestroy(stream_at(stream))); });
  m.def("synchronize", [](int64_t stream) { check(cudaStreamSynchronize(stream_at(stream))); });
  m.def("synchronize_device", [] { check(cudaDeviceSynchronize()); });
  m.def("order", [](int64_t earlier, int64_t later) {
    const auto last = simulator::enqueue(stream_at(earlier), [] {});
    simulator::enqueue(stream_at(later), [] {}, simulator::pace::eager, last);
  });
  // The action runs only when something waits for it.
  m.def("later", [](int64_t stream, const nb::callable& action) {
    const auto run = [held = std::make_shared<nb::callable>(action)]() mutable {
      const nb::gil_scoped_acquire locked;
      (*std::exchange(held, nullptr))();
    };
    simulator::enqueue(stream_at(stream), run, simulator::pace::lazy);
  });
  m.def("begin_capture", [](int64_t on) { check(cudaStreamBeginCapture(stream_at(on), cudaStreamCaptureModeGlobal)); });
  m.def("end_capture_and_launch", [](int64_t stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamEndCapture(stream_at(stream), &graph));
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    check(cudaGraphLaunch(executable, stream_at(stream)));
    check(cudaGraphExecDestroy(executable));
    check(cudaGraphDestroy(graph));
  });
}

void define_dlpack(nb::module_& m) {
  using sw::dlpack::tensor;
  nb::class_<tensor>(m, "Tensor")
      .def_static("from_versioned", [](int64_t at) { return tensor(pointer_from<DLManagedTensorVersioned*>(at)); })
      .def_static("from_legacy", [](int64_t at) { return tensor(pointer_from<DLManagedTensor*>(at)); })
      .def("to_versioned", [](const tensor& self) { return number(self.to_versioned()); })
      .def("to_legacy", [](const tensor& self) { return number(self.to_legacy()); })
      .def("dtype", [](const tensor& self) { return sw::name_of(self.view().dtype()); })
      .def("transposed", [](const tensor& self) { return tensor(transposed(self.to_versioned())); })
      .def("flip", [](const tensor& self) { return tensor(self.view().flip(0), self.device(), self.owner()); });

  // Laid out by DLPack's own header, which the adapter does not see.
  static void* current = nullptr;
  static DLPackExchangeAPI table{};
  table.header.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  table.current_work_stream = [](DLDeviceType, int32_t, void** stream) {
    *stream = current;
    return 0;
  };
  m.attr("exchange_table") = nb::capsule(&table, "dlpack_exchange_api");
  m.def("set_current_stream", [](int64_t stream) { current = stream_at(stream); });
}

}  // namespace

NB_MODULE(simulated, m) {
  define_operators(m);
  define_runtime(m);
  define_dlpack(m);
}
