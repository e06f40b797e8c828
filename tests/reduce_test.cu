// Reductions over random axes and layouts, against loops in long double.
#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

struct ScaleAndAdd {
  STRIDEWISE_FN float operator()(float total, float scale, float before) const { return total * scale + before; }
};

struct ProductAndColumn {
  template <class T>
  STRIDEWISE_FN float operator()(T x, T factor, int64_t column) const {
    return static_cast<float>(x * factor) + static_cast<float>(column);
  }
};

template <class T, class Out>
void check_sums(int seeds) {
  const auto kernels = for_seeds(seeds, [](dice& roll, runner& run) {
    const reduction r(roll);
    const auto values = roll.whole_numbers(r.shape, -100, 100);
    const array<T> x(roll.place(r.shape), converted<T>(values));
    const array<Out> y(roll.place(r.out_shape));
    run.reduce(sw::sum, r.axes, y.view(), x.in());
    check_equal(y.doubles(), r.expected(values, sum_of));
  });
  CHECK(kernels == reduce_kernels());
}

}  // namespace

TEST_CASE("sums") {
  check_sums<bfloat16, float>(400);
  check_sums<int8_t, int64_t>(200);
}

TEST_CASE("extremes and their positions, with ties, NaN and infinities") {
  const auto kernels = for_seeds(400, [](dice& roll, runner& run) {
    const reduction r(roll);
    auto values = roll.whole_numbers(r.shape, 0, roll.pick({1, 9, 2000}));
    spoil(roll, values);
    const array<__half> x(roll.place(r.shape), converted<__half>(values));
    const array<int64_t> argmax(roll.place(r.out_shape));
    const array<int32_t> argmin(roll.place(r.out_shape));
    const array<__half> max(roll.place(r.out_shape));
    const array<float> min(roll.place(r.out_shape));
    run.reduce(sw::fuse(sw::argmax, sw::argmin, sw::max, sw::min), r.axes,
               sw::outputs(argmax.view(), argmin.view(), max.view(), min.view()), x.in());
    check_equal(argmax.doubles(), r.expected(values, [](const terms& all) { return extreme_at(all, 1); }));
    check_equal(argmin.doubles(), r.expected(values, [](const terms& all) { return extreme_at(all, -1); }));
    check_equal(max.doubles(), r.expected(values, max_of));
    check_equal(min.doubles(), r.expected(values, min_of));
  });
  CHECK(kernels == reduce_kernels());
}

TEST_CASE("moments, at any mean, with NaN and infinities") {
  const auto kernels = for_seeds(300, [](dice& roll, runner& run) {
    const reduction r(roll);
    auto values = roll.normal(r.shape, roll.pick({0.0, -3e5}));
    spoil(roll, values);
    const array<float> x(roll.place(r.shape), converted<float>(values));
    const array<float> mean(roll.place(r.out_shape));
    const array<float> variance(roll.place(r.out_shape));
    run.reduce(sw::moments, r.axes, sw::outputs(mean.view(), variance.view()), x.in());
    check_close(mean.doubles(), r.expected(x.doubles(), mean_of), 1e-7, 1e-6);
    check_close(variance.doubles(), r.expected(x.doubles(), variance_of), 1e-5);
  });
  CHECK(kernels == reduce_kernels());
}

TEST_CASE("sums of exponentials, with NaN and infinities") {
  const auto kernels = for_seeds(300, [](dice& roll, runner& run) {
    const reduction r(roll);
    auto values = roll.normal(r.shape, roll.pick({0, 200, -200}), roll.pick({1, 50}));
    spoil(roll, values);
    const array<bfloat16> x(roll.place(r.shape), converted<bfloat16>(values));
    const array<float> y(roll.place(r.out_shape));
    run.reduce(sw::logsumexp, r.axes, y.view(), x.in());
    check_close(y.doubles(), r.expected(x.doubles(), logsumexp_of), 2e-7, 1e-5);
  });
  CHECK(kernels == reduce_kernels());
}

TEST_CASE(".of over broadcast inputs, and .then with an input that is also the output") {
  const auto kernels = for_seeds(300, [](dice& roll, runner& run) {
    const reduction r(roll);
    const sw::dims weight_shape = roll.one_in(2) ? r.shape : roll.narrowed(r.shape);
    const sw::dims scale_shape = roll.narrowed(r.out_shape);
    auto products = roll.whole_numbers(r.shape, -9, 9);
    const auto weights = roll.whole_numbers(weight_shape, -9, 9);
    const auto scales = roll.whole_numbers(scale_shape, -3, 3);
    const auto before = roll.whole_numbers(r.out_shape, -9, 9);
    const array<bfloat16> x(roll.place(r.shape), converted<bfloat16>(products));
    const array<float> weight(roll.place(weight_shape), converted<float>(weights));
    const array<__half> scale(roll.place(scale_shape), converted<__half>(scales));
    const array<float> y(roll.place(r.out_shape), converted<float>(before));
    run.reduce(sw::sum.of(Multiply{}).then(ScaleAndAdd{}, scale.in(), y.in()), r.axes, y.view(), x.in(), weight.in());

    const auto weight_at = sources_of(weight_shape, r.shape);
    for (size_t i = 0; i < products.size(); ++i) products[i] *= weights[weight_at[i]];
    auto expected = r.expected(products, sum_of);
    const auto scale_at = sources_of(scale_shape, r.out_shape);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = expected[i] * scales[scale_at[i]] + before[i];
    check_equal(y.doubles(), expected);
  });
  CHECK(kernels == reduce_kernels());
}

TEST_CASE_TEMPLATE("columns that start at any byte of a word, beside broadcast ones and an index", T, uint8_t, __half,
                   double) {
  dice roll(1);
  for (int64_t shift = 0; shift < 4; ++shift) {
    for (const sw::dims& factor_shape : {sw::dims{35}, {2, 9, 1}}) {
      CAPTURE(shift);
      const reduction r({2, 9, 35}, 1);
      auto values = roll.whole_numbers(r.shape, 0, 255);
      const auto factors = roll.whole_numbers(factor_shape, 0, 255);
      const array<T> x(strided(r.shape, {400, 37, 1}, shift), converted<T>(values));
      const array<T> factor(strided(factor_shape, c_strides(factor_shape), 3 - shift), converted<T>(factors));
      const array<float> y(strided(r.out_shape, {1, 1, 2}));
      runner run;
      run.tune.reduce.min_ragged_columns = run.tune.reduce.min_ragged_column_terms = 1;
      run.tune.max_thread_terms = shift < 2 ? 1 : 4096;  // with a merge and without
      run.reduce(sw::sum.of(ProductAndColumn{}), r.axes, y.view(), x.in(), factor.in(), sw::index(-1));

      const auto factor_at = sources_of(factor_shape, r.shape);
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = values[i] * factors[factor_at[i]] + static_cast<double>(i % 35);
      check_equal(y.doubles(), r.expected(values, sum_of));
      CHECK(run.kernels.count("ragged columns") == 1);
      CHECK(run.kernels.count("merge") == (shift < 2 ? 1 : 0));
    }
  }
}

TEST_CASE("shapes that users bring, with the default tuning") {
  const auto check = [](const layout& place, const sw::dims& kept, const sw::axes& axes,
                        const std::set<std::string>& kernels) {
    CAPTURE(place.shape);
    const auto values = dice(1).whole_numbers(place.shape, -100, 100);
    const array<bfloat16> x(place, converted<bfloat16>(values));
    const array<float> y(kept);
    runner run;
    run.reduce(sw::sum, axes, y.view(), x.in());
    check_equal(y.doubles(), reduce_each(gather_terms(values, place.shape, kept), sum_of));
    CHECK(run.kernels == kernels);
  };
  check({8191}, {1}, {0}, {"packed"});
  check({8192}, {1}, {0}, {"packed in clusters"});
  check(strided({262151}, {1}, 1), {1}, {0}, {"packed in clusters"});
  check(strided({262152}, {1}, 1), {1}, {0}, {"packed", "merge"});
  check({40, 2048}, {40, 1}, {1}, {"packed"});
  check({200, 385}, {200, 1}, {1}, {"tiled"});
  check({100, 769}, {100, 1}, {1}, {"packed"});
  check({1000, 300}, {1, 300}, {0}, {"tiled", "merge"});
  check({500, 257, 2}, {1, 257, 1}, {0, 2}, {"tiled", "merge"});
  check({200, 1001}, {1, 1001}, {0}, {"ragged columns", "merge"});
  check({40, 2001}, {1, 2001}, {0}, {"tiled", "merge"});
  check({2, 50257}, {2, 1}, {1}, {"packed in clusters"});
  check({30000, 3}, {30000, 1}, {1}, {"tiled short"});
  check({30000, 3}, {1, 3}, {0}, {"tiled", "merge"});
  check({1000, 256}, {1, 256}, {0}, {"packed columns", "merge"});
  check({20, 7, 512}, {20, 1, 512}, {1}, {"packed columns"});
  check({6, 5, 24, 56}, {1, 5, 1, 1}, {0, 2, 3}, {"packed"});
  check({100000, 8}, {100000, 1}, {1}, {"tiled short"});
  check(strided({70000}, {2}), {1}, {0}, {"general", "merge"});
}
