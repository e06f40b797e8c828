// Each math function's first and second derivative, against differences of the standard library's in long double.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/activations.cuh>

namespace sw = stridewise;

namespace {

using dual = sw::dual<double>;

dual variable(double at) {
  return {at, {1, true}};
}

template <class F, class Reference>
void check_rule(const F& f, const Reference& reference, std::initializer_list<double> points) {
  for (const double at : points) {
    CAPTURE(at);
    constexpr long double step = 1e-5L;
    const long double above = reference(at + step);
    const long double middle = reference(static_cast<long double>(at));
    const long double below = reference(at - step);
    const sw::dual<dual> y = f(sw::dual<dual>(variable(at), {1, true}));
    CHECK(y.value.value == doctest::Approx(static_cast<double>(middle)).epsilon(1e-14));
    CHECK(y.value.slope.amount == doctest::Approx(static_cast<double>((above - below) / (2 * step))).epsilon(1e-8));
    CHECK(y.slope.amount.value == y.value.slope.amount);
    CHECK(y.slope.amount.slope.amount ==
          doctest::Approx(static_cast<double>((above - 2 * middle + below) / (step * step))).epsilon(1e-6));
  }
}

long double logistic(long double x) {
  return 1 / (1 + std::exp(-x));
}

long double normal_cdf(long double x) {
  return std::erfc(-x / std::sqrt(2.0L)) / 2;
}

/// The slope of a function of one float.
template <class F>
float slope_at(float x, const F& f) {
  return cuda::std::get<0>(sw::backward(f)(x, 1.0F));
}

/// Its derivative is not that of its value.
struct Step {
  float operator()(float x) const { return sw::rint(x); }
  float derivative(float /*x*/) const { return 7; }
};

struct Pair {
  template <class T>
  auto operator()(int scale, T x) const {
    return cuda::std::tuple<T, T>{scale * x, x};
  }

  template <class T>
  auto derivative(int /*scale*/, T x) const {
    return cuda::std::tuple{cuda::std::tuple{0, x * x}, cuda::std::tuple{0, T(5)}};
  }
};

}  // namespace

#define CHECK_RULE(ours, reference, ...)                                                                              \
  SUBCASE(#ours) {                                                                                                    \
    check_rule([](auto x) { return ours; }, []([[maybe_unused]] long double x) { return reference; }, {__VA_ARGS__}); \
  }
#define CHECK_NAMED_RULE(name, ...) CHECK_RULE(sw::name(x), std::name(x), __VA_ARGS__)

TEST_CASE("functions of one number") {
  CHECK_NAMED_RULE(exp, -2, 0.3)
  CHECK_NAMED_RULE(exp2, -2, 0.3)
  CHECK_NAMED_RULE(expm1, -2, 0.3)
  CHECK_NAMED_RULE(log, 0.3, 9)
  CHECK_NAMED_RULE(log2, 0.3, 9)
  CHECK_NAMED_RULE(log10, 0.3, 9)
  CHECK_NAMED_RULE(log1p, -0.3, 9)
  CHECK_NAMED_RULE(sqrt, 0.3, 9)
  CHECK_NAMED_RULE(cbrt, -0.3, 9)
  CHECK_NAMED_RULE(sin, -2, 0.3)
  CHECK_NAMED_RULE(cos, -2, 0.3)
  CHECK_NAMED_RULE(tan, -2, 0.3)
  CHECK_NAMED_RULE(asin, -0.7, 0.3)
  CHECK_NAMED_RULE(acos, -0.7, 0.3)
  CHECK_NAMED_RULE(atan, -2, 0.3)
  CHECK_NAMED_RULE(sinh, -2, 0.3)
  CHECK_NAMED_RULE(cosh, -2, 0.3)
  CHECK_NAMED_RULE(tanh, -2, 0.3)
  CHECK_NAMED_RULE(erf, -2, 0.3)
  CHECK_NAMED_RULE(erfc, -2, 0.3)
  CHECK_NAMED_RULE(abs, -2, 0.3)
  CHECK_NAMED_RULE(floor, -2.2, 0.7)
  CHECK_NAMED_RULE(ceil, -2.2, 0.7)
  CHECK_NAMED_RULE(trunc, -2.2, 0.7)
  CHECK_NAMED_RULE(rint, -2.2, 0.7)
  CHECK_RULE(sw::sign(x), x < 0 ? -1.0L : 1.0L, -2, 0.3)
  CHECK_RULE(sw::rsqrt(x), 1 / std::sqrt(x), 0.3, 9)
  CHECK_RULE(sw::sigmoid(x), logistic(x), -2, 0, 0.3)
  CHECK_RULE(sw::normal_cdf(x), normal_cdf(x), -2, 0.3)
  CHECK_RULE(sw::fast::exp(x), std::exp(x), -2, 0.3)
  CHECK_RULE(sw::fast::log(x), std::log(x), 0.3, 9)
  CHECK_RULE(sw::fast::sin(x), std::sin(x), -2, 0.3)
  CHECK_RULE(sw::fast::cos(x), std::cos(x), -2, 0.3)
  CHECK_RULE(sw::fast::tanh(x), std::tanh(x), -2, 0.3)
  CHECK_RULE(sw::fast::sigmoid(x), logistic(x), -2, 0.3)
  CHECK_RULE(sw::fast::normal_cdf(x), normal_cdf(x), -2, 0.3)
  CHECK_RULE(sw::ops::softplus{}(x), std::log1p(std::exp(x)), -2, 0, 0.3)
}

TEST_CASE("functions of several, by all of them at once") {
  CHECK_RULE((x - 3) * -x / (x * x + 2), (x - 3) * -x / (x * x + 2), -2, 0, 0.3)
  CHECK_RULE(sw::fast::divide(x, x * x + 2), x / (x * x + 2), -2, 0.3)
  CHECK_RULE(sw::pow(x + 1, x * 3), std::pow(x + 1, x * 3), -0.4, 0, 0.3)
  CHECK_RULE(sw::pow(x, 2), x * x, -2, 0, 0.3)
  CHECK_RULE(sw::pow(3, x), std::pow(3, x), -2, 0.3)
  CHECK_RULE(sw::atan2(x, x * x - 1), std::atan2(x, x * x - 1), -2, 0.3)
  CHECK_RULE(sw::hypot(x, x * x - 1), std::hypot(x, x * x - 1), -2, 0.3)
  CHECK_RULE(sw::copysign(x, x - 1), std::copysign(x, x - 1), -2, 0.3, 4)
  CHECK_RULE(sw::fmod(7 * x, x * x), std::fmod(7 * x, x * x), -2, 0.3)
  CHECK_RULE(sw::floor_mod(7 * x, x * x), 7 * x - std::floor(7 / x) * x * x, -2, 0.3)
  CHECK_RULE(sw::floor_divide(7 * x, x * x), std::floor(7 / x), -2, 0.3)
  CHECK_RULE(sw::maximum(x, x * x), std::fmax(x, x * x), -2, 0.3)
  CHECK_RULE(sw::minimum(x, x * x), std::fmin(x, x * x), -2, 0.3)
  CHECK_RULE(sw::clamp(x * x, x, 3), std::fmin(std::fmax(x * x, x), 3), -2, -1, 0.3)
  CHECK_RULE(sw::fma(x, x * x, -x), x * x * x - x, -2, 0.3)
}

TEST_CASE("where a slope is a matter of convention, it is PyTorch's") {
  CHECK(sw::abs(variable(0)).slope.amount == 0);
  CHECK(sw::maximum(variable(1), 1).slope.amount == 0.5);
  CHECK(sw::clamp(variable(1), 0, 1).slope.amount == 1);
  CHECK(sw::ops::relu{}(variable(0)).slope.amount == 0);
  CHECK(sw::pow(variable(0), 0).slope.amount == 0);
  CHECK(sw::pow(0, variable(2)).slope.amount == 0);
  CHECK(sw::round_to<__half>(variable(0.1)).slope.amount == 1);
  CHECK(sw::round_to<int>(variable(2.5)).value == 2);
  CHECK_FALSE(sw::round_to<int>(variable(2.5)).slope.exists);
  CHECK((variable(3) * sw::detach(variable(3))).slope.amount == 3);
}

TEST_CASE("no infinity gets into a slope that does not depend on it") {
  const float tail = sw::sigmoid(sw::dual<float>(-100, {1, true})).slope.amount;
  CHECK((tail >= 0 && tail < 1e-40F));
  CHECK((variable(2) + sw::sqrt(dual(0))).slope.amount == 1);
  CHECK(sw::maximum(sw::sqrt(variable(0)), 1).slope.amount == 0);
  CHECK(std::isinf(std::numeric_limits<dual>::infinity()));
  CHECK(std::isinf(cuda::std::numeric_limits<dual>::infinity()));
  static_assert(sw::is_dual<dual> && !sw::is_dual<double>);
  static_assert(!std::is_constructible_v<float, dual>);
  static_assert(std::is_same_v<sw::plain_t<sw::dual<dual>>, double>);
}

TEST_CASE("where a formula has no value, the slope is its limit, or 0 at the origin") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  CHECK(sw::atan2(variable(0), variable(0)).slope.amount == 0);
  CHECK(sw::hypot(variable(0), variable(0)).slope.amount == 0);
  CHECK(sw::atan2(variable(infinity), variable(1)).slope.amount == 0);
  CHECK(sw::hypot(variable(-infinity), variable(1)).slope.amount == -1);
  CHECK(sw::pow(variable(0.5), variable(infinity)).slope.amount == 0);
  CHECK(sw::pow(variable(infinity), variable(-1)).slope.amount == 0);
  CHECK(sw::pow(0, variable(0)).slope.amount == 0);
}

TEST_CASE("one functor calls another through its own derivative") {
  const auto [by_gate, by_up] = sw::backward(sw::ops::gated<Step>{})(2.2F, 3.0F, 1.0F);
  CHECK(by_gate == 21);
  CHECK(by_up == 2);
  CHECK(sw::ops::gated<Step>{}(2.2F, 3.0F) == 6);

  const auto both = [](auto x) {
    const auto [first, second] = sw::call(Pair{}, 2, x);
    return first + second;
  };
  CHECK(both(3.0F) == 9);
  CHECK(slope_at(3, both) == 14);
  CHECK(cuda::std::get<0>(sw::backward<0>(sw::tangent(both))(3.0F, 1.0F, 1.0F)) == 6);
}

TEST_CASE("a called functor with no derivative of its own gives the slopes that it would inline") {
  const auto mix = [](auto a, auto b, int n) { return cuda::std::tuple{a * sw::sin(b) * n, sw::sqrt(b)}; };
  const auto called = [&](auto x, auto y) { return sw::call(mix, x * y, y + 1, 3); };
  const auto [by_x, by_y] = sw::backward(called)(2.0, 3.0, 1.0, 10.0);
  CHECK(by_x == doctest::Approx(9 * std::sin(4.0)));
  CHECK(by_y == doctest::Approx(6 * std::sin(4.0) + 18 * std::cos(4.0) + 2.5));
  CHECK(cuda::std::get<0>(sw::backward<0>(called)(2.0, -1.0, 1.0, 1.0)) == 0);  // beside an infinite slope by y
  const auto first = [&](auto y) { return cuda::std::get<0>(called(decltype(y)(2), y)); };
  CHECK(cuda::std::get<0>(sw::backward<0>(sw::tangent(first))(3.0, 1.0, 1.0)) ==
        doctest::Approx(12 * std::cos(4.0) - 18 * std::sin(4.0)));

  // The slope of the root alone is out of range.
  const auto root = [](auto v) { return sw::rsqrt(v); };
  const auto scaled = [&](auto x, auto v) { return x * sw::call(root, v); };
  CHECK(cuda::std::get<0>(sw::backward<1>(scaled)(1e-15F, 1e-30F, 1.0F)) == doctest::Approx(-0.5e30));
}

TEST_CASE("a functor that asks whether its type is floating takes the same branch for a dual") {
  CHECK(slope_at(3, [](auto x) { return std::is_floating_point_v<decltype(x)> ? x * x : x; }) == 6);
  CHECK(slope_at(3, [](const auto x) { return std::is_floating_point<decltype(x)>::value ? x * x : x; }) == 6);
  CHECK(slope_at(3, [](auto x) { return cuda::std::is_floating_point_v<decltype(x)> ? x * x : x; }) == 6);
  CHECK(slope_at(3, [](auto x) {
          return std::is_arithmetic_v<decltype(x)> && std::is_signed_v<decltype(x)> ? x * x : x;
        }) == 6);
  CHECK(slope_at(3, [](auto x) { return cuda::std::is_signed_v<decltype(x)> ? x * x : x; }) == 6);
  CHECK(slope_at(3, [](auto x) { return std::is_same_v<decltype(x), double> ? x : x * x; }) == 6);
}

TEST_CASE("an unqualified call finds the function for a dual") {
  CHECK(slope_at(2, [](auto x) {
          using std::log, std::pow;
          return log(x) + pow(x, 2) + pow(1, x);
        }) == 4.5F);
  CHECK(slope_at(2, [](auto x) {
          using cuda::std::log, cuda::std::pow;
          return log(x) + pow(x, 2) + pow(1, x);
        }) == 4.5F);
}

TEST_CASE("a double widens a dual as it does a float") {
  static_assert(std::is_same_v<decltype(sw::dual<float>() * 0.5), dual>);
  static_assert(std::is_same_v<decltype(sw::dual<float>() * 0.5F * 2), sw::dual<float>>);
  CHECK(slope_at(0.1F, [](auto x) { return x > 0.1 ? 2 * x : x; }) == 2);  // 0.1F is above 0.1
  CHECK(slope_at(0.1F, [](auto x) { return sw::clamp(x, -0.1, 0.1); }) == 0);
  CHECK(slope_at(0.1F, [](auto x) { return sw::maximum(0.1, x); }) == 1);
  CHECK(slope_at(3, [](auto x) { return x * 0x1p-200 * x * 0x1p200; }) == 6);
  CHECK(slope_at(-3, [](auto x) { return x > 0 ? x : x * 0.5; }) == 0.5F);
  const auto assigned = [](auto x) {
    auto wide = sw::pow(x * 0.5, x - 1);
    wide = x;
    wide += x;
    x *= 0.25;
    x = x + wide;
    return x * x;
  };
  CHECK(slope_at(2, assigned) == 20.25F);
  CHECK(cuda::std::get<0>(sw::backward<0>(sw::tangent(assigned))(2.0F, 1.0F, 1.0F)) == 10.125F);
}

TEST_CASE("a dual mixes with floats in the math functions and in the standard containers") {
  CHECK(slope_at(3, [](auto x) { return sw::clamp(1.0F, x, 5); }) == 1);
  CHECK(slope_at(3, [](auto x) { return sw::clamp(3, x, 5); }) == 0);
  CHECK(slope_at(3, [](auto x) { return x * sw::convert<decltype(x)>(2.0F); }) == 2);
  CHECK(slope_at(3, [](auto x) {
          using T = std::common_type_t<decltype(x), float>;
          cuda::std::tuple<T, T> both{2.0F, x};
          both = cuda::std::tuple<float, T>{4.0F, x};
          const cuda::std::pair<T, float> pair{x, 2.0F};
          const cuda::std::tuple<T> one(0.5F);
          return cuda::std::get<0>(both) * std::max<T>(pair.first, 1.0F) * cuda::std::get<0>(one);
        }) == 2);
}
