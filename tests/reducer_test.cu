// What each reducer means: its edge cases, its accumulator, and how reducers compose.
#include "../examples/functors.cuh"
#include "../examples/top_two.cuh"
#include "support/compact_runner.cuh"
#include "support/reduction.cuh"

using namespace test;
using cuda::std::complex;

namespace {

template <class T, int... I>
auto each_element(const sw::view<T>& row, std::integer_sequence<int, I...>) {
  return sw::outputs(row.slice(0, I, I + 1).reshape({})...);
}

/// The `Count` results of a reducer over all of `x`.
template <class Out, int Count, class Reducer, class T>
std::vector<Out> results_of(const Reducer& reducer, const sw::view<const T>& x) {
  const array<Out> y(layout{Count});
  test::reduce(reducer, sw::all_axes, each_element(y.view(), std::make_integer_sequence<int, Count>{}), x);
  return y.values();
}

/// A reducer that is no template, with a position and no pack step.
struct LastPositive : sw::reducer<LastPositive> {
  STRIDEWISE_FN int64_t identity() const { return -1; }
  STRIDEWISE_FN int64_t add(int64_t last, float term, int64_t position) const {
    return term > 0 ? merge(last, position) : last;
  }
  STRIDEWISE_FN int64_t merge(int64_t a, int64_t b) const { return sw::maximum(a, b); }
  STRIDEWISE_FN int64_t finish(int64_t last) const { return last; }
};

/// Of two inputs, with a templated identity.
struct WeightedMean : sw::reducer<WeightedMean> {
  template <class T>
  struct sums {
    T products;
    T weights;
  };

  template <class T>
  STRIDEWISE_FN sums<T> identity() const {
    return {0, 0};
  }
  template <class T, class Term>
  STRIDEWISE_FN sums<T> add(sums<T> so_far, Term term) const {
    const auto [x, weight] = term;
    return merge(so_far, sums<T>{x * weight, weight});
  }
  template <class T>
  STRIDEWISE_FN sums<T> merge(sums<T> a, sums<T> b) const {
    return {a.products + b.products, a.weights + b.weights};
  }
  template <class T>
  STRIDEWISE_FN T finish(sums<T> all) const {
    return all.products / all.weights;
  }
};

struct InverseDeviation {
  template <class T>
  STRIDEWISE_FN auto operator()(T mean, T variance, T epsilon) const {
    return cuda::std::tuple{mean, sw::rsqrt(variance + epsilon)};
  }
};

std::vector<double> float_results(const std::vector<double>& values) {
  const array<float> x(converted<float>(values));
  const auto all = sw::fuse(sw::sum, sw::prod, sw::mean, sw::norm, sw::any, sw::all, sw::logsumexp, sw::max_and_sum_exp,
                            sw::moments.with_correction(1));
  const std::vector<float> results = results_of<float, 11>(all, x.in());
  return {results.begin(), results.end()};
}

}  // namespace

TEST_CASE("the reducers that allow empty input") {
  const double exps = 1 + std::exp(-1) + std::exp(-2);
  check_close(float_results({2, 3, 4}), {9, 24, 3, std::sqrt(29), 1, 1, 4 + std::log(exps), 4, exps, 3, 1}, 1e-6);
  check_equal(float_results({}), {0, 1, not_a_number, 0, 0, 1, -infinity, -infinity, 0, not_a_number, not_a_number});
  check_equal(float_results({0}), {0, 0, 0, 0, 0, 0, 0, 0, 1, 0, not_a_number});
  check_equal(float_results({-infinity, -infinity}),
              {-infinity, infinity, -infinity, infinity, 1, 1, -infinity, -infinity, 0, -infinity, not_a_number});
  check_equal(float_results({infinity, 0}),
              {infinity, not_a_number, infinity, infinity, 1, 0, infinity, infinity, infinity, infinity, not_a_number});
  CHECK(float_results({infinity, 1})[6] == infinity);
  CHECK(1 / float_results({-1e9, -1e9, -1e9, -1e9})[8] == 0.25);
}

TEST_CASE("NaN wins, ties go to the first, and nothing has no extreme") {
  const array<float> x(converted<float>({3, not_a_number, 1, 5, not_a_number}));
  const auto extremes = sw::fuse(sw::max, sw::min, sw::argmax, sw::argmin);
  check_equal(results_of<double, 4>(extremes, x.in()), {not_a_number, not_a_number, 1, 1});
  CHECK_REFUSED((results_of<double, 4>(extremes, x.in().slice(0, 0, 0))), "output 0", "no elements");

  std::vector<float> ones(12, 1);
  ones[4] = 0;
  const array<float> matrix({3, 4}, ones);
  const array<int64_t> places(layout{3});
  reduce(sw::argmax, sw::axes{1}, places.view(), matrix.in());
  check_equal(places.doubles(), {0, 1, 0});
  reduce(sw::argmax, sw::axes{1}, places.view().slice(0, 0, 0), matrix.in().slice(0, 0, 0));
  check_equal(places.doubles(), {0, 1, 0});
}

TEST_CASE("bools count in 64 bits, and a wrong shape is refused") {
  const array<bool> x({4, 4}, converted<bool>({1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0}));
  const array<int64_t> y(layout{1, 4});
  CHECK_REFUSED(reduce(sw::sum, sw::axes{0}, y.view().reshape({4, 1}), x.in()), "output 0", "[4, 1]", "[1, 4]");
  CHECK(y.is_untouched());
  reduce(sw::sum, sw::axes{0}, y.view(), x.in());
  check_equal(y.doubles(), {3, 3, 2, 1});
}

TEST_CASE("integers are exact in 64 bits, and wrap past them") {
  constexpr int64_t large = (int64_t{1} << 62) + 1;
  const array<int64_t> x(std::vector<int64_t>{large, large + 1, large, large});
  const auto results = results_of<int64_t, 5>(sw::fuse(sw::sum, sw::prod, sw::max, sw::argmax, sw::mean), x.in());
  CHECK(results ==
        std::vector<int64_t>{5, std::numeric_limits<int64_t>::min() + (large - 1) + 2, large + 1, 1, large - 1});
}

TEST_CASE("each part of a fusion accumulates as its own outputs ask") {
  const array<int64_t> x(std::vector<int64_t>{INT64_MAX, INT64_MAX - 1});
  const array<int64_t> position(scalar());
  const array<double> total(scalar());
  const array<int64_t> wrapped(scalar());
  reduce(sw::fuse(sw::argmin, sw::sum, sw::sum), sw::all_axes,
         sw::outputs(position.view(), total.view(), wrapped.view()), x.in());
  check_equal({position.doubles()[0], total.doubles()[0], wrapped.doubles()[0]}, {1, 0x1p64, -3});
}

TEST_CASE("narrow terms accumulate in float, or in double for a double output") {
  const array<bfloat16> ones(converted<bfloat16>(std::vector<double>(70000, 1)));
  const auto results = results_of<bfloat16, 2>(sw::fuse(sw::sum, sw::mean), ones.in());
  check_equal({sw::convert<double>(results[0]), sw::convert<double>(results[1])}, {70144, 1});

  const array<float> x(std::vector<float>{0x1p30F, 1, 1, -0x1p30F, 0x1p-10F});
  check_equal(results_of<double, 1>(sw::sum, x.in()), {2 + 0x1p-10});
}

TEST_CASE("complex terms") {
  const array<complex<float>> x(std::vector<complex<float>>{{1, 2}, {2, -4}});
  const auto results = results_of<complex<float>, 4>(sw::fuse(sw::sum, sw::prod, sw::mean, sw::norm), x.in());
  const bool are_right = results == std::vector<complex<float>>{{3, -2}, {10, 0}, {1.5, -1}, {5, 0}};
  CHECK(are_right);
}

TEST_CASE("the statistics of a layer norm whose mean is far above its spread") {
  std::vector<double> values(16);
  for (int i = 0; i < 16; ++i) values[i] = 100 + 0.001 * i;
  const array<float> x(converted<float>(values));
  const auto results = results_of<float, 2>(sw::moments.then(InverseDeviation{}, 1e-5), x.in());
  check_close({(100 - results[0]) * results[1]}, {-1.34}, 0.004);
}

TEST_CASE("each part of a fusion has its own .of and .then") {
  const array<float> x(std::vector<float>{3, -4});
  const array<float> ten(scalar(), {10});
  const auto parts =
      sw::fuse(sw::sum.of(Square{}).then(Sqrt{}).then(Multiply{}, ten.in()), sw::min.of(Abs{}).then(Add{}, 0.5));
  check_equal(results_of<double, 2>(parts, x.in()), {50, 3.5});
}

TEST_CASE("a reducer of two inputs accumulates in their precision") {
  const array<double> x(std::vector<double>{0.1, 0.5});
  const array<float> weights(std::vector<float>{3, 1});
  const array<double> y(scalar());
  compact_runner::reduce(WeightedMean{}, sw::all_axes, y.view(), x.in(), weights.in());
  check_close(y.doubles(), {0.2}, 1e-15);
}

TEST_CASE("users' reducers get every kernel") {
  const auto kernels = for_seeds(300, [](dice& roll, runner& run) {
    const reduction r(roll);
    const auto values = roll.whole_numbers(r.shape, -2000, 20);
    const array<float> x(roll.place(r.shape), converted<float>(values));
    const array<float> first(roll.place(r.out_shape));
    const array<float> second(roll.place(r.out_shape));
    const array<int32_t> last(roll.place(r.out_shape));
    run.reduce(sw::fuse(TopTwo{}, LastPositive{}), r.axes, sw::outputs(first.view(), second.view(), last.view()),
               x.in());
    check_equal(first.doubles(), r.expected(values, max_of));
    check_equal(second.doubles(), r.expected(values, [](terms all) {
      all.push_back(std::numeric_limits<float>::lowest());
      std::sort(all.rbegin(), all.rend());
      return all[1];
    }));
    check_equal(last.doubles(), r.expected(values, [](const terms& all) {
      return all.rend() - std::find_if(all.rbegin(), all.rend(), [](double term) { return term > 0; }) - 1;
    }));
  });
  CHECK(kernels == reduce_kernels());
}
