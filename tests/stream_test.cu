// Streams, graphs and threads. These need a GPU.
#include <thrust/device_vector.h>

#include <cuda/stream_ref>
#include <future>

#include "../examples/functors.cuh"
#include "support/allocations.hpp"
#include "support/random.cuh"
#include "support/streams.cuh"

using namespace test;

namespace {

constexpr int count = 1 << 18;  // enough for a sum to be split

std::vector<float> filled(float value) {
  std::vector<float> values(count, value);
  return values;
}

void sum(const sw::context& where, const sw::view<float>& total, const sw::view<const float>& x) {
  sw::reduce(where, sw::sum, sw::all_axes, total, x);
}

}  // namespace

// First, so that no kernel has been loaded and no pool made.
TEST_CASE("the very first calls, from a new thread and in a capture") {
  const array<float> x(filled(3));
  const array<float> total(scalar());
  const stream side;
  std::async(std::launch::async, [&] { sw::elementwise(side.handle, Square{}, x.view(), x.in()); }).get();
  const graph captured(side.handle, [&] {
    sw::elementwise(side.handle, Add{}, x.view(), x.in(), 1.0F);
    sum(side.handle, total.view(), x.in());
  });
  CHECK(total.is_untouched());
  captured.replay();
  captured.replay();
  check_equal(total.doubles(), {11.0 * count});
}

TEST_CASE("a graph draws new random bits at each replay, from an offset in memory") {
  const array<int64_t> offset(scalar(), {0});
  const array<uint32_t> replayed(layout{100});
  const array<uint32_t> direct(replayed.shape());
  const stream side;
  const graph captured(side.handle, [&] {
    sw::elementwise(side.handle, Identity{}, replayed.view(), sw::random_bits(7, offset.in()));
    sw::elementwise(side.handle, Add{}, offset.view(), offset.in(), int64_t{1});
  });
  for (int replay = 0; replay < 3; ++replay) {
    captured.replay();
    sw::elementwise(side.handle, Identity{}, direct.view(), sw::random_bits(7, replay));
    CHECK(replayed.values() == direct.values());
  }
}

TEST_CASE("a graph freezes a scalar but not a view, and outlives larger captures") {
  const array<float> x(filled(1));
  const array<float> factor(scalar(), {2});
  const array<float> total(scalar());
  const stream side;
  const auto scale_and_sum = [&](int64_t size) {
    const auto part = x.view().slice(0, 0, size);
    sw::elementwise(side.handle, Multiply{}, part, sw::view<const float>(part), factor.in());
    sum(side.handle, total.view(), part);
  };
  const graph small(side.handle, [&] { scale_and_sum(count / 4); });
  const graph larger(side.handle, [&] { scale_and_sum(count); });
  larger.replay();
  check_equal(total.doubles(), {2.0 * count});
  sw::elementwise(side.handle, Add{}, factor.view(), factor.in(), 1.0F);
  small.replay();
  check_equal(total.doubles(), {6.0 * count / 4});
}

TEST_CASE("a captured call outlives its lists") {
  const array<float> x(filled(2));
  const array<float> totals(layout{2});
  const stream side;
  const graph captured(side.handle, [&] {
    const sw::list parts{x.view().slice(0, 0, 7), x.view().slice(0, 7, count)};
    sw::elementwise(side.handle, Multiply{}, parts, parts, sw::list{3.0F, 0.5F});
    sw::reduce(side.handle, sw::sum, sw::all_axes, totals.view(), parts);
  });
  captured.replay();
  check_equal(totals.doubles(), {42, count - 7});
}

TEST_CASE("memory that a graph allocates is accepted") {
  const array<float> x(filled(3));
  const array<float> total(scalar());
  const stream side;
  const graph captured(side.handle, [&] {
    float* squares = nullptr;
    require(cudaMallocAsync(&squares, count * sizeof(float), side.handle));
    sw::elementwise(side.handle, Square{}, sw::view(squares, {count}), x.in());
    sum(side.handle, total.view(), sw::view(squares, {count}));
    require(cudaFreeAsync(squares, side.handle));
  });
  captured.replay();
  check_equal(total.doubles(), {9.0 * count});
}

TEST_CASE("an elementwise call allocates nothing") {
  const array<float> x(filled(1));
  const array<float> y(layout{512, 512});
  const stream side;
  const auto calls = [&] {
    sw::elementwise(side.handle, Square{}, y.view(), x.in().reshape({512, 512}));
    sw::elementwise(side.handle, Square{}, y.view(), x.in().reshape({512, 512}).permute({1, 0}));
  };
  CHECK(graph(side.handle, calls).nodes() == 2);
  const int64_t before = host_allocations();
  calls();
  const int64_t after = host_allocations();
  CHECK(after == before);
  CHECK(before > 0);
}

TEST_CASE("the caller's scratch") {
  const array<float> x(filled(1));
  const array<float> total(scalar());
  const stream side;
  const size_t needed = sw::reduce(sw::explain, sw::sum, sw::all_axes, total.view(), x.in()).scratch_bytes;
  const array<char> scratch(layout{needed});
  sw::context where(side.handle);
  where.scratch = scratch.view().data();
  where.scratch_bytes = needed - 1;
  CHECK_REFUSED(sum(where, total.view(), x.in()), "scratch", text("needs ", needed));
  CHECK(total.is_untouched());

  where.scratch_bytes = needed;
  where.dependent_launch = false;
  const graph captured(side.handle, [&] { sum(where, total.view(), x.in()); });
  CHECK(captured.nodes() == 2);
  captured.replay();
  check_equal(total.doubles(), {count});
  CHECK(scratch.values().size() == needed);
}

TEST_CASE("the pool keeps its memory over a synchronisation") {
  const array<float> x(filled(1));
  const array<float> total(scalar());
  sum(cudaStream_t{}, total.view(), x.in());
  check_equal(total.doubles(), {count});
  uint64_t reserved = 0;
  require(
      cudaMemPoolGetAttribute(sw::detail::memory_pool::of(0).handle(), cudaMemPoolAttrReservedMemCurrent, &reserved));
  CHECK(reserved > 0);
}

TEST_CASE("threads, streams and captures at once get the same bits every time") {
  constexpr int threads = 8;
  constexpr int rounds = 200;
  const array<float> x(converted<float>(dice(1).normal({count + threads})));
  const array<float> totals(layout{threads, rounds + 1});
  const auto work = [&](int thread, int first, int last) {
    const stream side;
    for (int round = first; round < last; ++round) {
      const auto total = totals.view().slice(0, thread, thread + 1).slice(1, round, round + 1).reshape({});
      const auto call = [&] { sum(side.handle, total, x.in().slice(0, thread, thread + count)); };
      if (round % 20 == 19) graph(side.handle, call).replay();
      else call();
    }
  };
  for (int thread = 0; thread < threads; ++thread) work(thread, 0, 1);
  std::vector<std::future<void>> running;
  running.reserve(threads);
  for (int thread = 0; thread < threads; ++thread)
    running.push_back(std::async(std::launch::async, work, thread, 1, rounds + 1));
  for (auto& each : running) each.get();

  const auto values = x.doubles();
  const auto results = totals.doubles();
  for (int64_t thread = 0; thread < threads; ++thread) {
    const auto own = results.begin() + thread * (rounds + 1);
    check_close({*own}, {std::accumulate(values.begin() + thread, values.begin() + thread + count, 0.0)}, 0, 1e-3);
    CHECK(std::count(own, own + rounds + 1, *own) == rounds + 1);
  }
}

TEST_CASE("host memory is named, and pinned or managed memory works") {
  const array<float> y(layout{4});
  const std::vector<float> on_host(4, 3);
  // NOLINTNEXTLINE(modernize-use-nullptr): 0 is how many programs name the default stream
  CHECK_REFUSED(sw::elementwise(0, Square{}, y.view(), sw::view(on_host)), "input 0", "host memory");
  CHECK(y.is_untouched());

  float* pinned = nullptr;
  float* managed = nullptr;
  require(cudaMallocHost(&pinned, sizeof(float)));
  require(cudaMallocManaged(&managed, sizeof(float)));
  *pinned = 2;
  *managed = 5;
  sw::elementwise(nullptr, Add{}, y.view(), sw::view(pinned, {}), sw::view(managed, {}));
  check_equal(y.doubles(), {7, 7, 7, 7});
  require(cudaFreeHost(pinned));
  require(cudaFree(managed));
}

TEST_CASE("memory of another GPU is named") {
  const array<float> y(layout{4});
  CHECK_REFUSED(sw::detail::check_reachable(y.view().data(), 5, nullptr, "input 0"), "input 0", "GPU 0", "GPU 5");
}

TEST_CASE("a CUDA failure carries its code, and the next call works") {
  const array<float> x(filled(3));
  tuning impossible;
  impossible.map.threads = 2048;
  cudaError_t code = cudaSuccess;
  try {
    sw::detail::run_elementwise(sw::context(nullptr), impossible, Square{}, x.view(), x.in());
  } catch (const sw::cuda_error& e) {
    code = e.code();
  }
  CHECK(code != cudaSuccess);
  CHECK(cudaGetLastError() == cudaSuccess);
  sw::elementwise(nullptr, Square{}, x.view(), x.in());
  CHECK(x.values() == filled(9));
}

TEST_CASE("Thrust vectors and device lambdas") {
  const thrust::device_vector<float> x(5, 3);
  thrust::device_vector<float> y(5);
  sw::elementwise(nullptr, [] __device__(float value) { return value + 1; }, sw::view(y), sw::view(x));
  CHECK(static_cast<float>(y[4]) == 4);
}
