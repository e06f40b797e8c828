// What a call asks of the CUDA runtime, where that differs: memory without pools, and the meaning of stream 0.
#include <stridewise/graph.hpp>

#include "../examples/functors.cuh"
#include "support/array.cuh"
#include "support/streams.cuh"

using namespace test;

void square_on_own_stream(const sw::view<float>& x, bool sets_member);

namespace {

#ifndef __CUDACC__
const bool has_memory_pools = simulator::has_memory_pools = false;
#endif

constexpr int count = 9 << 14;  // too many for a cluster, so that a sum has scratch

void sum(const sw::context& where, const array<float>& total, const array<float>& x) {
  sw::reduce(where, sw::sum, sw::all_axes, total.view(), x.in());
}

}  // namespace

TEST_CASE("the default scratch serves streams, captures and graphs, on the simulator without memory pools") {
  const array<float> x(std::vector<float>(count, 2));
  const array<float> totals[] = {array<float>(scalar()), array<float>(scalar()), array<float>(scalar())};
  REQUIRE(sw::reduce(sw::explain, sw::sum, sw::all_axes, totals[0].view(), x.in()).scratch_bytes > 0);
  const stream side;
  const graph captured(side.handle, [&] { sum(side.handle, totals[0], x); });
  sw::graph source;
  source.add_reduce({}, sw::sum, sw::all_axes, totals[1].view(), x.in());
  sw::executable_graph executable(std::move(source));
  captured.replay();
  executable.launch(side.handle);
  sum(nullptr, totals[2], x);
  for (const array<float>& total : totals) check_equal(total.doubles(), {2.0 * count});
}

TEST_CASE("without pools, a block is used again in stream order, and not while a graph holds it") {
  static auto& cache = *new sw::detail::block_cache;
  const stream first;
  const stream second;
  const array<float> seen(layout{256});
  const auto fill = [](cudaStream_t on, void* block, float value) {
    sw::elementwise(on, Identity{}, sw::view(static_cast<float*>(block), {256}), value);
  };

  void* const block = cache.allocate(1024, first.handle);
  const graph copy(first.handle, [&] {
    sw::elementwise(first.handle, Identity{}, seen.view(), sw::view(static_cast<const float*>(block), {256}));
  });
  fill(first.handle, block, 1);
  copy.replay();  // which the simulator runs as late as it can
  cache.release(block, first.handle);
  REQUIRE(cache.allocate(1024, second.handle) == block);
  fill(second.handle, block, 2);
  cache.release(block, second.handle);
  check_equal(seen.doubles(), std::vector<double>(256, 1));

  const graph holder(first.handle, [&] {
    const sw::detail::relaxed_capture relaxed;
    CHECK(cache.allocate(1024, first.handle) == block);
    fill(first.handle, block, 3);
    cache.release(block, first.handle);
  });
  CHECK(cache.allocate(1024, second.handle) != block);
}

#ifndef __CUDACC__  // CUDA does not say when it destroys a graph's objects
TEST_CASE("without pools, a graph gives its block back") {
  static auto& cache = *new sw::detail::block_cache;
  const stream side;
  void* block = nullptr;
  graph(side.handle, [&] {
    const sw::detail::relaxed_capture relaxed;
    cache.release(block = cache.allocate(1024, side.handle), side.handle);
  }).replay();
  require(cudaStreamSynchronize(side.handle));
  CHECK(cache.allocate(1024, side.handle) == block);
}
#endif

TEST_CASE("stream 0 is each file's own default stream") {
  const array<float> x(std::vector<float>{3});
  const graph captured(cudaStreamPerThread, [&] {
    square_on_own_stream(x.view(), false);
    square_on_own_stream(x.view(), true);
  });
  CHECK(captured.nodes() == 2);
  sw::elementwise(nullptr, Square{}, x.view(), x.view());  // the same instantiation
  captured.replay();
  check_equal(x.doubles(), {6561});
  CHECK(stream_of(sw::context(nullptr)) == cudaStreamLegacy);
}
