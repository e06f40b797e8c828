// stridewise._native: the run-time compiler's verbs, on arrays that are given by their addresses.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "adapted.hpp"
#include "launcher.hpp"
#include "layouts.hpp"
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

/// From a `_plan.Operand` that is quantised.
format_form format_from(nb::handle operand) {
  const nb::object blocks = operand.attr("blocks");
  const auto word = [&](const char* name) { return nb::cast<std::string>(blocks.attr(name)); };
  const auto number = [&](const char* name) { return nb::cast<int>(nb::int_(blocks.attr(name))); };
  const auto input = [&](const char* name) { return nb::cast<std::optional<size_t>>(operand.attr(name)); };
  const codec_facts facts{number("columns"), number("bits"), dtype_named(word("element")), dtype_named(word("scale")),
                          number("has_tensor_scale") != 0};
  const block_shape shape{number("rows"), number("columns"), number("axis"), number("is_swizzled") != 0};
  const std::string codec = number("is_built_in") != 0 ? word("codec") : spell_own_codec(word("rule").substr(2), facts);
  return {{facts, shape},
          input("key") ? "stochastic_codec<" + codec + '>' : codec,
          nb::cast<size_t>(operand.attr("scales")),
          input("tensor_scale"),
          input("key")};
}

/// As the fields of `_formats.Format` that follow its rule.
auto describe_format(const jit::compiler& with, const std::string& source, const std::string& name) {
  const auto facts =
      text_of(jit::functor(source, name, with)).source->evaluate<codec_facts>("", "facts_of_format<::" + name + ">()");
  return std::tuple<std::string, std::string, int, bool, int>{name_of(facts.element), name_of(facts.scale), facts.bits,
                                                              facts.has_tensor_scale, facts.block};
}

/// From a list of `_plan.Operand`.
operand_forms forms_from(const nb::list& operands) {
  operand_forms forms;
  for (const nb::handle each : operands) {
    const auto word = [&](const char* name) { return nb::cast<std::string>(each.attr(name)); };
    const auto flag = [&](const char* name) { return nb::cast<bool>(each.attr(name)); };
    forms.push_back({named<operand_kind>(word("kind"), {"array", "state", "scalar", "member", "index", "drawn",
                                                        "seeded", "codes", "scales", "ids", "table", "offsets"}),
                     dtype_named(word("dtype")), named<split>(word("split"), {"", "halves", "pairs"}),
                     flag("is_per_row"), flag("is_summed"), flag("is_list"), nb::cast<int64_t>(each.attr("axis")),
                     word("name")});
    if (const auto ids = nb::cast<std::optional<size_t>>(each.attr("ids")))
      forms.back().ids = ids_form{*ids, flag("is_padded"), flag("is_unique")};
    if (!word("format").empty() && !forms.back().is_side()) forms.back().format = format_from(each);
  }
  return forms;
}

/// The verb; for each result its usual dtype and whether it has derivatives; and the k of any top-k, or else -1.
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
  const char* kind = facts.is_scan       ? "scan"
                     : facts.is_reducer  ? "reduce"
                     : facts.has_reducer ? "rowwise"
                                         : "elementwise";
  return std::tuple{std::string(kind), results, facts.keeps_top_k ? f.top_k_count() : -1};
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

  scope.def("describe_format", describe_format, without_gil());

  const auto with_results = [](const jit::functor& self, const std::vector<int>& chosen, bool are_one) {
    return jit::functor(text_of(self).with_results(chosen, are_one));
  };
  nb::class_<jit::functor>(scope, "Functor")
      .def(nb::init<const std::string&, const std::string&, const jit::compiler&>())
      .def("with_results", with_results)
      .def("saving", jit::saving)
      .def("backward", jit::backward)
      .def("tangent", jit::tangent);
}

void add_calls(nb::module_& scope) {
  const auto make = [](call* self, const std::string& kind, const jit::functor& f, const nb::list& inputs,
                       const nb::list& outputs, bool is_batch_invariant) {
    const bool scans = kind == "scan";  // which is a reduction with a running reducer
    new (self) call(scans ? verb::reduce : named<verb>(kind, {"elementwise", "reduce", "rowwise"}), f,
                    forms_from(inputs), forms_from(outputs), is_batch_invariant);
    self->scans = scans;
  };
  const auto state_bytes = [](const call& self) { return state_bytes_of(self.functor(), self.typical_inputs()); };
  const auto adapt = [](const call& self, const std::string& name, nb::handle along) {
    return adapted(name, self, dims_of(along));
  };
  nb::class_<call>(scope, "Call")
      .def("__init__", make)
      .def_rw("keeps_top_k", &call::keeps_top_k)
      .def("check_positions", &call::check_positions)
      .def("describe", describe, without_gil())
      .def("state_bytes", state_bytes, without_gil())
      .def("adapted", adapt);

  nb::class_<launcher>(scope, "Launcher")
      .def(nb::init<const call&, nb::handle, const nb::list&, size_t>(), nb::keep_alive<1, 2>())
      .def("run", &launcher::run)
      .def("prepare", &launcher::prepare);

  nb::class_<layout_reader>(scope, "LayoutReader").def(nb::init<nb::tuple>()).def("key_of", &layout_reader::key_of);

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
