// sw::pairs in every verb, where the pairs are aligned and where they are not.
#include <stridewise/gradients.cuh>

#include "support/reduction.cuh"

using namespace test;
using cuda::std::tuple;

namespace {

struct Turn {
  template <class T>
  STRIDEWISE_FN tuple<T, T> operator()(T even, T odd, T factor) const {
    return {odd * factor, even - odd};
  }
};

struct Cross {
  STRIDEWISE_FN float operator()(float even, float odd) const { return 3 * even - odd; }
};

/// The last two results are summed over the rows.
struct AboveTheLeast {
  static constexpr auto reducer = sw::pooled(sw::fuse(sw::min, sw::argmax));

  STRIDEWISE_FN auto operator()(float least, int64_t where, float even, float odd) const {
    return tuple{even - least, odd + least, where, even, 2 * odd};
  }
};

/// A shape of pairs, and the layouts of arrays of them. Half of those are dense and aligned.
struct pair_case {
  reduction r;
  sw::dims wide = r.shape;

  explicit pair_case(dice& roll) : r(roll, true) {
    if (wide.size() == 0) r = reduction(wide = {1}, 0);
    wide[wide.size() - 1] *= 2;
  }

  layout place(dice& roll) const { return roll.one_in(3) ? roll.place(wide) : layout(wide); }
};

}  // namespace

TEST_CASE("a map takes and gives pairs, in place, beside a plain input") {
  const auto kernels = for_seeds(120, [](dice& roll, runner& run) {
    const pair_case c(roll);
    const auto values = roll.whole_numbers(c.wide, -9, 9);
    const sw::dims narrow = roll.narrowed(c.r.shape);
    const auto factors = roll.whole_numbers(narrow, -9, 9);
    const array<bfloat16> x(c.place(roll), converted<bfloat16>(values));
    const array<float> factor(roll.place(narrow), converted<float>(factors));
    run.elementwise(Turn{}, sw::pairs(x.view()), sw::pairs(x.in()), factor.in());

    std::vector<double> expected;
    for (const int64_t at : sources_of(narrow, c.r.shape)) {
      const size_t i = expected.size();
      expected.insert(expected.end(), {values[i + 1] * factors[at], values[i] - values[i + 1]});
    }
    check_equal(x.doubles(), expected);
  });
  CHECK(kernels == map_kernels());
}

TEST_CASE("aligned pairs move 16 bytes at a time") {
  const array<bfloat16> x(layout{64, 128});
  const auto plan = sw::elementwise(sw::explain, Turn{}, sw::pairs(x.view()), sw::pairs(x.in()), 2.0F);
  CHECK(plan.launches[0].kernel == "packed");
  CHECK(plan.launches[0].pack * 2 * sizeof(bfloat16) == 16);
}

TEST_CASE("a reduction takes pairs, cast from integers") {
  for_seeds(100, [](dice& roll, runner& run) {
    const pair_case c(roll);
    const auto values = roll.whole_numbers(c.wide, -99, 99);
    const array<int8_t> x(c.place(roll), converted<int8_t>(values));
    const array<float> total(roll.place(c.r.out_shape));
    run.reduce(sw::sum.of(Cross{}), c.r.axes, total.view(), sw::cast<float>(sw::pairs(x.in())));
    std::vector<double> crosses;
    for (size_t i = 0; i < values.size(); i += 2) crosses.push_back(3 * values[i] - values[i + 1]);
    check_equal(total.doubles(), c.r.expected(crosses, sum_of));
  });
}

TEST_CASE("a row of pairs is pooled, and an output that is reduced takes pairs too") {
  const auto kernels = for_seeds(100, [](dice& roll, runner& run) {
    const sw::dims shape{1 + roll.below(20), 2 * (1 + roll.below(roll.pick({8, 300})))};
    const auto values = roll.whole_numbers(shape, -9, 9);
    const array<bfloat16> x(roll.one_in(3) ? roll.place(shape) : layout(shape), converted<bfloat16>(values));
    const array<int64_t> where(layout{shape[0]});
    const array<float> columns(roll.place({shape[1]}));
    run.rowwise(
        AboveTheLeast{}, sw::axes{1},
        sw::outputs(sw::pairs(x.view()), sw::per_row(where.view()), sw::reduced(sw::sum, sw::pairs(columns.view()))),
        sw::pairs(x.in()));

    const reduction r(shape, 1);
    const auto least = r.expected(values, min_of);
    auto sums = reduce_each(gather_terms(values, shape, {shape[1]}), sum_of);
    std::vector<double> expected = values;
    for (size_t i = 0; i < values.size(); ++i) expected[i] += (i % 2 == 0 ? -1 : 1) * least[i / shape[1]];
    for (size_t i = 1; i < sums.size(); i += 2) sums[i] *= 2;
    check_equal(x.doubles(), expected);
    check_equal(where.doubles(), r.expected(values, [](const terms& row) { return extreme_at(row, 1); }));
    check_equal(columns.doubles(), sums);
  });
  CHECK(kernels.count("rows and columns") == 1);
}

TEST_CASE("lists, derivatives and a reducer's results take pairs") {
  for (const int64_t shift : {0, 1}) {
    const array<double> first(strided({4}, {1}, shift), {1, 2, 3, 5});
    const array<double> second(layout{1, 2}, {7, 4});
    const sw::list both{first.view(), second.view()};
    elementwise(Turn{}, sw::pairs(both), sw::pairs(both), 0.1);
    check_equal(first.doubles(), {0.2, -1, 0.5, -2});
    check_equal(second.doubles(), {0.4, 3});

    const array<double> dx(layout{4});
    elementwise(sw::backward<0, 1>(Turn{}), sw::pairs(dx.view()), sw::pairs(first.in()), 10.0, sw::pairs(first.in()));
    check_equal(dx.doubles(), {-1, 3, -2, 7});
  }
  const array<float> x(layout{2, 2}, {1, 3, 10, 20});
  const array<float> statistics(layout{4});
  reduce(sw::moments, sw::axes{1}, sw::pairs(statistics.view()), x.in());
  check_equal(statistics.doubles(), {2, 1, 15, 25});
}

TEST_CASE("an odd extent is refused, and an empty array is not") {
  const array<bfloat16> x(layout{3, 5});
  const auto turn = [](const sw::view<bfloat16>& some) {
    elementwise(Turn{}, sw::pairs(some), sw::pairs(sw::view<const bfloat16>(some)), 2.0F);
  };
  CHECK_REFUSED(turn(x.view()), "sw::pairs needs an even extent", "[3, 5]");
  CHECK_REFUSED(turn(x.view().slice(0, 0, 1).slice(1, 0, 1).reshape({})), "sw::pairs needs an even extent");
  turn(x.view().slice(1, 0, 0));
  CHECK(x.is_untouched());
}
