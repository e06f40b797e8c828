// Values and slopes of the math functions and the ready functors over each dtype's whole range, against long double.
#include <array>
#include <random>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/activations.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/quantize.cuh>
#include <stridewise/ops/rotary.cuh>

#include "support/array.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

using exact = long double;

/// A value, and its slopes by a and b. A slope that is NaN here has no one right value.
using truth = std::array<exact, 3>;

namespace formula {

using std::abs, std::exp, std::isinf, std::log, std::sqrt;

constexpr exact pi = 3.14159265358979323846264338327950288L;
constexpr exact unknown = std::numeric_limits<exact>::quiet_NaN();

exact sign(exact x) {
  return x > 0 ? 1 : x < 0 ? -1 : x;
}

truth sigmoid(exact x) {
  return {1 / (1 + exp(-x)), 1 / (2 + 2 * std::cosh(x))};
}

truth tanh(exact x) {
  return {std::tanh(x), 1 / (std::cosh(x) * std::cosh(x))};
}

truth normal_cdf(exact x) {
  return {std::erfc(-x / sqrt(2.0L)) / 2, exp(-x * x / 2) / sqrt(2 * pi)};
}

truth times_gate(exact x, const truth& gate) {
  if (isinf(x)) return x > 0 ? truth{x, 1} : truth{0, 0};
  return {x * gate[0], gate[0] + x * gate[1]};
}

truth gelu_tanh(exact x) {
  const exact factor = 2 * sqrt(2 / pi);
  const truth gate = sigmoid(factor * (x + 0.044715L * x * x * x));
  return times_gate(x, {gate[0], gate[1] * factor * (1 + 3 * 0.044715L * x * x)});
}

truth times(const truth& activation, exact up) {
  return {activation[0] * up, activation[1] * up, activation[0]};
}

truth pow(exact a, exact b) {
  const exact y = std::pow(a, b);
  if (a != 0 && !isinf(a)) return {y, b * y / a, y * log(a)};
  return {y, std::signbit(a) ? unknown : b * std::pow(a, b - 1), b == 0 ? unknown : y * log(a)};
}

truth floor_mod(exact a, exact b) {
  const exact rest = std::fmod(a, b);
  const bool is_moved = rest != 0 && (rest < 0) != (b < 0);
  return {is_moved ? rest + b : rest, 1, is_moved - std::trunc(a / b)};
}

truth floor_divide(exact a, exact b) {
  return {b == 0 ? a / b : isinf(a) ? unknown : -floor_mod(a, b)[2]};
}

truth maximum(exact a, exact b) {
  return a == b ? truth{a, 0.5, 0.5} : a > b ? truth{a, 1, 0} : a < b ? truth{b, 0, 1} : truth{unknown};
}

truth minimum(exact a, exact b) {
  const truth greater = maximum(-a, -b);
  return {-greater[0], greater[1], greater[2]};
}

truth quantize(exact a, exact b) {
  const exact scale = maximum(abs(a) / 448, 0x1p-126L)[0];
  return {b / scale, -b / (scale * scale) * sign(a) / 448 * maximum(abs(a) / 448, 0x1p-126L)[1], 1 / scale};
}

}  // namespace formula

/// What is allowed beyond a few roundings of the result.
struct leeway {
  bool rounds_arguments = false;  // it may be the result for arguments that are a few roundings off
  exact factor = 1;               // what multiplies a part of it that may be subnormal
  bool is_fast = false;
};

constexpr leeway none;
constexpr leeway fast{false, 1, true};
leeway inexact(exact factor = 1) {
  return {true, std::fmax(factor, 1)};
}

// clang-format off
// What is computed, its leeway, and its truth.
#define FUNCTIONS(X) \
  X(sw::exp(a), none, {exp(a), exp(a)}) \
  X(sw::exp2(a), none, {exp2(a), exp2(a) * log(2.0L)}) \
  X(sw::expm1(a), none, {expm1(a), exp(a)}) \
  X(sw::log(a), none, {log(a), 1 / a}) \
  X(sw::log2(a), none, {log2(a), 1 / a / log(2.0L)}) \
  X(sw::log10(a), none, {log10(a), 1 / a / log(10.0L)}) \
  X(sw::log1p(a), none, {log1p(a), 1 / (1 + a)}) \
  X(sw::sqrt(a), none, {sqrt(a), 0.5L / sqrt(a)}) \
  X(sw::rsqrt(a), none, {1 / sqrt(a), a == 0 ? formula::unknown : -0.5L * pow(a, -1.5L)}) \
  X(sw::cbrt(a), none, {cbrt(a), pow(abs(a), -2 / 3.0L) / 3}) \
  X(sw::sin(a), none, {sin(a), cos(a)}) \
  X(sw::cos(a), none, {cos(a), -sin(a)}) \
  X(sw::tan(a), none, {tan(a), 1 / (cos(a) * cos(a))}) \
  X(sw::asin(a), none, {asin(a), 1 / sqrt((1 - a) * (1 + a))}) \
  X(sw::acos(a), none, {acos(a), -1 / sqrt((1 - a) * (1 + a))}) \
  X(sw::atan(a), none, {atan(a), 1 / (1 + a * a)}) \
  X(sw::sinh(a), none, {sinh(a), cosh(a)}) \
  X(sw::cosh(a), none, {cosh(a), sinh(a)}) \
  X(sw::tanh(a), none, formula::tanh(a)) \
  X(sw::sigmoid(a), none, formula::sigmoid(a)) \
  X(sw::erf(a), inexact(), {erf(a), 2 / sqrt(formula::pi) * exp(-a * a)}) \
  X(sw::erfc(a), inexact(), {erfc(a), -2 / sqrt(formula::pi) * exp(-a * a)}) \
  X(sw::normal_cdf(a), inexact(), formula::normal_cdf(a)) \
  X(sw::abs(a), none, {abs(a), formula::sign(a)}) \
  X(sw::sign(a), none, {formula::sign(a)}) \
  X(sw::floor(a), none, {floor(a)}) \
  X(sw::ceil(a), none, {ceil(a)}) \
  X(sw::trunc(a), none, {trunc(a)}) \
  X(sw::rint(a), none, {rint(a)}) \
  X(sw::clamp(a, -1, 2), none, {std::clamp(a, -1.0L, 2.0L), exact(a >= -1 && a <= 2)}) \
  X(sw::fast::exp(a), fast, {exp(a), exp(a)}) \
  X(sw::fast::tanh(a), fast, formula::tanh(a)) \
  X(sw::fast::sigmoid(a), fast, formula::sigmoid(a)) \
  X(sw::fast::normal_cdf(a), (leeway{true, 1, true}), formula::normal_cdf(a)) \
  X(a * b, none, {a * b, b, a}) \
  X(a / b, inexact(), {a / b, 1 / b, -a / b / b}) \
  X(sw::fma(a, b, T(1)), none, {fma(a, b, 1.0L), b, a}) \
  X(sw::pow(a, b), (leeway{true}), formula::pow(a, b)) \
  X(sw::atan2(a, b), inexact(), {atan2(a, b), b / (a * a + b * b), -a / (a * a + b * b)}) \
  X(sw::hypot(a, b), none, {hypot(a, b), a / hypot(a, b), b / hypot(a, b)}) \
  X(sw::copysign(a, b), none, {copysign(a, b), formula::sign(a) * copysign(1.0L, b)}) \
  X(sw::fmod(a, b), none, {fmod(a, b), 1, -trunc(a / b)}) \
  X(sw::floor_mod(a, b), none, formula::floor_mod(a, b)) \
  X(sw::floor_divide(a, b), none, formula::floor_divide(a, b)) \
  X(sw::maximum(a, b), none, formula::maximum(a, b)) \
  X(sw::minimum(a, b), none, formula::minimum(a, b)) \
  X(ops::relu{}(a), none, {a <= 0 ? 0 : a, exact(a > 0)}) \
  X(ops::leaky_relu{0.1}(a), none, {a > 0 ? a : a / 10, a > 0 ? 1 : 0.1L}) \
  X(ops::sigmoid{}(a), none, formula::sigmoid(a)) \
  X(ops::tanh{}(a), none, formula::tanh(a)) \
  X(ops::softplus{}(a), none, {a > 99 ? a : log1p(exp(a)), formula::sigmoid(a)[0]}) \
  X(ops::silu{}(a), inexact(fmin(abs(a), 1e3L)), formula::times_gate(a, formula::sigmoid(a))) \
  X(ops::gelu{}(a), inexact(40), formula::times_gate(a, formula::normal_cdf(a))) \
  X(ops::gelu_tanh{}(a), inexact(2e3), formula::gelu_tanh(a)) \
  X(ops::swiglu{}(a, b), inexact(1e3 * (1 + abs(b))), formula::times(formula::times_gate(a, formula::sigmoid(a)), b)) \
  X(ops::geglu{}(a, b), inexact(40 * (1 + abs(b))), formula::times(formula::times_gate(a, formula::normal_cdf(a)), b)) \
  X(get<0>(ops::rotary{}(a, b, T(0.5), T(0), T(0.75), T(0))), inexact(), {a / 2 - b * 0.75L, 0.5, -0.75}) \
  X(get<1>(ops::rotary{}(a, b, T(0), T(0.5), T(0), T(0.75))), inexact(), {b / 2 + a * 0.75L, 0.75, 0.5}) \
  X(get<0>(ops::quantize_fp8<>{}(sw::abs(a), b)), inexact(), formula::quantize(a, b))
// clang-format on

struct Numbered {
  template <class T>
  STRIDEWISE_FN T operator()(int number, T a, T b) const {
    using cuda::std::get;
#define COMPUTE(computed, ...) \
  if (number-- == 0) return computed;
    FUNCTIONS(COMPUTE)
    return 0;
  }
};

/// One copy for all the kernels, so that the test builds quickly.
struct ValueAndSlopes {
  template <class T>
  __attribute__((noinline)) STRIDEWISE_FN cuda::std::tuple<T, T, T> operator()(int number, T a, T b) const {
    const auto [by_a, by_b] = sw::backward(Numbered{})(number, a, b, T(1));
    return {Numbered{}(number, a, b), by_a, by_b};
  }
};

/// Every pair of some awkward numbers, then pairs of random ones: of any bits, and of sizes where functions turn.
template <class T>
std::array<std::vector<T>, 2> arguments() {
  using limits = cuda::std::numeric_limits<T>;
  std::vector<double> awkward{0,     0.5, 1,      1.0000001, 2,    3,    20,     88.8,  100,
                              128.2, 740, 1024.2, 1e-25,     2e19, 1e25, 1e-160, 2e154, infinity};
  for (const T end : {limits::denorm_min(), limits::min(), limits::max()})
    awkward.insert(awkward.end(),
                   {sw::convert<double>(end), sw::convert<double>(end) * 0.15, sw::convert<double>(end) * 0.7});
  for (size_t i = awkward.size(); i-- > 0;) awkward.push_back(-awkward[i]);
  awkward.push_back(not_a_number);

  std::array<std::vector<T>, 2> both;
  for (const double a : awkward) {
    for (const double b : awkward) {
      both[0].push_back(sw::convert<T>(a));
      both[1].push_back(sw::convert<T>(b));
    }
  }
  std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): each run takes the same numbers
  for (int i = 0; i < 6000; ++i) {
    for (std::vector<T>& values : both) {
      const uint64_t bits = engine();
      const double middling =
          std::ldexp(static_cast<double>(static_cast<int64_t>(bits)), static_cast<int>(engine() % 16) - 68);
      values.push_back(engine() % 2 == 0 ? sw::detail::from_bytes<T>(&bits) : sw::convert<T>(middling));
    }
  }
  return both;
}

/// Whether `actual`, the `k`th part of a truth, is near enough once that is stored as a `T`.
template <class T>
bool is_near(double actual, size_t k, exact a, exact b, truth (*formula)(exact, exact), const leeway& allowed) {
  using Real = sw::detail::precision_of<T>;
  using limits = std::numeric_limits<Real>;
  const truth expected = formula(a, b);
  if (std::isinf(allowed.factor)) return true;  // infinity times what may have underflowed
  if (std::isnan(expected[0]) || std::isnan(expected[k])) return k > 0 || std::isnan(actual);

  const bool is_approximate = allowed.is_fast && on_gpu && std::is_same_v<Real, float>;
  exact error = is_approximate ? 4e-3 * std::abs(expected[k]) + 2 * limits::min()
                               : (k == 0 ? 8 : 24) * limits::epsilon() * std::abs(expected[k]) +
                                     8 * allowed.factor * limits::denorm_min();
  if (allowed.rounds_arguments) {
    const auto moved = [](exact x) {
      return x == 0 ? x
                    : x + std::copysign(4 * limits::epsilon() * x, x) + std::copysign(exact{limits::denorm_min()}, x);
    };
    for (const truth& other : {formula(moved(a), b), formula(a, moved(b))}) {
      if (std::isfinite(other[k])) error += std::abs(other[k] - expected[k]);
    }
  }
  if (std::isinf(expected[k])) error = 0;
  const auto stored = [](exact x) { return sw::round_to<T>(static_cast<double>(x)); };
  return stored(expected[k] - error) <= actual && actual <= stored(expected[k] + error);
}

/// Calls `run(where, tuning)` on this run's target, with a tuning for which only the general kernels are compiled.
template <class Run>
void run_compactly(const Run& run) {
  on_target([&](const auto& where) { run(where, sw::detail::compact_tuning()); });
}

template <class T>
struct sweep {
  std::array<std::vector<T>, 2> at = arguments<T>();
  array<T> first{at[0]};
  array<T> second{at[1]};
  int number = 0;

  void check_next(const std::string& name, leeway (*allowed)(exact, exact), truth (*formula)(exact, exact)) {
    const array<T> results[] = {array<T>(first.shape()), array<T>(first.shape()), array<T>(first.shape())};
    const auto outputs = sw::outputs(results[0].view(), results[1].view(), results[2].view());
    run_compactly([&](const auto&... how) {
      sw::detail::run_elementwise(how..., ValueAndSlopes{}, outputs, number, first.in(), second.in());
    });
    ++number;

    const char* const parts[] = {"the value", "the slope by a", "the slope by b"};
    for (size_t k = 0; k < 3; ++k) {
      const std::vector<double> actual = results[k].doubles();
      for (size_t i = 0; i < actual.size(); ++i) {
        const auto a = sw::convert<double>(at[0][i]);
        const auto b = sw::convert<double>(at[1][i]);
        if (is_near<T>(actual[i], k, a, b, formula, allowed(a, b))) continue;
        const exact expected = formula(a, b)[k];
        FAIL_CHECK(std::string(parts[k]), " of ", name, " at ", a, ", ", b, " is ", actual[i], "; expected ", expected);
        break;
      }
    }
  }
};

/// Three ways to write x / sqrt(v). In each, a part's slope by v leaves the range where the whole's does not.
struct OverRoot {
  template <class T>
  STRIDEWISE_FN T operator()(int64_t way, T x, T v) const {
    return x * (way == 0 ? sw::rsqrt(v) : way == 1 ? 1 / sw::sqrt(v) : sw::pow(v, -0.5F));
  }
};

}  // namespace

TEST_CASE_TEMPLATE("values and slopes over the whole range", T, __half, bfloat16, float, double) {
  sweep<T> each;
#define CHECK_NEXT(computed, allowed, ...)                     \
  each.check_next(                                             \
      #computed,                                               \
      []([[maybe_unused]] exact a, [[maybe_unused]] exact b) { \
        using namespace std;                                   \
        return allowed;                                        \
      },                                                       \
      [](exact a, [[maybe_unused]] exact b) -> truth {         \
        using namespace std;                                   \
        return __VA_ARGS__;                                    \
      });
  FUNCTIONS(CHECK_NEXT)
}

TEST_CASE("a factor brings a slope back into range") {
  const auto slopes = [](const std::vector<int64_t>& ways, float x, float v) {
    const array<int64_t> way(ways);
    const array<float> dv(way.shape());
    run_compactly([&](const auto&... how) {
      sw::detail::run_elementwise(how..., sw::backward<2>(OverRoot{}), dv.view(), way.in(), x, v, 1.0F);
    });
    return dv.doubles();
  };
  check_equal(slopes({0, 1, 2}, 0, 1e-30F), {0, 0, 0});
  check_close(slopes({0, 1, 2}, 1e-16F, 1e-30F), {-5e28, -5e28, -5e28}, 2e-6);
  check_close(slopes({0, 1, 2}, 1e18F, 1e36F), {-5e-37, -5e-37, -5e-37}, 2e-6);
  check_close(slopes({0, 2}, 0x1p-100F, 0x1p-140F), {-0x1p109, -0x1p109}, 2e-6);
  check_close(slopes({0, 2}, 0x1p100F, 0x1.8p127F), std::vector<double>(2, -0x1p99 * std::pow(0x1.8p127, -1.5)), 1e-6);
}

TEST_CASE("layer norm's gradient at zeros, with a tiny eps") {
  const ops::layer_norm norm{1e-30F};
  const array<float> x(std::vector<float>(4, 0));
  const array<float> dy(std::vector<float>{1, 0, 0, 0});
  const array<float> y(x.shape());
  const array<float> dx(x.shape());
  const array<sw::state_of<ops::layer_norm, float, float, float>> state(scalar());
  rowwise(sw::saving(norm), sw::axes{0}, sw::outputs(y.view(), sw::per_row(state.view())), x.in(), 1.0F, 0.0F);
  rowwise(sw::backward<0>(norm), sw::axes{0}, dx.view(), x.in(), 1.0F, 0.0F, state.in(), dy.in());
  check_close(dx.doubles(), {7.5e14, -2.5e14, -2.5e14, -2.5e14}, 2e-6);
}
