// Many threads at once, and a full GPU. These need one to themselves.
#include <future>

#include "../examples/functors.cuh"
#include "support/reduction.cuh"
#include "support/streams.cuh"

using namespace test;

namespace {

constexpr int64_t edge = 512;
constexpr int64_t count = edge * edge;

struct BelowTheTop {
  static constexpr auto reducer = sw::max;
  STRIDEWISE_FN float term(float x, float /*shift*/) const { return x; }
  STRIDEWISE_FN float operator()(float top, float x, float shift) const { return x - top + shift; }
};

/// A call whose results are `expected` plus a shift. That changes from call to call, so a stale result is wrong.
struct job {
  std::function<void(cudaStream_t, const sw::view<float>& y, float shift)> call;
  std::shared_ptr<array<float>> expected;
};

std::vector<job> every_kind_of_call(const array<float>& input) {
  const sw::view<const float> x = input.in();
  const std::vector<double> values = input.doubles();
  std::vector<job> jobs;
  const auto add = [&](const std::vector<double>& expected, const auto& call) {
    jobs.push_back({call, std::make_shared<array<float>>(converted<float>(expected))});
  };

  for (const auto& in : {x, x.permute({1, 0})}) {
    std::vector<double> moved;
    for (const int64_t offset : offsets_of(in.shape(), in.strides())) moved.push_back(values[offset]);
    add(moved, [in](auto on, auto y, float shift) { sw::elementwise(on, Add{}, y.reshape(in.shape()), in, shift); });
  }
  add(values, [flat = x.reshape({-1})](auto on, auto y, float shift) {
    sw::elementwise(on, Add{}, sw::list{y.slice(0, 0, 77), y.slice(0, 77, count)},
                    sw::list{flat.slice(0, 0, 77), flat.slice(0, 77, count)}, shift);
  });
  // Split rows, clusters, and split columns.
  for (const reduction& r : {reduction({1, count}, 1), reduction({8, count / 8}, 1), reduction({count / 8, 8}, 0)}) {
    add(r.expected(values, sum_of), [r, in = x.reshape(r.shape)](auto on, auto y, float shift) {
      sw::reduce(on, sw::sum.then(Add{}, shift), r.axes, y.slice(0, 0, size_of(r.kept)).reshape(r.kept), in);
    });
  }
  // On the chip, and in two passes.
  for (const reduction& r : {reduction(x.shape(), 1), reduction(x.shape(), 0)}) {
    std::vector<double> below = values;
    const auto tops = r.expected(values, max_of);
    const auto row_at = sources_of(r.kept, r.shape);
    for (size_t i = 0; i < below.size(); ++i) below[i] -= tops[row_at[i]];
    add(below,
        [r, x](auto on, auto y, float shift) { sw::rowwise(on, BelowTheTop{}, r.axes, y.reshape(r.shape), x, shift); });
  }
  return jobs;
}

struct tally {
  unsigned checks;
  unsigned wrong;
};

__global__ void compare(const float* actual, const float* expected, int64_t size, float shift, tally* into) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i == 0) atomicAdd(&into->checks, 1);
  if (i < size && actual[i] != expected[i] + shift) atomicAdd(&into->wrong, 1);
}

void make_calls(const std::vector<job>& jobs, const sw::view<float>& y, int calls, int seed, tally* into) {
  const stream side;
  dice roll(seed);
  for (int i = 0; i < calls; ++i) {
    const job& next = jobs[roll.below(static_cast<int64_t>(jobs.size()))];
    const auto shift = static_cast<float>(i);
    const auto call = [&] { next.call(side.handle, y, shift); };
    if (roll.one_in(50)) graph(side.handle, call).replay();
    else call();
    const auto expected = next.expected->in();
    compare<<<sw::detail::ceil_div(expected.size(), 256), 256, 0, side.handle>>>(y.data(), expected.data(),
                                                                                 expected.size(), shift, into);
  }
}

/// Once the pools have given back what they only keep for later.
size_t free_bytes() {
  require(cudaDeviceSynchronize());
  require(cudaMemPoolTrimTo(sw::detail::memory_pool::of(0).handle(), 0));
  require(cudaDeviceGraphMemTrim(0));
  size_t unused = 0;
  size_t total = 0;
  require(cudaMemGetInfo(&unused, &total));
  return unused;
}

/// Holds all the memory that the GPU has left.
class memory_hog {
 public:
  memory_hog() {
    for (size_t bytes = free_bytes(); bytes >= 1 << 20;) {
      void* block = nullptr;
      if (cudaMalloc(&block, bytes) == cudaSuccess) blocks_.emplace_back(block, cudaFree);
      else bytes /= 2;
    }
    cudaGetLastError();
  }

 private:
  std::vector<std::unique_ptr<void, cudaError_t (*)(void*)>> blocks_;
};

}  // namespace

TEST_CASE("eight threads make 100,000 mixed calls and captures, and leave the memory as it was") {
  constexpr int threads = 8;
  const array<float> x({edge, edge}, converted<float>(dice(1).whole_numbers({count}, -9, 9)));
  const array<float> y(layout{threads, count});
  const std::vector<job> jobs = every_kind_of_call(x);
  const auto run = [&](int calls) {
    const array<tally> found(scalar(), {{0, 0}});
    std::vector<std::future<void>> running(threads);
    for (int t = 0; t < threads; ++t) {
      running[t] = std::async(std::launch::async, make_calls, std::cref(jobs),
                              y.view().slice(0, t, t + 1).reshape({-1}), calls / threads, t, found.view().data());
    }
    for (auto& each : running) each.get();
    CHECK(found.values()[0].checks == calls);
    CHECK(found.values()[0].wrong == 0);
  };
  run(8000);  // loads the kernels, and lets the driver size its own buffers
  const size_t before = free_bytes();
  run(100000);
  constexpr size_t for_the_drivers_queues = 8 << 20;
  CHECK(free_bytes() + for_the_drivers_queues >= before);
  uint64_t in_pool = 1;
  uint64_t in_graphs = 1;
  require(cudaMemPoolGetAttribute(sw::detail::memory_pool::of(0).handle(), cudaMemPoolAttrUsedMemCurrent, &in_pool));
  require(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &in_graphs));
  CHECK(in_pool == 0);
  CHECK(in_graphs == 0);
  CHECK(y.values().size() == threads * count);  // with its guards intact
}

TEST_CASE("out of memory throws, and the next call works") {
  const array<float> x({1, count}, std::vector<float>(count, 1));
  const array<float> y(layout{1});
  const auto sum = [&] { sw::reduce(nullptr, sw::sum.then(Add{}, 2.0F), sw::axes{1}, y.view(), x.in()); };
  cudaError_t code = cudaSuccess;
  try {
    const memory_hog hog;
    sum();
  } catch (const sw::cuda_error& e) {
    code = e.code();
  }
  CHECK(code == cudaErrorMemoryAllocation);
  CHECK(y.is_untouched());
  sum();
  check_equal(y.doubles(), {count + 2});
}

TEST_CASE("calls work after the device is reset") {
  for (int round = 0; round < 2; ++round) {
    require(cudaDeviceReset());
    const array<float> x({1, count}, std::vector<float>(count, 1));
    const array<float> y(layout{1});
    sw::reduce(nullptr, sw::sum.then(Add{}, 2.0F), sw::axes{1}, y.view(), x.in());
    check_equal(y.doubles(), {count + 2});
  }
}
