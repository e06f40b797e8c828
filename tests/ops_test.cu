// The ready functors against their definitions in double.
#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/adamw.cuh>
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/quantize.cuh>
#include <stridewise/ops/softmax.cuh>

#include "support/reduction.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

struct Activations {
  STRIDEWISE_FN float operator()(int64_t which, float x) const {
    const float all[] = {ops::relu{}(x),         ops::leaky_relu{0.2}(x), ops::sigmoid{}(x), ops::tanh{}(x),
                         ops::softplus{}(x),     ops::silu{}(x),          ops::gelu{}(x),    ops::gelu_tanh{}(x),
                         ops::swiglu{}(x, 3.0F), ops::geglu{}(x, 3.0F)};
    return all[which];
  }
};

/// Rows of an odd length, so that no pack may reach into the next.
struct matrix {
  static constexpr int64_t rows = 7;
  static constexpr int64_t columns = 769;
  dice roll{1};
  sw::dims shape{rows, columns};
  reduction by_row{shape, 1};
  array<__half> x{shape, converted<__half>(roll.normal(shape, 1, 3))};
  array<__half> weight{layout{columns}, converted<__half>(roll.normal({columns}))};
  std::vector<double> values = x.doubles();
  std::vector<double> weights = weight.doubles();
  array<__half> y{shape};

  /// `f(value, row, column)` at each position.
  template <class F>
  std::vector<double> each(const F& f) const {
    std::vector<double> results = values;
    for (int64_t i = 0; i < rows * columns; ++i) results[i] = f(values[i], i / columns, i % columns);
    return results;
  }

  template <class F>
  void check(const F& f) const {
    check_close(y.doubles(), each(f), 0x1p-11, 2e-6);
  }

  std::vector<double> root_mean_squares(double shift) const {
    const auto squares = each([&](double value, int64_t, int64_t) { return std::pow(value + shift, 2); });
    return by_row.expected(squares, [](const terms& row) { return std::sqrt(mean_of(row) + 1e-6); });
  }

  template <class Counts>
  void check_softmax(Counts counts) const {
    const auto masked =
        each([&](double value, int64_t row, int64_t column) { return counts(row, column) ? value : -infinity; });
    const auto logs = by_row.expected(masked, logsumexp_of);
    check([&](double value, int64_t row, int64_t column) {
      return counts(row, column) ? std::exp(value - logs[row]) : 0;
    });
  }
};

}  // namespace

TEST_CASE("activations") {
  const array<float> x(converted<float>({-100, -5, -0.3, 0, 0.7, 6, 100}));
  const array<float> y(layout{7, 10});
  elementwise(Activations{}, y.view(), sw::index(1), x.in().reshape({7, 1}));
  std::vector<double> expected;
  for (const double v : x.doubles()) {
    const double sigmoid = 1 / (1 + std::exp(-v));
    const double gelu = v * std::erfc(-v / std::sqrt(2)) / 2;
    const double gelu_tanh = v * (1 + std::tanh(std::sqrt(2 / std::acos(-1)) * (v + 0.044715 * v * v * v))) / 2;
    expected.insert(expected.end(), {std::max(v, 0.0), std::max(v, 0.2 * v), sigmoid, std::tanh(v),
                                     std::log1p(std::exp(v)), v * sigmoid, gelu, gelu_tanh, 3 * v * sigmoid, 3 * gelu});
  }
  check_close(y.doubles(), expected, 3e-6, 1e-30);
}

TEST_CASE_FIXTURE(matrix, "softmax and its kin") {
  rowwise(ops::log_softmax{}, sw::axes{-1}, y.view(), x.in());
  const auto logs = by_row.expected(values, logsumexp_of);
  check([&](double value, int64_t row, int64_t) { return value - logs[row]; });

  rowwise(ops::causal_softmax{500}, sw::axes{-1}, y.view(), x.in(), sw::index(-2), sw::index(-1));
  check_softmax([](int64_t row, int64_t column) { return column <= row + 500; });
  rowwise(ops::causal_softmax{INT64_MAX}, sw::axes{-1}, y.view(), x.in(), sw::index(-2), sw::index(-1));
  check_softmax([](int64_t, int64_t) { return true; });

  const auto counts = [](int64_t row, int64_t column) { return row != 2 && column % 3 != row; };
  const array<bool> mask(
      shape, converted<bool>(each([&](double, int64_t row, int64_t column) { return counts(row, column); })));
  rowwise(ops::masked_softmax{}, sw::axes{-1}, y.view(), x.in(), mask.in());
  check_softmax(counts);

  const array<float> low(std::vector<float>(4, -1e9));
  rowwise(ops::softmax{}, sw::axes{0}, low.view(), low.in());
  check_equal(low.doubles(), {0.25, 0.25, 0.25, 0.25});
}

TEST_CASE_FIXTURE(matrix, "RMS norm, with and without a residual") {
  rowwise(ops::rms_norm{}, sw::axes{-1}, y.view(), x.in(), weight.in());
  check([&, sizes = root_mean_squares(0)](double value, int64_t row, int64_t column) {
    return value / sizes[row] * weights[column];
  });

  const array<__half> residual(shape, converted<__half>(std::vector<double>(values.size(), 2)));
  rowwise(ops::add_rms_norm{}, sw::axes{-1}, sw::outputs(y.view(), residual.view()), x.in(), residual.in(),
          weight.in());
  check([&, sizes = root_mean_squares(2)](double value, int64_t row, int64_t column) {
    return (value + 2) / sizes[row] * weights[column];
  });
  check_close(residual.doubles(), each([](double value, int64_t, int64_t) { return value + 2; }), 0x1p-11);
}

TEST_CASE("layer norm, with a mean far above the spread") {
  std::vector<double> values(16);
  for (int i = 0; i < 16; ++i) values[i] = static_cast<float>(100 + 0.001 * i);
  const array<float> x(converted<float>(values));
  const array<float> mean(scalar());
  const array<float> rstd(scalar());
  rowwise(ops::layer_norm_with_stats{}, sw::axes{0},
          sw::outputs(x.view(), sw::per_row(mean.view()), sw::per_row(rstd.view())), x.in(), 2.0, 1.0);
  check_close({(x.doubles()[0] - 1) / 2}, {-1.34}, 0.004);
  check_close(mean.doubles(), {mean_of(values)}, 1e-7);
  check_close(rstd.doubles(), {1 / std::sqrt(variance_of(values) + 1e-5)}, 1e-6);
}

TEST_CASE_FIXTURE(matrix, "cross-entropy") {
  const std::vector<int64_t> labels{0, 768, -100, 5, 769, -1, 300};
  const array<int64_t> targets({rows, 1}, labels);
  const array<float> loss(layout{rows});
  rowwise(ops::cross_entropy{}, sw::axes{-1}, sw::per_row(loss.view()), x.in(), targets.in(), sw::index(-1));
  auto expected = by_row.expected(values, logsumexp_of);
  for (const int row : {0, 1, 3, 6}) expected[row] -= values[row * columns + labels[row]];
  expected[2] = 0;
  expected[4] = expected[5] = not_a_number;
  check_close(loss.doubles(), expected, 1e-6);

  const auto square = x.in().slice(1, 0, rows);  // along whose classes a target for each row would broadcast
  CHECK_REFUSED(rowwise(ops::cross_entropy{}, sw::axes{-1}, sw::per_row(loss.view()), square,
                        targets.in().reshape({rows}), sw::index(-1)),
                "input 1", "the same along a row");
}

TEST_CASE("fp8 quantisation by blocks of 32, and by rows") {
  const sw::dims shape{5, 96};
  std::vector<double> values = dice(1).normal(shape);
  std::fill_n(values.begin(), 32, 0);
  const array<bfloat16> x(shape, converted<bfloat16>(values));
  values = x.doubles();
  const auto quantize = [&](const auto&... arguments) {
    if (on_gpu) ops::quantize_fp8_blocks(nullptr, arguments...);
    else ops::quantize_fp8_blocks(sw::host, arguments...);
  };
  for (const int block : {32, 96}) {
    const array<__nv_fp8_e4m3> q(shape);
    const array<float> scales(layout{5, 96 / block});
    CHECK_REFUSED(quantize(q.view(), scales.view(), x.in(), 64), "96", "64");
    CHECK(ops::quantize_fp8_blocks(sw::explain, q.view(), scales.view(), x.in(), block).launches.size() == 1);
    quantize(q.view(), scales.view(), x.in(), block);
    const auto expected = reduction({480 / block, block}, 1).expected(values, [](const terms& part) {
      return std::max(max_of(part), -min_of(part)) / 448;
    });
    check_close(scales.doubles(), expected, 1e-7, 0x1p-126);
    std::vector<double> scaled = values;
    for (size_t i = 0; i < scaled.size(); ++i) scaled[i] = values[i] == 0 ? 0 : values[i] / expected[i / block];
    check_close(q.doubles(), scaled, 0x1p-4, 0x1p-10);
  }
}

TEST_CASE("a scale that its array can hold") {
  const array<float> x({1, 2}, {0x1p-17F, -0x1p-18F});
  const array<__nv_fp8_e4m3> q(x.shape());
  const array<__half> scale(layout{1, 1});
  if (on_gpu) ops::quantize_fp8_blocks(nullptr, q.view(), scale.view(), x.in(), 2);
  else ops::quantize_fp8_blocks(sw::host, q.view(), scale.view(), x.in(), 2);
  check_equal({q.doubles()[0] * scale.doubles()[0], q.doubles()[1] * scale.doubles()[0]}, x.doubles());
}

TEST_CASE("AdamW") {
  const ops::adamw_settings settings{0.1, 0.8, 0.95, 1e-3, 0.2};
  const array<float> parameter(scalar(), {1});
  const array<float> first(scalar(), {0});
  const array<float> second(scalar(), {0});
  double p = 1;
  double m = 0;
  double v = 0;
  for (int step = 1; step <= 3; ++step) {
    const double g = 2.5 - step;
    elementwise(ops::adamw<>(settings, step), sw::outputs(parameter.view(), first.view(), second.view()),
                parameter.in(), g, first.in(), second.in());
    m = 0.8 * m + 0.2 * g;
    v = 0.95 * v + 0.05 * g * g;
    p -= 0.1 * 0.2 * p + 0.1 * m / (1 - std::pow(0.8, step)) / (std::sqrt(v / (1 - std::pow(0.95, step))) + 1e-3);
  }
  check_close({parameter.doubles()[0], first.doubles()[0], second.doubles()[0]}, {p, m, v}, 1e-6);
  CHECK_REFUSED(ops::adamw<>(settings, 0), "from 1");
  CHECK_REFUSED(ops::adamw<>({1e-3, 1}, 1), "less than 1");
  CHECK_REFUSED(ops::adamw<>({-1e-3}, 1), "negative");
}

TEST_CASE("AdamW at the ends of the range") {
  const auto after = [](auto moment, std::initializer_list<float> gradients, const ops::adamw_settings& settings) {
    using Moment = decltype(moment);
    const array<Moment> parameter(scalar(), converted<Moment>({1}));
    const array<Moment> first(scalar(), converted<Moment>({0}));
    const array<Moment> second(scalar(), converted<Moment>({0}));
    int step = 0;
    for (const float gradient : gradients) {
      elementwise(ops::adamw<>(settings, ++step), sw::outputs(parameter.view(), first.view(), second.view()),
                  parameter.in(), gradient, first.in(), second.in());
    }
    return parameter.doubles();
  };
  // The first step is the rate, whatever the gradient's size. After it the second moment is infinite.
  check_close(after(__half{}, {1e4F, 1, 1}, {}), {0.99902}, 1e-5);
  check_close(after(__half{}, {1e7F, 1, 1}, {}), {0.99902}, 1e-5);
  check_close(after(__half{}, {1e-3F, 0}, {}), {0.99831}, 5e-4);  // its square is below the least half
  check_close(after(0.0F, {0}, {1e-3, 0.9, 0.999, 1e-50}), {1 - 1e-5}, 1e-7);
  check_close(after(0.0F, {3e38F, -3e38F}, {}), {(1 - 1e-5 - 1e-3) * (1 - 1e-5)}, 3e-7);
  check_close(after(0.0F, {1e-30F}, {0.5, 0.9, 0.999, 1e-30, 0}), {0.75}, 1e-6);
  check_close(after(0.0F, {1e30F, not_a_number}, {}), {not_a_number}, 0);
  // A call in double has its constants in double.
  check_close(after(0.0, {1}, {0.1, 0.9, 0.999, 0.3, 0.7}), {1 - 0.07 - 0.1 / 1.3}, 1e-15);
}
