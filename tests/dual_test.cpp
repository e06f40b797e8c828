// Each math function's first and second derivative, against differences of the standard library's in long double.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>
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

}  // namespace

#define CHECK_RULE(ours, reference, ...)                                                                              \
  SUBCASE(#ours) {                                                                                                    \
    check_rule([](auto x) { return ours; }, []([[maybe_unused]] long double x) { return reference; }, {__VA_ARGS__}); \
  }
#define CHECK_NAMED_RULE(name, ...) CHECK_RULE(sw::name(x), std::name(x), __VA_ARGS__)

TEST_CASE("functions of one number"){
    CHECK_NAMED_RULE(exp, -2, 0.3) CHECK_NAMED_RULE(exp2, -2, 0.3) CHECK_NAMED_RULE(expm1, -2, 0.3)
        CHECK_NAMED_RULE(log, 0.3, 9) CHECK_NAMED_RULE(log2, 0.3, 9) CHECK_NAMED_RULE(log10, 0.3, 9)
            CHECK_NAMED_RULE(log1p, -0.3, 9) CHECK_NAMED_RULE(sqrt, 0.3, 9) CHECK_NAMED_RULE(cbrt, -0.3, 9)
                CHECK_NAMED_RULE(sin, -2, 0.3) CHECK_NAMED_RULE(cos, -2, 0.3) CHECK_NAMED_RULE(tan, -2, 0.3)
                    CHECK_NAMED_RULE(asin, -0.7, 0.3) CHECK_NAMED_RULE(acos, -0.7, 0.3) CHECK_NAMED_RULE(atan, -2, 0.3)
                        CHECK_NAMED_RULE(sinh, -2, 0.3) CHECK_NAMED_RULE(cosh, -2, 0.3) CHECK_NAMED_RULE(tanh, -2, 0.3)
                            CHECK_NAMED_RULE(erf, -2, 0.3) CHECK_NAMED_RULE(erfc, -2, 0.3)
                                CHECK_NAMED_RULE(abs, -2, 0.3) CHECK_NAMED_RULE(floor, -2.2,
                                                                                0.7) CHECK_NAMED_RULE(ceil, -2.2, 0.7)
                                    CHECK_NAMED_RULE(trunc, -2.2, 0.7) CHECK_NAMED_RULE(rint, -2.2, 0.7)
                                        CHECK_RULE(sw::sign(x), x < 0 ? -1.0L : 1.0L, -2,
                                                   0.3) CHECK_RULE(sw::rsqrt(x), 1 / std::sqrt(x), 0.3, 9)
                                            CHECK_RULE(sw::sigmoid(x), logistic(x), -2, 0,
                                                       0.3) CHECK_RULE(sw::normal_cdf(x), normal_cdf(x), -2, 0.3)
                                                CHECK_RULE(sw::fast::exp(x), std::exp(x), -2,
                                                           0.3) CHECK_RULE(sw::fast::log(x), std::log(x), 0.3, 9)
                                                    CHECK_RULE(sw::fast::sin(x), std::sin(x), -2, 0.3)
                                                        CHECK_RULE(sw::fast::cos(x), std::cos(x), -2, 0.3)
                                                            CHECK_RULE(sw::fast::tanh(x), std::tanh(x), -2, 0.3)
                                                                CHECK_RULE(sw::fast::sigmoid(x), logistic(x), -2, 0.3)
                                                                    CHECK_RULE(sw::fast::normal_cdf(x), normal_cdf(x),
                                                                               -2, 0.3)
                                                                        CHECK_RULE(sw::ops::softplus{}(x),
                                                                                   std::log1p(std::exp(x)), -2, 0, 0.3)}

TEST_CASE("functions of several, by all of them at once"){
    CHECK_RULE((x - 3) * -x / (x * x + 2), (x - 3) * -x / (x * x + 2), -2, 0, 0.3)
        CHECK_RULE(sw::fast::divide(x, x* x + 2), x / (x * x + 2), -2, 0.3)
            CHECK_RULE(sw::pow(x + 1, x * 3), std::pow(x + 1, x * 3), -0.4, 0, 0.3)
                CHECK_RULE(sw::pow(x, 2), x* x, -2, 0, 0.3) CHECK_RULE(sw::pow(3, x), std::pow(3, x), -2, 0.3)
                    CHECK_RULE(sw::atan2(x, x* x - 1), std::atan2(x, x* x - 1), -2, 0.3)
                        CHECK_RULE(sw::hypot(x, x* x - 1), std::hypot(x, x* x - 1), -2, 0.3)
                            CHECK_RULE(sw::copysign(x, x - 1), std::copysign(x, x - 1), -2, 0.3, 4)
                                CHECK_RULE(sw::fmod(7 * x, x* x), std::fmod(7 * x, x* x), -2, 0.3)
                                    CHECK_RULE(sw::floor_mod(7 * x, x* x), 7 * x - std::floor(7 / x) * x * x, -2, 0.3)
                                        CHECK_RULE(sw::floor_divide(7 * x, x* x), std::floor(7 / x), -2, 0.3)
                                            CHECK_RULE(sw::maximum(x, x* x), std::fmax(x, x* x), -2, 0.3)
                                                CHECK_RULE(sw::minimum(x, x* x), std::fmin(x, x* x), -2, 0.3)
                                                    CHECK_RULE(sw::clamp(x * x, x, 3), std::fmin(std::fmax(x* x, x), 3),
                                                               -2, -1, 0.3)
                                                        CHECK_RULE(sw::fma(x, x* x, -x), x * x * x - x, -2, 0.3)}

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
  static_assert(!std::is_constructible_v<float, dual>);
  static_assert(std::is_same_v<sw::plain_t<sw::dual<dual>>, double>);
}
