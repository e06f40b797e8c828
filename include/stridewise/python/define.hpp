// Adds an operator to a nanobind module as a function.
#pragma once

#include "function_call.hpp"

namespace stridewise {
namespace detail::py {

/// Arrays that outlived Python would be reported as leaks.
inline void release_arrays_at_exit() {
  static bool is_registered = false;
  if (std::exchange(is_registered, true)) return;
  // With no parameter, nvcc would warn of a comparison in nanobind.
  const auto release = [](const nb::args&) { in_flight::calls().release_all(); };
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(release));
}

}  // namespace detail::py

namespace python {

/// Within `NB_MODULE`, makes `op` a function of GPU arrays, with the keywords `out` and `stream`.
inline void define(::nanobind::module_& scope, const any_op& op) {
  namespace nb = ::nanobind;
  const detail::op_signature& signature = definition_of(op).signature;
  if (nb::hasattr(scope, op.name().c_str())) detail::fail("the module already has something called ", op.name());
  if (signature.draws_key())
    detail::fail("the operator ", op.name(),
                 " has no generator to draw from; give random_bits a seed's and an offset's name");
  for (const detail::op_parameter& each : signature.parameters) {
    if (each.name == "out" || each.name == "stream")
      detail::fail("the operator ", op.name(), " has a parameter ", each.name, ", which every Python function adds");
  }
  detail::py::result_array::add_to(scope);
  detail::py::release_arrays_at_exit();
  const auto call = [op](const nb::args& positional, const nb::kwargs& keywords) {
    return detail::py::function_call(op, positional, keywords).run();
  };
  scope.def(op.name().c_str(), call, nb::sig(detail::py::python_signature(signature).c_str()));
}

}  // namespace python
}  // namespace stridewise
