// The verbs on this run's target, for tests of arithmetic, which need few kernels.
#pragma once

#include "run.cuh"

namespace test {

/// Only its general kernels are compiled.
struct compact_runner {
  template <class... Arguments>
  static void elementwise(const Arguments&... arguments) {
    if (on_gpu) sw::detail::run_elementwise(sw::context(cudaStream_t{}), sw::detail::compact_tuning(), arguments...);
    else sw::detail::run_elementwise(sw::host, sw::detail::compact_tuning(), arguments...);
  }

  template <class... Arguments>
  static void reduce(const Arguments&... arguments) {
    if (on_gpu) sw::detail::run_reduce(sw::context(cudaStream_t{}), sw::detail::compact_tuning(), arguments...);
    else sw::detail::run_reduce(sw::host, sw::detail::compact_tuning(), arguments...);
  }

  template <class... Arguments>
  static void rowwise(const Arguments&... arguments) {
    if (on_gpu) sw::detail::run_rowwise(sw::context(cudaStream_t{}), sw::detail::compact_tuning(), arguments...);
    else sw::detail::run_rowwise(sw::host, sw::detail::compact_tuning(), arguments...);
  }
};

}  // namespace test
