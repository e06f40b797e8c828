// Holds a call that is compiled at run time to the same call compiled ahead of time.
#pragma once

#ifndef __CUDACC__
#include "../simulator/libraries.hpp"
#endif

#include <stridewise/jit.hpp>

#include "random.cuh"

namespace jit = sw::jit;

/// Defines functors for this compiler, and as `source` for NVRTC.
#define SHARED_SOURCE(...) \
  __VA_ARGS__              \
  constexpr const char* source = #__VA_ARGS__;

namespace test {

inline jit::functor compiled(const char* source, const char* name) {
  static const jit::compiler compiler([] {
    jit::options options;
    options.cache_folder.clear();
#if !defined(__CUDACC__) && CUDART_VERSION >= 13000
    options.flags = {"--Ofast-compile=max"};  // the simulator runs none of its code
#endif
    return options;
  }());
  return {source, name, compiler};
}

struct recording final : sw::detail::launch_recorder, sw::scratch_allocator {
  std::vector<std::string> launches;
  std::vector<std::string> parameters;

  template <class Call>
  explicit recording(const Call& call) {
    call(recording_context(*this));
  }

  void* allocate(size_t bytes) override {
    static const memory scratch(16);  // never written
    launches.push_back(text("scratch of ", bytes));
    return scratch.as<void>();
  }

  void check(sw::detail::operand_list) const override {}

  void record(const sw::detail::any_launch& work) override {
    const auto [grid, threads, shared_bytes, cluster] = work.shape;
    launches.push_back(text(grid, " x ", threads, ", ", shared_bytes, " shared, ", cluster, " a cluster, ",
                            work.params_bytes, " bytes"));
#ifndef __CUDACC__
    launches.back() += text(" for ", work.kernel);
    std::string bytes = simulator::parameter_masks.at(work.kernel);
    for (size_t i = 0; i < std::min(bytes.size(), work.params_bytes); ++i)
      bytes[i] &= static_cast<const char*>(work.params)[i];
    parameters.push_back(bytes);
#endif
  }
};

/// An array of any dtype, with small whole numbers in it.
class any_array {
 public:
  any_array(dice& roll, sw::dtype type, const layout& place) {
    sw::dispatch(sw::dtypes<bfloat16, float, double, int64_t, uint8_t>, type, [&](auto tag) {
      using T = typename decltype(tag)::type;
      const auto values = converted<T>(roll.whole_numbers(place.shape, 1, 9));
      const auto own = std::make_shared<array<T>>(place, values);
      view_ = own->view();
      bits = [own] {
        const std::vector<T> now = own->values();
        return std::string(reinterpret_cast<const char*>(now.data()), now.size() * sizeof(T));
      };
    });
  }

  const sw::any_view& view() const { return view_; }

  std::function<std::string()> bits;

 private:
  sw::any_view view_{static_cast<void*>(nullptr), sw::dtype::uint8, {0}};
};

using output_list = std::vector<any_array>;

/// Each call takes a context and the outputs. Both must make the same launches, and write the same bits.
template <class MakeOutputs, class Ahead, class Late>
output_list check_parity(const MakeOutputs& make_outputs, const Ahead& ahead, const Late& late,
                         [[maybe_unused]] bool runs = true) {
  const output_list expected = make_outputs();
  const recording early([&](const sw::context& where) { ahead(where, expected); });
  const recording later([&](const sw::context& where) { late(where, expected); });
  REQUIRE(early.launches.size() == later.launches.size());
  for (size_t i = 0; i < early.launches.size(); ++i) REQUIRE(early.launches[i] == later.launches[i]);
#ifndef __CUDACC__  // only the simulator can tell parameters from their padding; on a GPU every call is run instead
  REQUIRE(early.parameters.size() == later.parameters.size());
  for (size_t i = 0; i < early.parameters.size(); ++i) {
    const std::string& bytes = early.parameters[i];
    const size_t first_difference =
        std::mismatch(bytes.begin(), bytes.end(), later.parameters[i].begin()).first - bytes.begin();
    REQUIRE_MESSAGE(first_difference == bytes.size(), "in the parameters of launch ", i);
  }
  if (!runs) return expected;
#endif

  const output_list actual = make_outputs();
  ahead(sw::context(cudaStream_t{}), expected);
  late(sw::context(cudaStream_t{}), actual);
  for (size_t o = 0; o < expected.size(); ++o) {
    const bool has_same_bits = expected[o].bits() == actual[o].bits();
    REQUIRE_MESSAGE(has_same_bits, "output ", o);
  }
  return expected;
}

}  // namespace test
