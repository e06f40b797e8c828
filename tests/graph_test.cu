// <stridewise/graph.hpp>, on a GPU or on the simulator. There a launch runs only once the host waits for it, so each
// case also shows that changes and frees leave earlier launches alone.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <stridewise/graph.hpp>

#include "../examples/functors.cuh"
#include "support/array.cuh"

using namespace test;

namespace {

using floats = sw::view<float>;
using const_floats = sw::view<const float>;
using scale_node = sw::elementwise_node<Multiply, floats, const_floats, float>;
using sum_node = sw::reduce_node<std::decay_t<decltype(sw::sum)>, sw::all_axes_t, floats, const_floats>;

class stream {
 public:
  stream() { REQUIRE(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking) == cudaSuccess); }
  ~stream() { cudaStreamDestroy(handle_); }
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  cudaStream_t get() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

/// Twice, since the simulator takes unordered nodes one way and then the other.
template <class Check>
void launch_and_check(sw::executable_graph& graph, const array<float>& output, const Check& check) {
  const stream side;
  const std::vector<float> poison(output.view().size(), -7e7F);
  for (int round = 0; round < 2; ++round) {
    memory::copy(output.view().data(), poison.data(), poison.size() * sizeof(float));
    graph.launch(side);
    check(output.doubles());
  }
}

void launch_and_expect(sw::executable_graph& graph, const array<float>& output, const std::vector<double>& expected) {
  launch_and_check(graph, output, [&](const auto& actual) { check_equal(actual, expected); });
}

/// Small integers, whose sums are exact in any order.
std::vector<double> pattern(int64_t count, double factor = 1) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = factor * static_cast<double>(i % 7);
  return values;
}

double pattern_sum(int64_t count) {
  const std::vector<double> values = pattern(count);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

constexpr int64_t split = 9 << 14;  // a sum of so many is too long for a cluster, and has scratch and a merge

sw::explanation explain_sum(const floats& total, const const_floats& x) {
  return sw::reduce(sw::explain, sw::sum, sw::all_axes, total, x);
}

__global__ void fill(float* data, int count, float value) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) data[i] = value;
}

__global__ void add_to(float* data, int count, float value) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) data[i] += value;
}

struct LessMax {
  static constexpr auto reducer = sw::max;
  STRIDEWISE_FN float term(float x) const { return x; }
  STRIDEWISE_FN float operator()(float largest, float x) const { return x - largest; }
};

struct digit_params {
  float* number;
  bool is_first;
  char padding[32000 - 16];  // as large as a list's
};

/// Appends its cluster size to a number in base 32.
__global__ void append_cluster_size(const digit_params params) {
  unsigned size = 1;
#if __CUDA_ARCH__ >= 900 || !defined(__CUDACC__)
  size = __clusterSizeInBlocks();
#endif
  if (blockIdx.x + threadIdx.x == 0)
    *params.number = (params.is_first ? 0 : *params.number * 32) + static_cast<float>(size);
}

/// What a driver does, for launches that no verb makes on the simulator.
void launch_clusters(const sw::context& where, float* number, const std::vector<int>& sizes) {
  constexpr int shared_bytes = 60 << 10;
  const void* const kernel = sw::detail::kernel_address(append_cluster_size);
  {
    const sw::detail::relaxed_capture relaxed;
    REQUIRE(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) == cudaSuccess);
    REQUIRE(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) == cudaSuccess);
  }
  sw::context plain = where;
  plain.dependent_launch = false;  // the kernel does not wait
  for (size_t i = 0; i < sizes.size(); ++i) {
    const digit_params params{number, i == 0, {}};
    sw::detail::stream_sink(plain).start(
        {kernel, {sizes[i], 32, shared_bytes, sizes[i]}, {{{&params, sizeof params}}}});
  }
}

bool lacks_clusters() {
#ifdef __CUDACC__
  return !sw::detail::find_loaded(sw::detail::kernel_address(append_cluster_size), 0).is_built_for_hopper;
#else
  return false;
#endif
}

}  // namespace

// First, so that no kernel has been loaded and no pool made.
TEST_CASE("a capture runs nothing, and is updated in place from another") {
  const array<float> x(converted<float>(pattern(2 * split)));
  const array<float> y(x.shape());
  const array<float> total(scalar());
  const stream side;
  const auto capture = [&](int64_t size, float factor) {
    return sw::graph::capture(side, [&](const sw::context& where) {
      sw::elementwise(where, Multiply{}, y.view().slice(0, 0, size), x.in().slice(0, 0, size), factor);
      sw::reduce(where, sw::sum, sw::all_axes, total.view(), y.in().slice(0, 0, size));
    });
  };
  sw::executable_graph graph(capture(split, 2));
  CHECK(y.is_untouched());
  launch_and_expect(graph, total, {2 * pattern_sum(split)});

  graph.launch(side);
  graph.update(capture(2 * split, 3));
  check_equal(total.doubles(), {2 * pattern_sum(split)});
  launch_and_expect(graph, total, {3 * pattern_sum(2 * split)});
  CHECK(graph.instantiations() == 1);

  graph.launch(side);
  graph.update(capture(10, 5));  // no merge
  const stream other;
  graph.launch(other);
  check_equal(total.doubles(), {5 * pattern_sum(10)});
  CHECK(graph.instantiations() == 2);
}

TEST_CASE("a capture on the bare stream allocates its scratch in the graph") {
  const array<float> x(converted<float>(pattern(2 * split)));
  const array<float> total(scalar());
  const stream side;
  const auto capture = [&](int64_t size) {
    return sw::graph::capture(side, [&](const sw::context&) {
      sw::reduce(side, sw::sum, sw::all_axes, total.view(), x.in().slice(0, 0, size));
    });
  };
  sw::executable_graph graph(capture(split));
  launch_and_expect(graph, total, {pattern_sum(split)});
  graph.update(capture(2 * split));
  launch_and_expect(graph, total, {pattern_sum(2 * split)});
  CHECK(graph.instantiations() == 2);
}

TEST_CASE("a capture that goes wrong ends, and leaves the stream usable") {
  const array<float> x(converted<float>(pattern(5)));
  const array<float> y(x.shape());
  const stream side;
  const auto scale = [&](const sw::context& where) { sw::elementwise(where, Multiply{}, y.view(), x.in(), 2.0F); };
  const auto attempt = [&](const std::function<void(sw::graph&)>& mistake) {
    sw::graph::capture(side, [&](const sw::context& where, sw::graph& graph) {
      scale(where);
      mistake(graph);
    });
  };
  const auto synchronise = [&](sw::graph&) { CHECK(cudaStreamSynchronize(side.get()) != cudaSuccess); };
  sw::executable_graph idle{sw::graph()};
  sw::graph taken;

  CHECK_THROWS_AS(attempt([](sw::graph&) { throw std::logic_error("the caller's"); }), std::logic_error);
  CHECK_REFUSED(attempt(synchronise), "capturing", "synchronised");
  CHECK_REFUSED(attempt([&](sw::graph& graph) { synchronise(graph), graph.add_empty({}); }), "capture has failed");
  CHECK_REFUSED(attempt([&](sw::graph&) { sw::graph::capture(side, scale); }), "already being captured");
  CHECK_REFUSED(attempt([&](sw::graph&) { idle.launch(side); }), "cannot be launched");
  CHECK_REFUSED(attempt([&](sw::graph& graph) { idle.update(std::move(graph)); }), "still being captured");
  CHECK_REFUSED(attempt([&](sw::graph&) { taken.add_empty(side.get()); }), "not being captured into this graph");
  CHECK_REFUSED(attempt([&](sw::graph& graph) { taken = std::move(graph); }), "moved during its capture");
  CHECK_REFUSED(taken.add_empty({}), "capture has failed");
  CHECK_REFUSED(sw::graph::capture(cudaStream_t{}, scale), "default stream");
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(y.is_untouched());

  scale(side);
  check_equal(y.doubles(), pattern(5, 2));
}

TEST_CASE("nodes join a capture in progress, and follow it") {
  const array<float> x(converted<float>(pattern(split)));
  const array<float> y(x.shape());
  const array<float> total(scalar());
  const stream side;
  sum_node sum;
  sw::node end;
  const auto capture = [&] {
    return sw::graph::capture(side, [&](const sw::context& where, sw::graph& graph) {
      sw::elementwise(where, Multiply{}, y.view(), x.in(), 2.0F);
      sum = graph.add_reduce(where, sw::sum, sw::all_axes, total.view(), y.in());
      sw::elementwise(where, Multiply{}, total.view(), total.in(), 3.0F);
      end = graph.add_empty(where);
    });
  };
  sw::graph source = capture();
  source.add_kernel(end, add_to, {1, 32}, total.view().data(), 1, 1);
  sw::executable_graph graph(std::move(source));
  launch_and_expect(graph, total, {6 * pattern_sum(split) + 1});
  graph.set_argument<3>(sum, y.view().slice(0, 0, 10));
  launch_and_expect(graph, total, {6 * pattern_sum(10) + 1});
  CHECK(graph.instantiations() == 1);

  const sum_node replaced = sum;
  graph.update(capture());
  CHECK_REFUSED(graph.get(replaced), "outlived");
  graph.set_argument<3>(sum, y.view().slice(0, 0, 20));
  launch_and_expect(graph, total, {6 * pattern_sum(20)});
}

TEST_CASE("an elementwise node takes other views, scalars and kernels in place") {
  constexpr int64_t side = 256;
  const array<float> x(converted<float>(pattern(side * side)));
  const array<float> y(layout{side, side});
  const array<float> small(layout{3});
  sw::graph source;
  const scale_node scale =
      source.add_elementwise({}, Multiply{}, y.view().slice(0, 0, 0), x.in().slice(0, 0, side), 1.0F);
  sw::executable_graph graph(std::move(source));
  graph.launch(cudaStream_t{});
  CHECK(y.is_untouched());

  std::set<std::string> kernels;
  const auto set = [&](const floats& to, const const_floats& from, float factor) {
    kernels.insert(sw::elementwise(sw::explain, Multiply{}, to, from, factor).launches.at(0).kernel);
    graph.set(scale, {}, to, from, factor);
    graph.launch(cudaStream_t{});
  };
  set(y.view(), x.in().reshape(y.shape()), 2);
  set(small.view(), x.in().slice(0, 1, 6, 2), 10);
  check_equal(y.doubles(), pattern(side * side, 2));
  check_equal(small.doubles(), {10, 30, 50});

  set(y.view(), x.in().reshape(y.shape()).permute({1, 0}), 3);
  std::vector<double> transposed;
  for (const int64_t offset : offsets_of(y.shape(), {1, side}))
    transposed.push_back(3.0 * static_cast<double>(offset % 7));
  check_equal(y.doubles(), transposed);
  CHECK(kernels.size() == 3);
  CHECK(graph.instantiations() == 1);

  const auto [f, to, from, factor] = graph.get(scale);
  CHECK(to.data() == y.view().data());
  CHECK(from.strides() == sw::dims{1, side});
  CHECK(factor == 3);
}

TEST_CASE("a reduction gains and loses its merge, and outgrows its scratch, in place") {
  const array<float> x(converted<float>(pattern(4 * split)));
  const array<float> totals(layout{3});
  const auto total = [&](int i) { return totals.view().slice(0, i, i + 1).reshape({}); };
  const auto first = [&](int64_t size) { return x.in().slice(0, 0, size); };
  REQUIRE(explain_sum(total(0), first(10)).launches.size() == 1);
  REQUIRE(explain_sum(total(0), first(split)).launches.size() == 2);
  REQUIRE(explain_sum(total(0), x.in()).scratch_bytes > explain_sum(total(0), first(split)).scratch_bytes);
  const stream side;
  {
    sw::graph source;
    const sum_node sum = source.add_reduce({}, sw::sum, sw::all_axes, total(0), first(10));
    sw::executable_graph graph(std::move(source));
    int i = 0;
    for (const int64_t size : {split, 4 * split, int64_t{20}}) {
      graph.set(sum, sw::sum, sw::all_axes, total(i++), first(size));
      graph.launch(side);
    }
    CHECK(graph.instantiations() == 1);
  }  // with its launches under way
  check_equal(totals.doubles(), {pattern_sum(split), pattern_sum(4 * split), pattern_sum(20)});
}

TEST_CASE("a row node goes from short rows to long ones and back") {
  constexpr int64_t count = 1 << 16;  // one row of so many needs a cluster, or else two passes
  const array<float> x(converted<float>(pattern(count)));
  const array<float> y(x.shape());
  const auto expected = [&](int64_t size, int64_t cols) {
    std::vector<double> values = pattern(size);
    for (auto row = values.begin(); row != values.end(); row += cols) {
      const double largest = *std::max_element(row, row + cols);
      std::for_each(row, row + cols, [&](double& value) { value -= largest; });
    }
    return values;
  };
  const auto rows = [](const floats& all, int64_t size, int64_t cols) {
    return all.slice(0, 0, size).reshape({-1, cols});
  };
  sw::graph source;
  const auto node =
      source.add_rowwise({}, LessMax{}, sw::axes{-1}, rows(y.view(), 64, 4), const_floats(rows(x.view(), 64, 4)));
  sw::executable_graph graph(std::move(source));
  for (const auto& shape : {sw::dims{64, 4}, sw::dims{count, count}, sw::dims{80, 8}}) {
    graph.set(node, {}, sw::axes{-1}, rows(y.view(), shape[0], shape[1]), rows(x.view(), shape[0], shape[1]));
    launch_and_check(graph, y, [&](std::vector<double> actual) {
      actual.resize(shape[0]);
      check_equal(actual, expected(shape[0], shape[1]));
    });
  }
  CHECK(graph.instantiations() <= 2);
}

TEST_CASE("a list node owns its lists, and grows past its spare launch") {
  constexpr int64_t count = 256;
  const array<float> x(converted<float>(pattern(4 * count)));
  const array<float> y(x.shape());
  // The axes of a band of columns do not merge, so few such members fit in a launch.
  const auto bands = [&](int64_t width) {
    std::vector<floats> views;
    for (int64_t first = 0; first < count; first += width)
      views.push_back(y.view().reshape({4, count}).slice(1, first, first + width));
    return sw::list(views);
  };
  REQUIRE(sw::elementwise(sw::explain, Multiply{}, bands(2), bands(2), 2.0F).launches.size() > 2);

  // The allocation means that no node or edge can be taken out, and that two executables cannot coexist.
  sw::graph source;
  const auto allocation = source.add_allocation<float>({}, x.shape());
  const floats staging = source.get(allocation);
  const auto filled = source.add_copy(source.add_copy(allocation, staging, x.view()), y.view(), staging);
  const auto scale = source.add_elementwise(filled, Multiply{}, bands(128), bands(128), 2.0F);
  source.add_free(scale, staging.data());
  sw::executable_graph graph(std::move(source));
  launch_and_expect(graph, y, pattern(4 * count, 2));

  graph.launch(cudaStream_t{});
  graph.set(scale, {}, bands(2), bands(2), 3);
  CHECK(graph.instantiations() == 2);
  launch_and_expect(graph, y, pattern(4 * count, 3));
  graph.set(scale, {}, bands(64), bands(64), 4);
  graph.set_argument<3>(scale, 5);
  launch_and_expect(graph, y, pattern(4 * count, 5));
  CHECK(graph.instantiations() == 2);
}

TEST_CASE("a new cluster size instantiates again, but only once") {
  if (lacks_clusters()) return skip("this GPU has no clusters");
  const array<float> number(scalar());
  sw::graph source;
  const auto call = source.add_call({}, launch_clusters, number.view().data(), std::vector{2});
  source.add_elementwise(call, Multiply{}, number.view(), number.in(), -1.0F);
  sw::executable_graph graph(std::move(source));
  const auto check = [&](const std::vector<int>& sizes, int instantiations) {
    graph.set_argument<2>(call, sizes);
    launch_and_expect(graph, number,
                      {-std::accumulate(sizes.begin(), sizes.end(), 0.0, [](double a, int b) { return 32 * a + b; })});
    CHECK(graph.instantiations() == instantiations);
  };
  check({2}, 1);
  check({1}, 1);
  check({1, 2}, 1);
  check({4}, 2);
  check({2}, 2);
  check({16, 1, 4, 2}, 3);
  check({4}, 3);

  const stream side;
  for (const int size : {2, 4}) {
    graph.update(sw::graph::capture(
        side, [&](const sw::context& where) { launch_clusters(where, number.view().data(), {size}); }));
    launch_and_expect(graph, number, {static_cast<double>(size)});
  }
}

TEST_CASE("a plain kernel takes other arguments, another grid and another function") {
  const array<float> y(layout{40});
  float* const data = y.view().data();
  sw::graph source;
  const auto cleared = source.add_memset({}, y.view(), 1);
  const sw::kernel_node<float*, int, float> kernel = source.add_kernel({cleared, cleared}, fill, {1, 32}, data, 0, 0);
  source.set_argument<3>(kernel, 40);
  sw::executable_graph graph(std::move(source));
  std::vector<double> expected(40, 1);
  std::fill_n(expected.begin(), 32, 0);
  launch_and_expect(graph, y, expected);

  graph.set(kernel, add_to, {2, 32}, data, 20 + 20, 2.5);
  launch_and_expect(graph, y, std::vector<double>(40, 3.5));
  CHECK(graph.instantiations() == 1);

  CHECK_REFUSED(graph.set_argument<0>(kernel, nullptr), "null");
  CHECK_THROWS_AS(graph.set(kernel, fill, {1, 2048}, data, 40, 9), sw::cuda_error);
  CHECK(std::get<1>(graph.get(kernel)).block.x == 32);
  launch_and_expect(graph, y, std::vector<double>(40, 3.5));
}

TEST_CASE("copies in each direction, through memory that the graph allocates") {
  const std::vector<float> first{1, 2, 3, 4};
  const std::vector<float> second{5, 6, 7, 8};
  std::vector<float> result(4, -1);
  const array<float> x(converted<float>(pattern(4)));
  const array<float> y(layout{4});
  const array<float> z(layout{4});
  sw::graph source;
  const auto allocation = source.add_allocation<float>({}, {4});
  const floats staging = source.get(allocation);
  const sw::copy_node<float> upload = source.add_copy(allocation, staging, first);
  const auto scale = source.add_elementwise(upload, Multiply{}, staging, const_floats(staging), 2.0F);
  const auto kept = source.add_copy(scale, y.view(), staging);
  const auto download = source.add_copy(scale, floats(result), staging);
  const sw::free_node freed = source.add_free(source.add_empty({kept, download}), staging.data());
  CHECK_REFUSED(source.add_free(freed, staging.data()), "once");
  sw::executable_graph graph(std::move(source));
  launch_and_expect(graph, y, {2, 4, 6, 8});
  CHECK(result == std::vector<float>{2, 4, 6, 8});

  graph.set(kept, z.view(), staging);
  launch_and_expect(graph, z, {2, 4, 6, 8});
  CHECK(graph.instantiations() == 1);
  graph.set(kept, y.view(), staging);

  // CUDA may refuse other pageable memory in place, and another kind of memory.
  graph.set(upload, staging, second);
  launch_and_expect(graph, y, {10, 12, 14, 16});
  graph.set(upload, staging, x.view());
  launch_and_expect(graph, y, pattern(4, 2));
  CHECK(std::get<1>(graph.get(upload)).data() == x.view().data());
  CHECK(graph.get(freed) == staging.data());
}

TEST_CASE("an allocation with no free outlives the launch") {
  const stream side;
  sw::graph source;
  const sw::allocation_node<int16_t> allocation = source.add_allocation<int16_t>({}, {3});
  const sw::view<int16_t> kept = source.get(allocation);
  source.add_memset(allocation, kept, 0x1234);
  sw::executable_graph graph(std::move(source));
  graph.launch(side);
  graph.launch(side);
  std::vector<int16_t> values(3);
  memory::copy(values.data(), kept.data(), 3 * sizeof(int16_t));
  CHECK(values == std::vector<int16_t>(3, 0x1234));
  CHECK(cudaFree(kept.data()) == cudaSuccess);
}

TEST_CASE("an allocation with no free survives another instantiation") {
  const std::vector<float> on_host{5, 6, 7, 8};
  const array<float> x(converted<float>(pattern(4)));
  const array<float> y(layout{4});
  sw::graph source;
  const auto earlier = source.add_allocation<float>({}, {4});  // whose address CUDA may reuse
  const auto allocation = source.add_allocation<float>(source.add_free(earlier, source.get(earlier).data()), {4});
  const floats staging = source.get(allocation);
  const auto upload = source.add_copy(allocation, staging, x.view());
  source.add_copy(upload, y.view(), staging);
  sw::executable_graph graph(std::move(source));
  launch_and_expect(graph, y, pattern(4));
  graph.set(upload, staging, on_host);
  launch_and_expect(graph, y, {5, 6, 7, 8});
  CHECK(cudaFree(staging.data()) == cudaSuccess);

  // This time the user has freed it first.
  graph.set(upload, staging, x.view());
  launch_and_expect(graph, y, pattern(4));
  CHECK(cudaFree(staging.data()) == cudaSuccess);
}

TEST_CASE("a memset takes any value that repeats, and another size") {
  const array<double> y(std::vector<double>{1, 2, 3});
  const array<uint8_t> bytes(std::vector<uint8_t>{1, 2, 3});
  sw::graph source;
  const sw::memset_node<double> zeros = source.add_memset({}, y.view().slice(0, 0, 1), 0);
  const auto marks = source.add_memset({}, bytes.view().slice(0, 0, 1), 7);
  source.set(marks, bytes.view().slice(0, 0, 1), 8);
  sw::executable_graph graph(std::move(source));
  graph.launch(cudaStream_t{});
  graph.set(marks, bytes.view().slice(0, 1, 2), 9);
  CHECK(graph.instantiations() == 1);
  check_equal(y.doubles(), {0, 2, 3});

  CHECK_REFUSED(graph.set(zeros, y.view(), 1), "does not repeat");
  graph.set(zeros, y.view(), 0);
  graph.launch(cudaStream_t{});
  check_equal(y.doubles(), {0, 0, 0});
  check_equal(bytes.doubles(), {8, 9, 3});
}

TEST_CASE("bad arguments are named, and change nothing") {
  const array<float> x(converted<float>(pattern(4)));
  const array<float> y(x.shape());
  std::vector<float> on_host(4);
  const floats head = y.view().slice(0, 0, 2);
  sw::graph source;
  const scale_node scale = source.add_elementwise({}, Multiply{}, y.view(), x.in(), 2.0F);
  CHECK_REFUSED(source.add_elementwise(scale, Multiply{}, head, x.in(), 3.0F), "output", "shape");
  CHECK_REFUSED(source.add_copy(scale, head, x.view()), "destination", "source", "shape");
  CHECK_REFUSED(source.add_copy(scale, head, x.view().slice(0, 0, 4, 2)), "source", "strides");
  CHECK_REFUSED(source.add_copy(scale, head, y.view().slice(0, 1, 3)), "overlaps");
  CHECK_REFUSED(source.add_copy(scale, head, floats(nullptr, {2})), "source", "null");
  CHECK_REFUSED(source.add_memset(scale, y.view().slice(0, 0, 0), 0), "zero bytes");
  CHECK_REFUSED(source.add_memset(scale, floats(on_host), 0), "destination", "host memory");
  CHECK_REFUSED(source.add_allocation<float>(scale, {2, 0}), "zero bytes");
  sw::executable_graph graph(std::move(source));
  CHECK_REFUSED(graph.set(scale, {}, head, x.view(), 3), "output", "shape");
  CHECK_REFUSED(graph.set(scale, {}, y.view(), on_host, 3), "input 0", "host memory");
  CHECK(std::get<3>(graph.get(scale)) == 2);
  launch_and_expect(graph, y, pattern(4, 2));

  sw::graph unchecked;
  unchecked.check_pointers(false);
  CHECK_NOTHROW(unchecked.add_elementwise({}, Multiply{}, y.view(), const_floats(on_host), 2.0F));
}

TEST_CASE("a handle works only with its own graph, while that lasts") {
  const array<float> y(layout{4});
  const auto add_scale = [&](sw::graph& graph) {
    return graph.add_elementwise({}, Multiply{}, y.view(), y.in(), 2.0F);
  };
  sw::graph one;
  sw::graph other;
  const scale_node own = add_scale(one);
  const scale_node foreign = add_scale(other);
  CHECK_REFUSED(one.get(foreign), "another graph");
  CHECK_REFUSED(one.add_empty({own, foreign}), "another graph");
  CHECK_REFUSED(one.get(scale_node()), "empty");

  sw::executable_graph graph(std::move(one));
  CHECK_REFUSED(graph.set_argument<3>(foreign, 3), "another graph");
  other = sw::graph();
  CHECK_REFUSED(graph.set(foreign, {}, y.view(), y.view(), 3), "outlived");

  const sw::executable_graph moved(std::move(graph));
  CHECK(std::get<3>(moved.get(own)) == 2);
  // NOLINTBEGIN(bugprone-use-after-move)
  CHECK_REFUSED(one.get(own), "moved from");
  CHECK_REFUSED(graph.launch(cudaStream_t{}), "moved from");
  // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("DOT has an arrow for each dependency") {
  sw::graph graph;
  const sw::node top = graph.add_empty({});
  graph.add_empty(std::vector{graph.add_empty(top), graph.add_empty(top)});
  const std::string path = std::filesystem::temp_directory_path() / text("stridewise_", getpid(), ".dot");
  graph.write_dot(path);
  CHECK_REFUSED(graph.write_dot(path + "/within_a_file.dot"), "writing", "within_a_file.dot");
  std::ifstream file(path);
  int arrows = 0;
  for (std::string line; std::getline(file, line);) arrows += line.find("->") != std::string::npos;
  CHECK(arrows == 4);
  std::filesystem::remove(path);
}
