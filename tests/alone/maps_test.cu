// Each ready elementwise functor alone, as a user calls it.
#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/adamw.cuh>
#include <stridewise/ops/dropout.cuh>
#include <stridewise/ops/rotary.cuh>
#include <stridewise/ops/rounding.cuh>

#include "../support/random.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

const sw::dims shape{7, 40};  // NOLINT(bugprone-throwing-static-initialization): it is within the limits

struct input {
  std::vector<double> values;
  array<float> stored;

  explicit input(int seed) : stored(shape, converted<float>(dice(seed).normal(shape))) { values = stored.doubles(); }
};

template <class Reference, class... Inputs>
void check(const array<float>& y, const Reference& reference, const Inputs&... inputs) {
  std::vector<double> expected(size_of(shape));
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = reference(inputs.values[i]...);
  check_close(y.doubles(), expected, 1e-5, 1e-6);
}

template <class F, class Reference, class... Inputs>
void check_alone(const F& f, const Reference& reference, const Inputs&... inputs) {
  const array<float> y(shape);
  elementwise(f, y.view(), inputs.stored.in()...);
  check(y, reference, inputs...);
}

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

double gelu(double x) {
  return x * std::erfc(-x / std::sqrt(2)) / 2;
}

}  // namespace

TEST_CASE("the activations") {
  const input x(1);
  const input up(2);
  check_alone(ops::relu{}, [](double a) { return std::max(a, 0.0); }, x);
  check_alone(ops::leaky_relu{0.25}, [](double a) { return std::max(a, a / 4); }, x);
  check_alone(ops::sigmoid{}, logistic, x);
  check_alone(ops::tanh{}, [](double a) { return std::tanh(a); }, x);
  check_alone(ops::softplus{}, [](double a) { return std::log(1 + std::exp(a)); }, x);
  check_alone(ops::silu{}, [](double a) { return a * logistic(a); }, x);
  check_alone(ops::gelu{}, gelu, x);
  check_alone(
      ops::gelu_tanh{},
      [](double a) { return a * (1 + std::tanh(std::sqrt(2 / M_PI) * (a + 0.044715 * a * a * a))) / 2; }, x);
  check_alone(ops::swiglu{}, [](double a, double b) { return a * logistic(a) * b; }, x, up);
  check_alone(ops::geglu{}, [](double a, double b) { return gelu(a) * b; }, x, up);
}

TEST_CASE("dropout") {
  const input x(1);
  const array<float> y(shape);
  elementwise(ops::dropout{0.75}, y.view(), x.stored.in(), sw::random_bits(1, 0));
  const auto results = y.doubles();
  std::vector<double> expected(results.size());
  for (size_t i = 0; i < results.size(); ++i) expected[i] = results[i] == 0 ? 0 : 4 * x.values[i];
  check_equal(results, expected);
  CHECK(std::abs(std::count(results.begin(), results.end(), 0.0) - 210) < 30);
}

TEST_CASE("stochastic_round_bf16") {
  const array<bfloat16> y(layout{40000});
  elementwise(ops::stochastic_round_bf16{}, y.view(), 1 + 0x1p-9F, sw::random_bits(1, 0));
  const auto results = y.doubles();
  const auto above = std::count(results.begin(), results.end(), 1 + 0x1p-7);
  CHECK(std::count(results.begin(), results.end(), 1.0) + above == 40000);
  CHECK(std::abs(above - 10000) < 400);
}

TEST_CASE("rotary") {
  const input a(1);
  const input b(2);
  const input c(3);
  const input s(4);
  const array<float> first(shape);
  const array<float> second(shape);
  elementwise(ops::rotary{}, sw::outputs(first.view(), second.view()), a.stored.in(), b.stored.in(), c.stored.in(),
              c.stored.in(), s.stored.in(), s.stored.in());
  check(first, [](double x1, double x2, double cos, double sin) { return x1 * cos - x2 * sin; }, a, b, c, s);
  check(second, [](double x1, double x2, double cos, double sin) { return x2 * cos + x1 * sin; }, a, b, c, s);
}

TEST_CASE("AdamW's first steps") {
  const input weight(1);
  const input gradient(2);
  const array<float> next(shape);
  const array<float> first(shape);
  const array<float> second(shape);
  elementwise(ops::adamw({}, 1), sw::outputs(next.view(), first.view(), second.view()), weight.stored.in(),
              gradient.stored.in(), 0.0F, 0.0F);
  check(next, [](double w, double g) { return w * (1 - 1e-5) - 1e-3 * g / (std::abs(g) + 1e-8); }, weight, gradient);
  check(first, [](double g) { return 0.1 * g; }, gradient);
  check(second, [](double g) { return 1e-3 * g * g; }, gradient);

  // With the same gradient, the second step is as long.
  elementwise(ops::adamw_step{}, sw::outputs(next.view(), first.view(), second.view()), weight.stored.in(),
              gradient.stored.in(), first.in(), second.in(), 0.5, 2);
  check(next, [](double w, double g) { return w * (1 - 5e-3) - 0.5 * g / (std::abs(g) + 1e-8); }, weight, gradient);
}
