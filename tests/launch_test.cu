// Our kernels beside other people's: dependent launch, libraries built in other ways, and part of a GPU.
#include <dlfcn.h>

#include <cuda/stream_ref>
#include <stridewise/ops/softmax.cuh>

#include "../examples/functors.cuh"
#include "support/array.cuh"
#include "support/green_context.cuh"
#include "support/streams.cuh"

using namespace test;

namespace {

/// Lets the next kernel start at once, and only later writes: one that does not wait reads too early.
__global__ void late_fill(float* data, int count, float value) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (int i = 0; i < 20; ++i) __nanosleep(100000);
  for (auto i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x)) data[i] = value;
}

/// Starts as early as it may, and never waits.
__global__ void early_read(const volatile float* older, const volatile float* newer, float* seen) {
  seen[0] = *older;
  seen[1] = *newer;
}

/// Gives a successor that is let in early the time to read too soon.
struct Slowly {
  STRIDEWISE_FN float operator()(float x) const {
#ifdef __CUDA_ARCH__
    __nanosleep(20000);
#endif
    return x;
  }
};

struct PlusTotal {
  static constexpr auto reducer = sw::sum;
  STRIDEWISE_FN float operator()(float total, float x) const { return Slowly{}(x + total); }
};

struct PlusTotalAndItself {
  static constexpr auto reducer = sw::sum;
  STRIDEWISE_FN auto operator()(float total, float x) const { return cuda::std::tuple{x + total, x}; }
};

constexpr int count = 1 << 18;  // enough for a sum to be split

/// Runs `call`, which reads `x` and writes `result`, between those two kernels. Returns what the second saw.
template <class Call>
std::vector<double> between_others(cudaStream_t on, const array<float>& x, float value, const float* result,
                                   const Call& call) {
  const array<float> seen(layout{2});
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}};
  early.val.programmaticStreamSerializationAllowed = 1;
  const bool may_be_early = sw::detail::device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9;
  const cudaLaunchConfig_t config{1, 1, 0, on, &early, may_be_early ? 1U : 0U};
  late_fill<<<1, 256, 0, on>>>(x.view().data(), count, value);
  call();
  require(cudaLaunchKernelEx(&config, early_read, x.in().data() + count - 1, result, seen.view().data()));
  return seen.doubles();
}

template <class Function>
Function* find(const char* path, const char* name, int scope = RTLD_LOCAL) {
  void* const library = dlopen(path, RTLD_NOW | scope);
  REQUIRE(library);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

TEST_CASE("every kernel keeps its place between other people's dependent launches") {
  const array<float> x(std::vector<float>(count, 0));
  const array<float> y(x.shape());
  const array<float> spare(x.shape());
  const stream side;
  float value = 0;
  const auto check = [&](const sw::view<float>& out, int64_t terms, const auto& call) {
    for (const bool is_dependent : {true, true, false}) {  // at first, loading a kernel would hide a missing wait
      sw::context where{cuda::stream_ref(side.handle)};
      where.dependent_launch = is_dependent;
      const auto seen = between_others(side.handle, x, ++value, out.data() + out.size() - 1, [&] { call(where, out); });
      check_equal(seen, {value, static_cast<double>(terms) * value});
    }
  };
  const auto slow_sum = sw::sum.then(Slowly{});
  const auto square = x.in().reshape({512, 512});
  for (const auto& in : {square, square.permute({1, 0}), square.slice(1, 0, 512, 2)}) {
    const auto out = y.view().slice(0, 0, in.size()).reshape(in.shape());
    check(out, 1, [&](auto on, const auto& to) { sw::elementwise(on, Slowly{}, to, in); });
  }
  const auto threes = x.in().slice(0, 0, count - 1).reshape({-1, 3});
  const auto odd_columns = x.in().slice(0, 0, 511 * 511).reshape({511, 511}).permute({1, 0});
  for (const auto& in : {square, square.permute({1, 0}), threes, threes.permute({1, 0}), square.reshape({4, -1}),
                         square.reshape({1, -1}), odd_columns}) {
    const auto row_sums = [&](auto on, const auto& to) { sw::reduce(on, slow_sum, sw::axes{1}, to, in); };
    check(y.view().slice(0, 0, in.extent(0)), in.extent(1), row_sums);
  }
  for (const auto& in : {square, square.reshape({4, -1}), square.permute({1, 0}), threes}) {
    const auto add_totals = [&](auto on, const auto& to) { sw::rowwise(on, PlusTotal{}, sw::axes{1}, to, in); };
    check(y.view().slice(0, 0, in.size()).reshape(in.shape()), in.extent(1) + 1, add_totals);
  }
  check(y.view().slice(0, 0, 512), 512, [&](auto on, const auto& to) {
    const auto outputs = sw::outputs(spare.view().reshape({512, 512}), sw::reduced(slow_sum, to));
    sw::rowwise(on, PlusTotalAndItself{}, sw::axes{1}, outputs, square);
  });
  const sw::list members{x.in()};
  check(y.view(), 1, [&](auto on, const auto& to) { sw::elementwise(on, Slowly{}, sw::list{to}, members); });
  check(y.view().slice(0, 0, 1), count,
        [&](auto on, const auto& to) { sw::reduce(on, slow_sum, sw::all_axes, to.reshape({}), members); });
}

TEST_CASE("CUB's merge sort, built for sm_80, reads what a map has just written") {
  constexpr int size = 1 << 23;
  constexpr int sorted = 1024;
  const auto sort = find<cudaError_t(cudaStream_t, float*, int, void*, size_t)>(SORT_LIBRARY, "sort");
  const array<float> y(layout{size});
  const array<char> scratch(layout{1 << 16});
  const stream side;
  float* const last = y.view().data() + size - sorted;
  for (int round = 0; round < 50; ++round) {
    sw::elementwise(side.handle, Identity{}, y.view(), static_cast<float>(round));
    require(sort(side.handle, last, sorted, scratch.view().data(), 1 << 16));
    std::vector<float> seen(sorted);
    memory::copy(seen.data(), last, sorted * sizeof(float));
    CHECK(std::count(seen.begin(), seen.end(), static_cast<float>(round)) == sorted);
  }
}

TEST_CASE("libraries built for sm_75 and sm_80 beside those for this GPU, whichever comes first") {
  const array<float> x(std::vector<float>(count, 0));
  const array<float> y(x.shape());
  const stream side;
  int loaded = 0;
  for (const char* const path : {OLD_LIBRARY, NEW_LIBRARY, OTHER_NEW_LIBRARY, OTHER_OLD_LIBRARY}) {
    const int scope = loaded++ < 2 ? RTLD_LOCAL : RTLD_GLOBAL;  // as Python loads them, and as the linker does
    const auto square = find<void(cudaStream_t, float*, const float*, int)>(path, "square", scope);
    for (const float value : {2.0F, 3.0F}) {
      const auto seen = between_others(side.handle, x, value, y.in().data() + count - 1,
                                       [&] { square(side.handle, y.view().data(), x.in().data(), count); });
      check_equal(seen, {value, value * value});
      CHECK(y.values() == std::vector<float>(count, value * value));
    }
  }
}

TEST_CASE("a green context gets the clusters that fit it") {
  if (sw::detail::device_attribute(cudaDevAttrComputeCapabilityMajor) < 9) return skip("this GPU has no clusters");
  constexpr int length = 1 << 16;
  const array<float> x(layout{16, length}, std::vector<float>(16 * length, 1));
  const green_stream green;
  for (const bool is_captured : {false, true}) {
    const array<float> total(scalar());
    const array<float> y(layout{1, length});
    const array<float> shifted(layout{128, 8192});
    const array<float> columns(layout{8192});
    const auto calls = [&] {
      sw::reduce(green.handle, sw::sum, sw::all_axes, total.view(), x.in().slice(0, 0, 1));
      sw::rowwise(green.handle, sw::ops::softmax{}, sw::axes{1}, y.view(), x.in().slice(0, 0, 1));
      sw::rowwise(green.handle, PlusTotalAndItself{}, sw::axes{1},
                  sw::outputs(shifted.view(), sw::reduced(sw::sum, columns.view())), x.in().reshape({128, 8192}));
    };
    if (is_captured) graph(green.handle, calls).replay();
    else calls();
    require(cudaStreamSynchronize(green.handle));
    check_equal(total.doubles(), {length});
    check_close(y.doubles(), std::vector<double>(length, 1.0 / length), 1e-6);
    check_equal(columns.doubles(), std::vector<double>(8192, 128));
  }
}
