// Elementwise calls that also reduce.
#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

struct Gradients {
  template <class T>
  STRIDEWISE_FN auto operator()(T upstream, T factor) const {
    return cuda::std::tuple{upstream, upstream * factor, upstream + factor};
  }
};

struct CastWithAmax {
  STRIDEWISE_FN auto operator()(float x, float scale) const { return cuda::std::tuple{x * scale, sw::abs(x)}; }
};

}  // namespace

TEST_CASE("a store in place, beside two reductions over the same axes or different ones") {
  const auto kernels = for_seeds(500, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    const sw::dims factor_shape = roll.narrowed(shape);
    const sw::dims sum_shape = roll.narrowed(shape);
    const sw::dims max_shape = roll.one_in(2) ? sum_shape : roll.narrowed(shape);
    const auto values = roll.whole_numbers(shape, -15, 15);
    const auto factors = roll.whole_numbers(factor_shape, -15, 15);
    const array<bfloat16> x(roll.place(shape), converted<bfloat16>(values));
    const array<bfloat16> factor(roll.place(factor_shape), converted<bfloat16>(factors));
    const array<float> sum(roll.place(sum_shape));
    const array<bfloat16> max(roll.place(max_shape));
    const array<int32_t> argmax(roll.place(max_shape));
    run.elementwise(Gradients{},
                    sw::outputs(sw::reduced(sw::sum, sum.view()), x.view(),
                                sw::reduced(sw::fuse(sw::max, sw::argmax), max.view(), argmax.view())),
                    x.in(), factor.in());

    std::vector<double> products;
    std::vector<double> sums;
    const auto factor_at = sources_of(factor_shape, shape);
    for (size_t i = 0; i < values.size(); ++i) {
      products.push_back(values[i] * factors[factor_at[i]]);
      sums.push_back(values[i] + factors[factor_at[i]]);
    }
    check_equal(x.doubles(), products);
    check_equal(sum.doubles(), reduce_each(gather_terms(values, shape, sum_shape), sum_of));
    check_equal(max.doubles(), reduce_each(gather_terms(sums, shape, max_shape), max_of));
    check_equal(argmax.doubles(),
                reduce_each(gather_terms(sums, shape, max_shape), [](const terms& all) { return extreme_at(all, 1); }));
  });
  auto expected = reduce_kernels();
  expected.erase("ragged columns");  // which stores nothing
  CHECK(kernels == expected);
}

TEST_CASE("tiles that are padded against bank conflicts, aligned or not") {
  for (const layout& place : {layout{700, 64, 2}, layout{3000, 16, 2}, strided({700, 32, 3}, {96, 3, 1}, 3),
                              strided({700, 64, 2}, {-128, 2, 1}, 5)}) {
    CAPTURE(place.shape);
    const reduction r(place.shape, 1);
    auto values = dice(1).whole_numbers(r.shape, -15, 15);
    const array<bfloat16> x(place, converted<bfloat16>(values));
    const array<float> sum(r.kept);
    const array<int32_t> argmax(r.kept);
    const auto outputs =
        sw::outputs(sw::reduced(sw::sum, sum.view()), x.view(), sw::reduced(sw::argmax, argmax.view()));
    runner run;
    run.tune.max_sms = 1;  // so that tiles have their full size
    const auto shared_bytes = [&] {
      return sw::detail::run_elementwise(sw::explain, run.tune, Gradients{}, outputs, x.in(), 2.0F)
          .launches[0]
          .shared_bytes;
    };
    const int64_t unpadded = shared_bytes();
    run.tune.tile.min_searched_elements = 0;
    CHECK(shared_bytes() != unpadded);

    run.elementwise(Gradients{}, outputs, x.in(), 2.0F);
    check_equal(sum.doubles(), r.expected(values, sum_of));
    check_equal(argmax.doubles(), r.expected(values, [](const terms& all) { return extreme_at(all, 1); }));
    for (double& value : values) value *= 2;
    check_equal(x.doubles(), values);
  }
}

TEST_CASE("an fp8 cast with its amax takes one pass") {
  const layout place{300, 256};
  auto values = dice(1).whole_numbers(place.shape, -8, 8);
  values[54321] = -300;
  const array<bfloat16> x(place, converted<bfloat16>(values));
  const array<__nv_fp8_e4m3> q(place);
  const array<float> amax(scalar());
  const auto outputs = sw::outputs(q.view(), sw::reduced(sw::max, amax.view()));
  elementwise(CastWithAmax{}, outputs, x.in(), 2.0F);

  for (double& value : values) value = std::max(2 * value, -448.0);
  check_equal(q.doubles(), values);
  check_equal(amax.doubles(), {300});
  const auto plan = sw::elementwise(sw::explain, CastWithAmax{}, outputs, x.in(), 2.0F);
  REQUIRE(plan.launches.size() == 1);
  CHECK(plan.launches[0].pack == 16);
}

TEST_CASE("a reduced output alone, with a .then, and over no elements") {
  const array<float> x({2, 3}, {1, 2, 3, 4, 5, 6});
  const array<float> scale({3}, {1, 10, 100});
  const array<float> y(layout{3});
  const auto output = sw::reduced(sw::sum.then(Multiply{}, scale.in()), y.view());
  elementwise(Square{}, output, x.in());
  check_equal(y.doubles(), {17, 290, 4500});
  elementwise(Square{}, output, x.in().slice(0, 0, 0));
  check_equal(y.doubles(), {0, 0, 0});
}
