// Derived gradients and tangents, against differences of float64 formulas that are written apart from the functors.
#include <functional>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>

#include "../examples/functors.cuh"
#include "support/compact_runner.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

using values = std::vector<double>;
using formula = std::function<values(const std::vector<values>& inputs)>;

/// The tangent of a formula's results.
values difference(const formula& f, const std::vector<values>& at, const std::vector<values>& direction) {
  constexpr double step = 1e-6;
  const auto moved = [&](double by) {
    std::vector<values> inputs = at;
    for (size_t k = 0; k < at.size(); ++k) {
      for (size_t i = 0; i < at[k].size(); ++i) inputs[k][i] += by * direction[k][i];
    }
    return f(inputs);
  };
  values slopes = moved(step);
  const values below = moved(-step);
  for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - below[i]) / (2 * step);
  return slopes;
}

double dot(const values& a, const values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

values joined(values a, const values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Each input's gradient must give the weighted results' slope in a random direction.
void check_gradients(dice& roll, const formula& f, const std::vector<values>& at, const values& weights,
                     const std::vector<values>& gradients) {
  for (size_t k = 0; k < gradients.size(); ++k) {
    CAPTURE(k);
    std::vector<values> direction;
    direction.reserve(at.size());
    for (size_t i = 0; i < at.size(); ++i)
      direction.push_back(i == k ? roll.normal({at[i].size()}) : values(at[i].size()));
    const double scale = std::sqrt(dot(gradients[k], gradients[k]) + dot(weights, weights));
    check_close({dot(gradients[k], direction[k])}, {dot(difference(f, at, direction), weights)}, 0, 2e-5 * scale);
  }
}

/// Normal values that a float holds exactly.
struct random_array : array<float> {
  random_array(dice& roll, const layout& place) : array(place, converted<float>(roll.normal(place.shape))) {}
};

struct Snake {
  template <class T>
  STRIDEWISE_FN auto operator()(T x, T alpha) const {
    const T wave = sw::sin(alpha * x);
    return cuda::std::tuple{x + wave * wave / (2 + alpha * alpha), x > 0, x * 3};
  }
};

struct RootSum {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b) const {
    return a + sw::sqrt(b);
  }
};

/// No template, and a derivative that rounding does not have.
struct RoundThrough {
  STRIDEWISE_FN float operator()(float x, float step) const { return sw::rint(x / step) * step; }
  STRIDEWISE_FN auto derivative(float /*x*/, float step) const { return cuda::std::tuple{1, step}; }
};

struct Product {
  template <class T>
  STRIDEWISE_FN T operator()(T a, T b, T c, T d) const {
    return a * b * c * d;
  }
};

struct PeakProbability {
  template <class T>
  STRIDEWISE_FN T operator()(T greatest, T total) const {
    return 1 / total + greatest;
  }
};

/// One reducer holds every built-in one that has a derivative. The gradient of one result at a time is taken.
constexpr auto every_reducer =
    sw::fuse(sw::sum, sw::mean, sw::prod, sw::norm, sw::min, sw::max, sw::argmax, sw::moments.with_correction(1),
             sw::logsumexp, sw::max_and_sum_exp.then(PeakProbability{}));
constexpr int smooth_results = 10;

values every_result(const values& x) {
  const auto n = static_cast<double>(x.size());
  return {sum_of(x),
          mean_of(x),
          std::accumulate(x.begin(), x.end(), 1.0, std::multiplies<>()),
          std::sqrt(dot(x, x)),
          min_of(x),
          max_of(x),
          mean_of(x),
          variance_of(x) * n / (n - 1),
          logsumexp_of(x),
          std::exp(max_of(x) - logsumexp_of(x)) + max_of(x)};
}

template <int... R>
values gradient_of_result(int result, const values& at, sw::detail::indices<R...>) {
  const array<float> x(converted<float>(at));
  const array<float> y(layout{smooth_results + 1});
  const array<sw::state_of<decltype(every_reducer), float>> state(scalar());
  const auto nth = [&](int i) { return y.view().slice(0, i, i + 1); };
  compact_runner::reduce(sw::saving(every_reducer), sw::all_axes, sw::outputs(nth(R)..., nth(10), state.view()),
                         x.in());
  values results = y.doubles();
  results.erase(results.begin() + 6);
  check_close(results, every_result(x.doubles()), 1e-5, 1e-6);

  const array<float> dx(x.shape());
  compact_runner::reduce(sw::backward(every_reducer), sw::all_axes, dx.view(), x.in(), state.in(),
                         (R == result ? 1.0F : 0.0F)...);
  const array<float> ones(converted<float>(values(at.size(), 1)));
  compact_runner::reduce(sw::tangent(every_reducer), sw::all_axes, sw::outputs(nth(R)...), x.in(), state.in(),
                         ones.in());
  check_close({y.doubles()[result]}, {sum_of(dx.doubles())}, 1e-5, 1e-5);
  return dx.doubles();
}

values gradient_of_result(int result, const values& at) {
  return gradient_of_result(result, at, sw::detail::make_indices<smooth_results>{});
}

struct UnsavedSum : sw::reducer<UnsavedSum> {
  static constexpr bool is_saved = false;
  STRIDEWISE_FN float identity() const { return 0; }
  STRIDEWISE_FN float add(float total, float term) const { return total + term; }
  STRIDEWISE_FN float merge(float a, float b) const { return a + b; }
  STRIDEWISE_FN float finish(float total) const { return total; }
  STRIDEWISE_FN float derivative(float /*total*/, float /*term*/) const { return 1; }
};

struct Weighed {
  template <class T>
  STRIDEWISE_FN T operator()(T total, T length, T total_again, T log_sum) const {
    return total + length + 2 * total_again + log_sum;
  }
};

}  // namespace

TEST_CASE("a broadcast input's gradient comes from the pass that writes the other's") {
  for_seeds(40, [](dice& roll, runner& run) {
    const sw::dims shape = roll.shape();
    const random_array x(roll, roll.place(shape));
    const random_array alpha(roll, roll.place(roll.narrowed(shape)));
    const random_array dy(roll, roll.place(shape));
    const random_array dz(roll, roll.place(shape));
    const formula snake = [&, alpha_at = sources_of(alpha.shape(), shape)](const std::vector<values>& in) {
      values y = joined(in[0], in[0]);
      for (size_t i = 0; i < alpha_at.size(); ++i) {
        const double a = in[1][alpha_at[i]];
        y[i] += std::pow(std::sin(a * y[i]), 2) / (2 + a * a);
        y[alpha_at.size() + i] *= 3;
      }
      return y;
    };
    const array<float> dx(roll.place(shape));
    const array<float> dalpha(roll.place(alpha.shape()));
    const auto gradients = sw::outputs(dx.view(), sw::reduced(sw::sum, dalpha.view()));
    run.elementwise(sw::backward(Snake{}), gradients, x.in(), alpha.in(), dy.in(), dz.in());
    const std::vector at{x.doubles(), alpha.doubles()};
    check_gradients(roll, snake, at, joined(dy.doubles(), dz.doubles()), {dx.doubles(), dalpha.doubles()});

    const array<float> second(shape);
    compact_runner::elementwise(sw::tangent<1>(Snake{}), sw::outputs(dx.view(), second.view()), x.in(), alpha.in(), 1);
    check_close(joined(dx.doubles(), second.doubles()),
                difference(snake, at, {values(at[0].size()), values(at[1].size(), 1)}), 1e-5, 1e-5);
  });
}

TEST_CASE("an infinite slope stays with its own input, and a functor's own derivative is used") {
  const array<float> a(std::vector<float>{5.3F});
  const array<float> first(a.shape());
  const array<float> second(a.shape());
  const auto both = sw::outputs(first.view(), second.view());
  compact_runner::elementwise(sw::backward(RootSum{}), both, a.in(), 0.0, 1.0);
  check_equal(joined(first.doubles(), second.doubles()), {1, infinity});
  compact_runner::elementwise(sw::tangent(RootSum{}), first.view(), a.in(), 0.0, 3.0, 0.0);
  check_equal(first.doubles(), {3});
  compact_runner::elementwise(sw::backward(RoundThrough{}), both, a.in(), 0.5, 3.0);
  check_equal(joined(first.doubles(), second.doubles()), {3, 1.5});

  // The second derivative of a b c d by c and d, at (2, 3, 0, 0).
  compact_runner::elementwise(sw::backward<3>(sw::backward<2>(Product{})), first.view(), 2.0, 3.0, 0.0, 0.0, 1.0, 1.0);
  check_equal(first.doubles(), {6});
}

TEST_CASE("each reducer's derivative") {
  dice roll(1);
  for (int result = 0; result < smooth_results; ++result) {
    CAPTURE(result);
    const values x = random_array(roll, layout{13}).doubles();
    const formula one = [result](const std::vector<values>& in) { return values{every_result(in[0])[result]}; };
    check_gradients(roll, one, {x}, {1}, {gradient_of_result(result, x)});
  }
  check_equal(gradient_of_result(2, {2, 0, 3}), {0, 6, 0});
  check_equal(gradient_of_result(2, {2, 0, 3, 0}), {0, 0, 0, 0});
  check_equal(gradient_of_result(3, {0, 0}), {0, 0});
  check_equal(gradient_of_result(4, {1, 7, 1, 7, 7, 7, 2, 2, 2, 2}), {0.5, 0, 0.5, 0, 0, 0, 0, 0, 0, 0});
  check_equal(gradient_of_result(5, {1, 7, 1, 7, 7, 2, 2, 2, 2, 7}), {0, 0.25, 0, 0.25, 0.25, 0, 0, 0, 0, 0.25});
  check_close(gradient_of_result(9, {3, 3}), {0.5, 0.5}, 1e-6);
}

TEST_CASE("the greatest term gets the gradient, though the backward pass rounds it differently") {
  const array<float> x(std::vector<float>{1, 3, 2.5F, 3});
  const array<float> y(scalar());
  const array<sw::state_of<decltype(sw::max), float>> state(scalar());
  compact_runner::reduce(sw::saving(sw::max), sw::all_axes, sw::outputs(y.view(), state.view()), x.in());
  const array<float> nudged(std::vector<float>{1, std::nextafter(3.0F, 0.0F), 2.5F, std::nextafter(3.0F, 4.0F)});
  const array<float> dx(x.shape());
  compact_runner::reduce(sw::backward(sw::max), sw::all_axes, dx.view(), nudged.in(), state.in(), 1.0F);
  check_equal(dx.doubles(), {0, 0.5, 0, 0.5});
}

TEST_CASE("layer norm, with gradients through its per-row outputs too") {
  constexpr sw::ops::layer_norm_with_stats norm{{0.5F}};
  const auto kernels = for_seeds(60, [&](dice& roll, runner& run) {
    const reduction r(roll, true);
    sw::dims columns = r.shape;
    for (int axis = 0; axis < columns.size(); ++axis) columns[axis] = r.kept[axis] == 1 ? r.shape[axis] : 1;
    const layout place = roll.one_in(3) ? roll.place(r.shape) : r.shape;
    const random_array x(roll, place);
    const random_array weight(roll, roll.one_in(4) ? roll.narrowed(r.shape) : columns);
    const random_array bias(roll, columns);
    const formula layer_norm = [&](const std::vector<values>& in) {
      const values means = r.expected(in[0], mean_of);
      const values rstds = r.expected(in[0], [](const terms& row) { return 1 / std::sqrt(variance_of(row) + 0.5); });
      const auto row_at = sources_of(r.kept, r.shape);
      const auto weight_at = sources_of(weight.shape(), r.shape);
      const auto bias_at = sources_of(columns, r.shape);
      values y = in[0];
      for (size_t i = 0; i < y.size(); ++i)
        y[i] = (y[i] - means[row_at[i]]) * rstds[row_at[i]] * in[1][weight_at[i]] + in[2][bias_at[i]];
      return joined(joined(y, means), rstds);
    };
    const std::vector at{x.doubles(), weight.doubles(), bias.doubles()};

    const array<float> y(place);
    const array<float> mean(r.out_shape);
    const array<float> rstd(r.out_shape);
    const array<sw::state_of<decltype(norm), float, float, float>> state(roll.place(r.out_shape));
    const auto results = [&] { return joined(joined(y.doubles(), mean.doubles()), rstd.doubles()); };
    compact_runner::rowwise(
        sw::saving(norm), r.axes,
        sw::outputs(y.view(), sw::per_row(mean.view()), sw::per_row(rstd.view()), sw::per_row(state.view())), x.in(),
        weight.in(), bias.in());
    check_close(results(), layer_norm(at), 1e-5, 1e-5);

    const random_array dy(roll, roll.place(r.shape));
    const random_array dmean(roll, roll.place(r.out_shape));
    const random_array drstd(roll, roll.place(r.out_shape));
    const array<float> dx(place);
    const array<float> dweight(weight.shape());
    const array<float> dbias(roll.place(columns));
    run.rowwise(sw::backward(norm), r.axes,
                sw::outputs(dx.view(), sw::reduced(sw::sum, dweight.view()), sw::reduced(sw::sum, dbias.view())),
                x.in(), weight.in(), bias.in(), state.in(), dy.in(), sw::per_row(dmean.in()), sw::per_row(drstd.in()));
    check_gradients(roll, layer_norm, at, joined(joined(dy.doubles(), dmean.doubles()), drstd.doubles()),
                    {dx.doubles(), dweight.doubles(), dbias.doubles()});

    compact_runner::rowwise(sw::tangent<0, 1>(norm), r.axes,
                            sw::outputs(y.view(), sw::per_row(mean.view()), sw::per_row(rstd.view())), x.in(),
                            weight.in(), bias.in(), state.in(), dy.in(), -2.0);
    check_close(results(), difference(layer_norm, at, {dy.doubles(), values(at[1].size(), -2), values(at[2].size())}),
                1e-4, 1e-4);
  });
  for (const char* const kernel : {"rows and columns", "packed columns", "tiled", "general"})
    CHECK(kernels.count(kernel) == 1);
}

TEST_CASE("cross-entropy's gradient is softmax less the target, and 0 in an ignored row") {
  constexpr sw::ops::cross_entropy loss_of{};
  dice roll(3);
  static_assert(sizeof(sw::state_of<decltype(loss_of), bfloat16, int64_t, int64_t>) == 2 * sizeof(float));
  runner run;
  run.tune.tile.min_work = run.tune.tiled_rows.min_run_bytes = run.tune.tile.min_run_bytes = 1;
  for (const int64_t classes : {3, 64, 1001}) {
    const sw::dims shape{3, classes};
    const array<bfloat16> logits(shape, converted<bfloat16>(roll.normal(shape, 0, 3)));
    const std::vector<int64_t> labels{2, -100, 0};
    const values weights{0.5, 7, -2};
    const array<int64_t> targets(labels);
    const array<float> dloss(converted<float>(weights));
    const array<float> loss(layout{3});
    const array<sw::state_of<decltype(loss_of), bfloat16, int64_t, int64_t>> state(layout{3});
    const array<bfloat16> dlogits(shape);
    compact_runner::rowwise(sw::saving(loss_of), sw::axes{1},
                            sw::outputs(sw::per_row(loss.view()), sw::per_row(state.view())), logits.in(),
                            sw::per_row(targets.in()), sw::index(1));
    run.rowwise(sw::backward(loss_of), sw::axes{1}, dlogits.view(), logits.in(), sw::per_row(targets.in()),
                sw::index(1), state.in(), sw::per_row(dloss.in()));

    values expected = logits.doubles();
    const values logs = reduction(shape, 1).expected(expected, logsumexp_of);
    for (int64_t i = 0; i < size_of(shape); ++i) {
      const int64_t row = i / classes;
      const double probability = std::exp(expected[i] - logs[row]);
      expected[i] = labels[row] < 0 ? 0 : weights[row] * (probability - (i % classes == labels[row] ? 1 : 0));
    }
    check_close(dlogits.doubles(), expected, 0x1p-8, 1e-6);
  }
  CHECK(run.kernels == std::set<std::string>{"rows", "tiled rows"});
}

TEST_CASE("a reducer that is not saved takes no room in the state, wherever it stands") {
  constexpr auto fused = sw::fuse(UnsavedSum{}, sw::norm, UnsavedSum{}, sw::logsumexp).then(Weighed{});
  using state_type = sw::state_of<decltype(fused), float>;
  static_assert(sizeof(state_type) == sizeof(sw::state_of<decltype(sw::fuse(sw::norm, sw::logsumexp)), float>));
  const array<float> x(std::vector<float>{3, 4});
  const array<float> y(scalar());
  const array<state_type> state(scalar());
  const array<float> dx(x.shape());
  compact_runner::reduce(sw::saving(fused), sw::all_axes, sw::outputs(y.view(), state.view()), x.in());
  compact_runner::reduce(sw::backward(fused), sw::all_axes, dx.view(), x.in(), state.in(), 1.0F);
  const double e = std::exp(1.0);
  check_close(y.doubles(), {3 * 7 + 5 + 3 + std::log(1 + e)}, 1e-6);
  check_close(dx.doubles(), {3 + 0.6 + 1 / (1 + e), 3 + 0.8 + e / (1 + e)}, 1e-6);
}

TEST_CASE("a gradient that needs a state that was not saved is NaN") {
  constexpr auto squared = sw::sum.unsaved().then(Square{});
  const array<float> x(std::vector<float>{3, 4});
  const array<sw::state_of<decltype(squared), float>> state(scalar());
  const array<float> dx(x.shape(), std::vector<float>{1, 1});
  compact_runner::reduce(sw::backward(squared), sw::all_axes, dx.view(), x.in(), state.in(), 1.0F);
  check_equal(dx.doubles(), {NAN, NAN});
}
