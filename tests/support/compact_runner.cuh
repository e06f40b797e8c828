// The verbs on this run's target, for tests of arithmetic, which need few kernels.
#pragma once

#include "run.cuh"

namespace test {

/// Only its general kernels are compiled.
struct compact_runner {
  template <class... Arguments>
  static void elementwise(const Arguments&... arguments) {
    on_target(
        [&](const auto& where) { sw::detail::run_elementwise(where, sw::detail::compact_tuning(), arguments...); });
  }

  template <class... Arguments>
  static void reduce(const Arguments&... arguments) {
    on_target([&](const auto& where) { sw::detail::run_reduce(where, sw::detail::compact_tuning(), arguments...); });
  }

  template <class... Arguments>
  static void rowwise(const Arguments&... arguments) {
    on_target([&](const auto& where) { sw::detail::run_rowwise(where, sw::detail::compact_tuning(), arguments...); });
  }

  template <class F, class... Arguments>
  static void scan(const F& f, const Arguments&... arguments) {
    reduce(sw::running(f), arguments...);
  }
};

}  // namespace test
