// Holds a call that is compiled at run time to the same call compiled ahead of time.
#pragma once

#include "compiled.cuh"
#include "random.cuh"

/// Defines functors for this compiler, and as `source` for NVRTC.
#define SHARED_SOURCE(...) \
  __VA_ARGS__              \
  constexpr const char* source = #__VA_ARGS__;

namespace test {

struct recording final : sw::detail::launch_recorder, sw::scratch_allocator {
  std::vector<std::string> launches;

  template <class Call>
  explicit recording(const Call& call) {
    call(recording_context(*this));
  }

  void* allocate(size_t bytes) override {
    static const memory scratch(16);  // never written
    launches.push_back(text("scratch of ", bytes));
    return scratch.as<void>();
  }

  void check(const void*, const sw::detail::operand&) const override {}

  /// The first argument differs, since one call is bound on the host and the other on the GPU.
  void record(const sw::detail::kernel_launch& work) override {
    const auto [grid, threads, shared_bytes, cluster] = work.shape;
    launches.push_back(text(grid, " x ", threads, ", ", shared_bytes, " shared, ", cluster, " a cluster, ",
                            work.arguments[1].size, " and ", work.arguments[2].size, " bytes"));
  }
};

/// An array of any dtype, with small whole numbers in it.
class any_array {
 public:
  any_array(dice& roll, sw::dtype type, const layout& place) {
    sw::dispatch(sw::dtypes<bfloat16, float, double, int64_t, uint8_t>, type, [&](auto tag) {
      using T = typename decltype(tag)::type;
      const auto own = std::make_shared<array<T>>(place, converted<T>(roll.whole_numbers(place.shape, 1, 9)));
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
output_list check_parity(const MakeOutputs& make_outputs, const Ahead& ahead, const Late& late) {
  const output_list expected = make_outputs();
  const recording early([&](const sw::context& where) { ahead(where, expected); });
  const recording later([&](const sw::context& where) { late(where, expected); });
  REQUIRE(early.launches.size() == later.launches.size());
  for (size_t i = 0; i < early.launches.size(); ++i) REQUIRE(early.launches[i] == later.launches[i]);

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
