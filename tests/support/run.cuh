// The verbs on this run's target, so that one test body serves the host and the GPU.
#pragma once

#include <doctest/doctest.h>

#include <set>
#include <stridewise/stridewise.cuh>
#include <string>
#include <vector>

#include "target.hpp"

namespace sw = stridewise;

template <>
struct doctest::StringMaker<sw::dims> {
  static String convert(const sw::dims& list) { return sw::detail::text(list).c_str(); }
};

namespace test {

using bfloat16 = __nv_bfloat16;
using sw::detail::text;
using sw::detail::tuning;

inline void note_kernels(std::set<std::string>& kernels, const sw::explanation& plan) {
  for (const auto& launch : plan.launches)
    kernels.insert(launch.kernel + (launch.segments > 1 ? " in segments" : "") +
                   (launch.cluster > 1 ? " in clusters" : ""));
}

/// A program that the host compiler builds with no simulator has no kernels, and never runs on a GPU.
template <class Call>
void on_target(const Call& call) {
#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
  if (on_gpu) return static_cast<void>(call(sw::context(cudaStream_t{})));
#endif
  REQUIRE(!on_gpu);
  call(sw::host);
}

/// Runs calls under a tuning table, and notes the kernels that they take on a GPU.
struct runner {
  tuning tune;
  std::set<std::string> kernels;

  template <class... Arguments>
  void elementwise(const Arguments&... arguments) {
    run([&](const auto& where) { return sw::detail::run_elementwise(where, tune, arguments...); });
  }

  template <class... Arguments>
  void reduce(const Arguments&... arguments) {
    run([&](const auto& where) { return sw::detail::run_reduce(where, tune, arguments...); });
  }

  template <class... Arguments>
  void rowwise(const Arguments&... arguments) {
    run([&](const auto& where) { return sw::detail::run_rowwise(where, tune, arguments...); });
  }

  template <class F, class... Arguments>
  void scan(const F& f, const Arguments&... arguments) {
    reduce(sw::running(f), arguments...);
  }

 private:
  template <class Call>
  void run(const Call& call) {
    note_kernels(kernels, call(sw::explain));
    on_target(call);
    if (on_gpu) REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  }
};

template <class... Arguments>
void elementwise(const Arguments&... arguments) {
  on_target([&](const auto& where) { sw::elementwise(where, arguments...); });
}

template <class... Arguments>
void reduce(const Arguments&... arguments) {
  on_target([&](const auto& where) { sw::reduce(where, arguments...); });
}

template <class... Arguments>
void rowwise(const Arguments&... arguments) {
  on_target([&](const auto& where) { sw::rowwise(where, arguments...); });
}

/// The message of the `sw::error` that a call throws.
template <class Call>
std::string refusal(const Call& call) {
  try {
    call();
  } catch (const sw::error& e) {
    return e.what();
  }
  return "no error";
}

}  // namespace test

#define CHECK_REFUSED(call, ...)                                                         \
  do {                                                                                   \
    const std::string message = test::refusal([&] { static_cast<void>(call); });         \
    for (const std::string& part : std::vector<std::string>{__VA_ARGS__}) {              \
      CHECK_MESSAGE(message.find(part) != std::string::npos, message, " lacks: ", part); \
    }                                                                                    \
  } while (false)
