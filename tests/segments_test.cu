// sw::segments and sw::segment_of, for every mix of lengths, against a reference that takes each segment alone.
#include <stridewise/gradients.cuh>
#include <stridewise/ops/softmax.cuh>

#include "support/compact_runner.cuh"
#include "support/ragged.cuh"

using namespace test;

namespace {

struct Both {
  STRIDEWISE_FN auto operator()(int64_t number, int64_t position) const { return number * 10000 + position; }
};

/// Each element's distance from its segment's greatest, less a value for the segment; and the sum of those distances.
struct Distances {
  static constexpr auto reducer = sw::stages(sw::max, sw::sum);
  STRIDEWISE_FN float term(float x, float /*own*/) const { return x; }
  STRIDEWISE_FN float term(float greatest, float x, float /*own*/) const { return greatest - x; }
  STRIDEWISE_FN auto operator()(float greatest, float total, float x, float own) const {
    return cuda::std::tuple{greatest - x - own, total};
  }
};

struct Average {
  static constexpr auto reducer = sw::mean;
  template <class T>
  STRIDEWISE_FN T operator()(T mean, T /*x*/) const {
    return mean;
  }
};

double count_of(const terms& all) {
  return static_cast<double>(all.size());
}

std::set<std::string> segment_kernels() {
  return {"segments", "packed segments"};
}

}  // namespace

TEST_CASE("a reduction takes each segment, with positions from its start") {
  const auto kernels = for_seeds(250, [](dice& roll, runner& run) {
    run.tune.segments = roll.small_segment_tuning();
    const ragged r(roll);
    const array<bfloat16> x(roll.place(r.shape), converted<bfloat16>(r.values));
    const array<float> sums(roll.place(r.kept));
    const array<int32_t> where(roll.place(r.kept));
    run.reduce(sw::fuse(sw::sum, sw::argmax), r.segments().if_empty(-1), sw::outputs(sums.view(), where.view()),
               x.in());
    check_equal(sums.doubles(), r.expected(sum_of, -1));
    check_equal(where.doubles(),
                r.expected([](const terms& all) { return static_cast<double>(extreme_at(all, 1)); }, -1));
  });
  CHECK(kernels == segment_kernels());
}

TEST_CASE("a row functor has stages, and inputs and outputs for each segment") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    run.tune.segments = roll.small_segment_tuning();
    const ragged r(roll);
    const sw::dims narrow = roll.narrowed(r.kept);
    const std::vector<double> own = roll.whole_numbers(narrow, -9, 9);
    const array<float> x(roll.place(r.shape), converted<float>(r.values));
    const array<float> of_segment(roll.place(narrow), converted<float>(own));
    const array<float> totals(roll.place(r.kept));
    run.rowwise(Distances{}, r.segments().if_empty(5), sw::outputs(x.view(), sw::per_row(totals.view())), x.in(),
                sw::per_row(of_segment.in()));
    const std::vector<double> maxima = r.expected(max_of, 0);
    const std::vector<int64_t> sources = sources_of(narrow, r.kept);
    check_equal(x.doubles(),
                r.mapped([&](size_t i, int64_t at) { return maxima[at] - r.values[i] - own[sources[at]]; }));
    check_equal(totals.doubles(),
                r.expected([](const terms& all) { return max_of(all) * count_of(all) - sum_of(all); }, 5));
  });
  CHECK(kernels == segment_kernels());
}

TEST_CASE("a mean's derivatives go by each segment's own length") {
  using State = sw::state_of<decltype(sw::mean), float>;
  const auto kernels = for_seeds(100, [](dice& roll, runner& run) {
    run.tune.segments = roll.small_segment_tuning();
    const ragged r(roll);
    const array<float> x(roll.place(r.shape), converted<float>(r.values));
    const array<float> means(roll.place(r.kept));
    const array<State> state(r.kept);
    compact_runner::reduce(sw::saving(sw::mean), r.segments(), sw::outputs(means.view(), state.view()), x.in());
    const std::vector<double> expected = r.expected(mean_of, not_a_number);
    check_within(means.doubles(), expected, [](size_t) { return 1e-5; });

    const array<float> dx(roll.place(r.shape));
    run.reduce(sw::backward(sw::mean), r.segments(), dx.view(), x.in(), state.in(), means.in());
    const std::vector<double> counts = r.expected(count_of, 0);
    check_within(dx.doubles(), r.mapped([&](size_t, int64_t at) { return expected[at] / counts[at]; }),
                 [](size_t) { return 1e-5; });
    compact_runner::reduce(sw::tangent(sw::mean), r.segments(), means.view(), x.in(), state.in(), x.in());
    check_within(means.doubles(), r.expected(mean_of, 0), [](size_t) { return 1e-4; });
  });
  CHECK(kernels == segment_kernels());
}

TEST_CASE("a softmax's gradient needs no value for an empty segment") {
  using Softmax = sw::ops::softmax;
  const array<int32_t> offsets(std::vector<int32_t>{0, 2, 2, 3});
  const auto segments = sw::segments(0, offsets.in());
  const array<float> x(std::vector<float>{0, std::log(3.0F), 4});
  const array<float> dy(std::vector<float>{16, 0, 5});
  const array<float> y(layout{3});
  const array<sw::state_of<Softmax, float>> state(layout{3});
  compact_runner::rowwise(sw::saving(Softmax{}), segments, sw::outputs(y.view(), sw::per_row(state.view())), x.in());
  check_close(y.doubles(), {0.25, 0.75, 1}, 1e-6);
  compact_runner::rowwise(sw::backward(Softmax{}), segments, y.view(), x.in(), state.in(), dy.in());
  check_within(y.doubles(), {3, -3, 0}, [](size_t) { return 1e-5; });
}

TEST_CASE("the gradient of a result for each segment counts once") {
  const array<int32_t> offsets(std::vector<int32_t>{1, 3, 3, 7});
  const auto segments = sw::segments(0, offsets.in()).if_empty(0);
  const array<float> x(std::vector<float>{9, 1, 3, 4, 4, 8, 8});
  const array<float> y(layout{3});
  const array<sw::state_of<Average, float>> state(layout{3});
  compact_runner::rowwise(sw::saving(Average{}), segments,
                          sw::outputs(sw::per_row(y.view()), sw::per_row(state.view())), x.in());
  check_equal(y.doubles(), {2, 0, 6});
  compact_runner::rowwise(sw::backward(Average{}), segments, x.view(), x.in(), state.in(), sw::per_row(y.in()));
  check_equal(x.doubles(), {0, 1, 1, 1.5, 1.5, 1.5, 1.5});
}

TEST_CASE("sw::segment_of gives the number and the position") {
  auto kernels = for_seeds(100, [](dice& roll, runner& run) {
    const ragged r(roll);
    const array<int32_t> y(roll.place(r.shape));
    run.elementwise(Both{}, y.view(), sw::segment_of(r.offsets(), r.axis));
    std::vector<double> expected;
    expected.reserve(r.values.size());
    for (size_t i = 0; i < r.values.size(); ++i)
      expected.push_back(static_cast<double>(Both{}(r.numbers[i], r.positions[i])));
    check_equal(y.doubles(), expected);
  });
  CHECK(kernels.erase("ids") == 1);
  CHECK(kernels == map_kernels());
}

TEST_CASE("a batch-invariant segment has the same bits among any others") {
  dice roll(1);
  const std::vector<double> values = roll.normal({1500, 2});
  const array<float> x(layout{1500, 2}, converted<float>(values));
  const auto last_sums = [&](int64_t first, const std::vector<int32_t>& held) {
    const array<int32_t> offsets(held);
    const array<float> sums(layout{held.size() - 1, 2});
    on_target([&](auto where) {
      where.batch_invariant = true;
      sw::detail::run_reduce(where, sw::detail::compact_tuning(), sw::sum, sw::segments(0, offsets.in()), sums.view(),
                             x.in().slice(0, first, 1500));
    });
    const std::vector<double> all = sums.doubles();
    return std::vector<double>(all.end() - 2, all.end());
  };
  check_equal(last_sums(0, {0, 3, 3, 77, 500, 501, 1500}), last_sums(501, {0, 999}));
}

TEST_CASE("mistakes are refused before anything is written") {
  const array<int32_t> offsets(std::vector<int32_t>{0, 1, 3});
  const array<float> x(layout{3, 2}, {1, 2, 3, 4, 5, 6});
  const array<float> y(layout{2, 2});
  const auto sum = [&](int axis, const sw::any_view& by, const sw::view<float>& into) {
    compact_runner::reduce(sw::sum, sw::segments(axis, by), into, x.in());
  };
  CHECK_REFUSED(sum(2, offsets.in(), y.view()), "axis 2", "out of range");
  CHECK_REFUSED(sum(0, y.in(), y.view()), "dtype float32");
  CHECK_REFUSED(sum(0, offsets.in().slice(0, 0, 0), y.view()), "n + 1 offsets");
  CHECK_REFUSED(sum(0, offsets.in().slice(0, 0, 2), y.view()), "must have the shape [1, 2]");
  CHECK_REFUSED(sum(0, offsets.in().slice(0, 0, 2), sw::view(reinterpret_cast<float*>(offsets.view().data()), {1, 2})),
                "may overlap the offsets");
  CHECK_REFUSED(sum(0, offsets.in(), x.view().slice(0, 0, 2)), "overlaps input 0");
  CHECK(y.is_untouched());
  CHECK(x.is_untouched());
}

TEST_CASE("the host refuses bad offsets, and an empty segment with no value") {
  const float x[] = {1, 2, 3};
  float y[] = {0, 0};
  const auto greatest = [&](const std::vector<int64_t>& offsets) {
    sw::reduce(sw::host, sw::max, sw::segments(0, sw::view(offsets.data(), {3})), sw::view(y, {2}), sw::view(x, {3}));
  };
  CHECK_REFUSED(greatest({0, 2, 1}), "the offset 1 at 2");
  CHECK_REFUSED(greatest({0, 2, 4}), "the offset 4 at 2", "to 3 at most");
  CHECK_REFUSED(greatest({-1, 2, 3}), "the offset -1 at 0");
  CHECK_REFUSED(greatest({0, 3, 3}), "no terms for its result 1", ".if_empty");
  const int32_t offsets[] = {0, 3};
  CHECK_REFUSED(sw::elementwise(sw::host, Both{}, sw::view(y, {2}), sw::segment_of(sw::view(offsets, {2}), 0)),
                "input 0 has the offset 3");
  CHECK(y[0] == 0);
}

// Each spoils the context, so CMakeLists.txt runs it alone, and reads what the kernel prints.
TEST_CASE("a walk stops at offsets that fall" * doctest::skip()) {
  const array<int32_t> offsets(std::vector<int32_t>{0, 2, 1});
  const array<float> x(std::vector<float>{1, 2, 3});
  compact_runner::reduce(sw::sum, sw::segments(0, offsets.in()), array<float>(layout{2}).view(), x.in());
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}

TEST_CASE("a walk stops at an empty segment" * doctest::skip()) {
  const array<int32_t> offsets(std::vector<int32_t>{0, 3, 3});
  const array<float> x(std::vector<float>{1, 2, 3});
  compact_runner::reduce(sw::max, sw::segments(0, offsets.in()), array<float>(layout{2}).view(), x.in());
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}

TEST_CASE("a check stops at offsets past the end" * doctest::skip()) {
  const array<int32_t> offsets(std::vector<int32_t>{0, 3});
  const array<int32_t> y(layout{2});
  elementwise(Both{}, y.view(), sw::segment_of(sw::any_view(offsets.in()), 0));
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}
