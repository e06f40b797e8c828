// The derivatives of reducers with several inputs, with positions, and with inputs to `.then`.
#include <stridewise/gradients.cuh>

#include "support/compact_runner.cuh"
#include "support/reduction.cuh"

using namespace test;
using cuda::std::tuple;

namespace {

/// The mean of x weighted by w, and the sum of the weights.
struct WeightedMean : sw::reducer<WeightedMean> {
  struct sums {
    double of_products;
    double of_weights;
  };

  STRIDEWISE_FN sums identity() const { return {}; }
  STRIDEWISE_FN sums merge(sums a, sums b) const {
    return {a.of_products + b.of_products, a.of_weights + b.of_weights};
  }
  STRIDEWISE_FN sums add(sums all, tuple<double, double> term) const {
    const auto [x, w] = term;
    return merge(all, {x * w, w});
  }
  STRIDEWISE_FN tuple<double, double> finish(sums all) const {
    return {all.of_products / all.of_weights, all.of_weights};
  }

  STRIDEWISE_FN auto derivative(sums all, tuple<double, double> term) const {
    const auto [x, w] = term;
    return tuple{tuple{w / all.of_weights, (x - all.of_products / all.of_weights) / all.of_weights}, tuple{0, 1}};
  }
};

/// The greatest term over the count. Of several, the first takes the whole gradient.
struct FirstMax : sw::reducer<FirstMax> {
  struct best {
    double value;
    int64_t position;
  };

  STRIDEWISE_FN best identity() const { return {-1e300, 0}; }
  STRIDEWISE_FN best merge(best a, best b) const {
    return b.value > a.value || (b.value == a.value && b.position < a.position) ? b : a;
  }
  STRIDEWISE_FN best add(best all, double term, int64_t position) const { return merge(all, {term, position}); }
  STRIDEWISE_FN double finish(best all, int64_t count) const { return all.value / static_cast<double>(count); }

  STRIDEWISE_FN double derivative(best all, double /*term*/, int64_t count, sw::term_position position) const {
    return position.value == all.position ? 1 / static_cast<double>(count) : 0;
  }
};

struct LessFirstMax {
  static constexpr FirstMax reducer{};
  template <class T>
  STRIDEWISE_FN T operator()(T top, T x) const {
    return x - top;
  }
};

struct Affine {
  template <class T>
  STRIDEWISE_FN T operator()(T total, T weight, T shift) const {
    return total * weight * weight + shift;
  }
};

/// x times the sum of the squares of its reducer's results.
template <class Reducer>
struct TimesResults {
  Reducer reducer;

  template <class... Ts>
  STRIDEWISE_FN auto operator()(Ts... values) const {
    return ((values * values) + ...) * cuda::std::get<sizeof...(Ts) - 1>(tuple{values...});
  }
};

/// The second derivative along v, against a difference of the first.
template <class Reducer>
void check_second_derivative(const Reducer& reducer) {
  const TimesResults<Reducer> f{reducer};
  const sw::dims shape{3, 9};
  dice roll(2);
  const auto values = roll.normal(shape);
  const array<double> v(shape, roll.normal(shape));
  const array<double> g(shape, roll.normal(shape));
  const array<double> out(shape);
  const array<sw::state_of<decltype(f), double>> state(layout{3});
  const auto at = [&](double step, const auto& derivative, const auto&... rates) {
    std::vector<double> moved = v.values();
    for (size_t i = 0; i < moved.size(); ++i) moved[i] = values[i] + step * moved[i];
    const array<double> x(shape, moved);
    compact_runner::rowwise(sw::saving(f), sw::axes{1}, sw::outputs(out.view(), sw::per_row(state.view())), x.in());
    compact_runner::rowwise(derivative, sw::axes{1}, out.view(), x.in(), state.in(), rates...);
    return out.values();
  };
  auto expected = at(1e-6, sw::backward(f), g.in());
  const auto before = at(-1e-6, sw::backward(f), g.in());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = (expected[i] - before[i]) / 2e-6;
  check_close(at(0, sw::backward(sw::tangent(f)), v.in(), g.in()), expected, 1e-6, 1e-7);
}

}  // namespace

TEST_CASE("a reducer of two inputs has a gradient for each") {
  const array<double> x(layout{2, 3}, {1, 2, 6, 0, 4, 8});
  const array<double> w(std::vector<double>{1, 1, 2});
  const array<double> mean(layout{2}), total(layout{2}), dx(layout{2, 3}), dw(layout{3});
  const array<sw::state_of<WeightedMean, double, double>> state(layout{2});
  const array<double> g(std::vector<double>{4, 8});
  compact_runner::reduce(sw::saving(WeightedMean{}), sw::axes{1}, sw::outputs(mean.view(), total.view(), state.view()),
                         x.in(), w.in());
  check_equal(mean.doubles(), {3.75, 5});
  compact_runner::reduce(sw::backward(WeightedMean{}), sw::axes{1},
                         sw::outputs(dx.view(), sw::reduced(sw::sum, dw.view())), x.in(), w.in(), state.in(), g.in(),
                         0.5);
  check_equal(dx.doubles(), {1, 1, 2, 2, 2, 4});
  check_equal(dw.doubles(), {-2.75 - 10 + 1, -1.75 - 2 + 1, 2.25 + 6 + 1});
  compact_runner::reduce(sw::tangent<1>(WeightedMean{}), sw::axes{1}, sw::outputs(mean.view(), total.view()), x.in(),
                         w.in(), state.in(), x.in());
  check_equal(mean.doubles(), {(-2.75 - 3.5 + 13.5) / 4, 5});
  check_equal(total.doubles(), {9, 12});
}

TEST_CASE("a derivative that takes the position tells ties apart, on any axes and layout") {
  for_seeds(40, [](dice& roll, runner&) {
    const reduction r(roll);
    const auto values = roll.whole_numbers(r.shape, 0, 2);
    const array<double> x(roll.place(r.shape), values);
    const array<double> top(r.out_shape), dx(roll.place(r.shape)), y(r.shape);
    const array<sw::state_of<FirstMax, double>> state(r.out_shape);
    const auto firsts = r.expected(values, [](const terms& row) { return extreme_at(row, 1); });
    const auto count = static_cast<double>(values.size()) / static_cast<double>(firsts.size());
    std::vector<double> expected;
    std::vector<double> seen(firsts.size());
    for (const int64_t row : sources_of(r.kept, r.shape)) expected.push_back(seen[row]++ == firsts[row] ? 1 : 0);

    compact_runner::reduce(sw::saving(FirstMax{}), r.axes, sw::outputs(top.view(), state.view()), x.in());
    compact_runner::reduce(sw::backward(FirstMax{}), r.axes, dx.view(), x.in(), state.in(), count);
    check_close(dx.doubles(), expected, 1e-14);
    compact_runner::rowwise(sw::backward(LessFirstMax{}), r.axes, dx.view(), x.in(), state.in(), 1.0);
    for (double& each : expected) each = 1 - each;
    check_close(dx.doubles(), expected, 0, 1e-14);
  });
}

TEST_CASE("the inputs of a .then are constants, or have gradients where they are named") {
  const array<double> x(layout{2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const array<double> weights(std::vector<double>{2, 3});
  const array<double> dx(x.shape());
  for (const bool keeps : {false, true}) {
    // Either way a weight goes with the middle axis.
    const sw::dims shape = keeps ? sw::dims{2, 2, 1} : sw::dims{2, 2};
    const auto w = keeps ? weights.in().reshape({2, 1}) : weights.in();
    const array<double> dw(w.shape());
    const auto r = sw::sum.then(Affine{}, w, 0.5);
    const array<double> y(shape), g(shape, {1, 10, 100, 1000});
    const array<sw::state_of<decltype(r), double>> state(shape);
    compact_runner::reduce(sw::saving(r), sw::axes{2}, sw::outputs(y.view(), state.view()), x.in());
    check_equal(y.doubles(), {12.5, 63.5, 44.5, 135.5});
    const std::vector<double> of_x{4, 4, 90, 90, 400, 400, 9000, 9000};
    compact_runner::reduce(sw::backward(r), sw::axes{2}, dx.view(), x.in(), state.in(), g.in());
    check_equal(dx.doubles(), of_x);
    compact_runner::reduce(sw::backward<0, 1>(r), sw::axes{2}, sw::outputs(dx.view(), sw::reduced(sw::sum, dw.view())),
                           x.in(), state.in(), g.in());
    check_equal(dx.doubles(), of_x);
    check_equal(dw.doubles(), {4 * (3 + 1100), 6 * (70 + 15000)});
    compact_runner::reduce(sw::tangent<0, 1, 2>(r), sw::axes{2}, y.view(), x.in(), state.in(), 1.0, w, 0.25);
    check_equal(y.doubles(), {8 + 24.25, 18 + 126.25, 8 + 88.25, 18 + 270.25});
    CHECK_REFUSED(compact_runner::reduce(sw::backward<0, 1>(r), sw::axes{2},
                                         sw::outputs(dx.view().slice(2, 0, 0), sw::reduced(sw::sum, dw.view())),
                                         x.in().slice(2, 0, 0), state.in(), g.in()),
                  "needs a term for each result");
  }
}

TEST_CASE("each built-in reducer has second derivatives in a row functor") {
  check_second_derivative(sw::fuse(sw::sum, sw::mean, sw::min, sw::max));
  check_second_derivative(sw::fuse(sw::logsumexp, sw::max_and_sum_exp));
  check_second_derivative(sw::fuse(sw::moments.with_correction(1), sw::moments.with_deviation(0.5), sw::norm,
                                   sw::root_mean_square.with_eps(2)));
}
