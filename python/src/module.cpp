// stridewise._native: the run-time compiler's verbs, on arrays that are given by their addresses.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stridewise/python/define.hpp>

#include "adapted.hpp"
#include "nvrtc.hpp"

namespace stridewise::detail::py {
namespace {

using without_gil = nb::call_guard<nb::gil_scoped_release>;

template <class Enum>
Enum named(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail(quoted(name), " is unknown");
  return static_cast<Enum>(found - names.begin());
}

dtype dtype_named(const std::string& name) {
#define COLUMN(enumerator, spelled, ...) spelled,
  return named<dtype>(name, {STRIDEWISE_DETAIL_DTYPES(COLUMN)});
#undef COLUMN
}

/// From a list of `_plan.Operand`.
operand_forms forms_from(const nb::list& operands) {
  operand_forms forms;
  for (const nb::handle each : operands) {
    const auto word = [&](const char* name) { return nb::cast<std::string>(each.attr(name)); };
    forms.push_back(
        {named<operand_kind>(word("kind"), {"array", "state", "scalar", "member", "index", "drawn", "seeded"}),
         dtype_named(word("dtype")), named<split>(word("split"), {"", "halves", "pairs"}),
         nb::cast<bool>(each.attr("is_per_row")), nb::cast<bool>(each.attr("is_summed")),
         nb::cast<int64_t>(each.attr("axis")), word("name")});
  }
  return forms;
}

dims dims_of(nb::handle given) {
  const std::optional<dims> list = dims_from(given);
  if (!list) refuse_value(repr_of(given), " is no list of up to ", max_rank, " integers");
  return *list;
}

op_scalar scalar_of(nb::handle given) {
  if (nb::isinstance<nb::bool_>(given)) return nb::cast<bool>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  return scalar_like(int64_t{0}, given, {"the operator", "a scalar"});
}

/// Each array is a tuple of its address, its shape and its strides.
call_values values_from(const call& of, const nb::list& arrays, const nb::list& scalars) {
  call_values values;
  for (const operand_forms* forms : {&of.inputs(), &of.outputs()}) {
    for (const operand_form& each : *forms) {
      if (!each.takes_array()) continue;
      const nb::object array = arrays[values.arrays.size()];
      values.arrays.emplace_back(pointer_from<void*>(nb::cast<int64_t>(array[0])), each.type, dims_of(array[1]),
                                 dims_of(array[2]));
    }
  }
  for (const nb::handle each : scalars) values.scalars.push_back(scalar_of(each));
  return values;
}

class python_allocator final : public scratch_allocator {
 public:
  explicit python_allocator(nb::handle function) : function_(function) {}

  void* allocate(size_t bytes) override {
    const nb::gil_scoped_acquire locked;
    return pointer_from<void*>(nb::cast<int64_t>(function_(bytes)));
  }

 private:
  nb::handle function_;
};

void run(const call& self, nb::handle along, const nb::list& arrays, const nb::list& scalars, int device,
         int64_t stream, nb::handle allocate) {
  const call_values values = values_from(self, arrays, scalars);
  const axes reduced(dims_of(along));
  python_allocator allocator(allocate);
  context where(pointer_from<cudaStream_t>(stream));
  where.allocator = &allocator;
  where.check_pointers = false;
  const nb::gil_scoped_release unlocked;
  const device_scope scope(device);
  scope.check();
  self.run(where, reduced, values);
}

std::string prepare(const call& self, nb::handle along, const nb::list& arrays, const nb::list& scalars,
                    int architecture) {
  const call_values values = values_from(self, arrays, scalars);
  const axes reduced(dims_of(along));
  const nb::gil_scoped_release unlocked;
  return text(self.prepare(architecture, reduced, values));
}

/// The verb, and for each result its usual dtype and whether it has derivatives.
auto describe(const call& self) {
  const jit::operands inputs = without_pairs(self.typical_inputs(), false);
  const functor_text& f = self.functor();
  const auto facts =
      f.source->evaluate<functor_facts>("", text("facts_of_functor<", call_text::spell_type(f, f.expression),
                                                 ", float, ", call_text::spell_seen(inputs, inputs.size()), ">()"));
  std::vector<std::tuple<std::string, bool>> results;
  results.reserve(static_cast<size_t>(facts.result_count));
  for (int o = 0; o < facts.result_count; ++o)
    results.emplace_back(name_of(facts.usual_results[o]), facts.is_smooth[o]);
  return std::tuple{std::string(facts.is_reducer ? "reduce" : facts.has_reducer ? "rowwise" : "elementwise"), results};
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const cuda_error& failure) {
    PyErr_SetString(PyExc_RuntimeError, failure.what());
  } catch (const error& refusal) {
    PyErr_SetString(PyExc_ValueError, refusal.what());
  }
}

void add_compiler(nb::module_& scope) {
  const auto make = [](jit::compiler* self, const std::string& nvrtc, std::vector<fs::path> folders,
                       std::vector<std::string> flags) {
    load_nvrtc(nvrtc);
    jit::options options;
    options.include_folders = std::move(folders);
    options.flags = std::move(flags);
    new (self) jit::compiler(options);
  };
  nb::class_<jit::compiler>(scope, "Compiler").def("__init__", make).def("statistics", [](const jit::compiler& self) {
    const jit::statistics counts = self.statistics();
    return std::tuple{counts.compiled, counts.read_from_disk};
  });

  nb::class_<jit::functor>(scope, "Functor")
      .def(nb::init<const std::string&, const std::string&, const jit::compiler&>())
      .def("saving", jit::saving)
      .def("backward", jit::backward)
      .def("tangent", jit::tangent);
}

void add_calls(nb::module_& scope) {
  const auto make = [](call* self, const std::string& kind, const jit::functor& f, const nb::list& inputs,
                       const nb::list& outputs, bool is_batch_invariant) {
    new (self) call(named<verb>(kind, {"elementwise", "reduce", "rowwise"}), f, forms_from(inputs), forms_from(outputs),
                    is_batch_invariant);
  };
  const auto state_bytes = [](const call& self) { return state_bytes_of(self.functor(), self.typical_inputs()); };
  const auto adapt = [](const call& self, const std::string& name, nb::handle along) {
    return adapted(name, self, dims_of(along));
  };
  nb::class_<call>(scope, "Call")
      .def("__init__", make)
      .def("run", run)
      .def("prepare", prepare)
      .def("describe", describe, without_gil())
      .def("state_bytes", state_bytes, without_gil())
      .def("adapted", adapt);

  result_array::add_to(scope);
  release_arrays_at_exit();
  nb::class_<any_op>(scope, "Adapted").def("__call__", [](const any_op& self, const nb::args& arguments) {
    return function_call(self, arguments, nb::kwargs()).run();
  });
}

}  // namespace
}  // namespace stridewise::detail::py

NB_MODULE(_native, scope) {
  namespace py = stridewise::detail::py;
  nanobind::set_leak_warnings(false);  // Python's caches hold calls until it exits
  nanobind::register_exception_translator(py::translate);
  py::add_compiler(scope);
  py::add_calls(scope);
}
