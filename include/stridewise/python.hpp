// The Python adapter, on nanobind: functors as functions of any library's GPU arrays.
#pragma once

#include <nanobind/nanobind.h>

#include "op.cuh"
#include "python/define.hpp"

namespace stridewise::python {

/// `define(scope, make_op(name, dtypes, f, args...))`, with no derivatives compiled.
template <class... Ts, class F, class... Args>
void define(::nanobind::module_& scope, std::string name, dtype_list<Ts...> dtypes, const F& f, const Args&... args) {
  python::define(scope, stridewise::make_op(std::move(name), dtypes, f, args..., stridewise::args::no_derivatives,
                                            detail::unconverted_arg{}));
}

}  // namespace stridewise::python
