// The math functions against long double, and the fast ones against their stated errors.
#include "support/array.cuh"

using namespace test;

namespace {

using exact = long double;

exact sigmoid(exact x) {
  return 1 / (1 + std::exp(-x));
}
exact normal_cdf(exact x) {
  return std::erfc(-x / std::sqrt(2.0L)) / 2;
}

// clang-format off
// What is computed, what it should be, and over which range.
#define PRECISE(X) \
  X(sw::exp(x), std::exp(x), -80, 80) \
  X(sw::exp2(x), std::exp2(x), -99, 99) \
  X(sw::expm1(x), std::expm1(x), -1e-3, 2) \
  X(sw::log(x), std::log(x), 1e-9, 9) \
  X(sw::log2(x), std::log2(x), 1e-9, 9) \
  X(sw::log10(x), std::log10(x), 1e-9, 9) X( sw::log1p(x), std::log1p(x), -1e-3, 2) \
  X(sw::sqrt(x), std::sqrt(x), 0, 9) \
  X(sw::rsqrt(x), 1 / std::sqrt(x), 1e-9, 9) \
  X(sw::cbrt(x), std::cbrt(x), -9, 9) X( sw::sin(x), std::sin(x), -99, 99) \
  X(sw::cos(x), std::cos(x), -99, 99) \
  X(sw::tan(x), std::tan(x), -9, 9) \
  X(sw::asin(x), std::asin(x), -1, 1) \
  X(sw::acos(x), std::acos(x), -1, 1) X( sw::atan(x), std::atan(x), -9, 9) \
  X(sw::sinh(x), std::sinh(x), -9, 9) \
  X(sw::cosh(x), std::cosh(x), -9, 9) \
  X(sw::tanh(x), std::tanh(x), -9, 9) X( sw::erf(x), std::erf(x), -5, 5) \
  X(sw::erfc(x), std::erfc(x), -5, 9) \
  X(sw::sigmoid(x), sigmoid(x), -80, 80) \
  X(sw::normal_cdf(x), normal_cdf(x), -12, 9) \
  X(sw::floor(x), std::floor(x), -9, 9) \
  X(sw::ceil(x), std::ceil(x), -9, 9) \
  X(sw::trunc(x), std::trunc(x), -9, 9) \
  X(sw::rint(x), std::rint(x), -8, 8) X( sw::abs(sw::detach(x)), std::abs(x), -9, 9) \
  X(sw::sign(x), (x > 0) - (x < 0), -8, 8) \
  X(sw::pow(x, 3), (x * x * x), -9, 9) \
  X(sw::atan2(x, -2), std::atan2(x, -2), -9, 9) \
  X(sw::hypot(x, 2), std::hypot(x, 2), -9, 9) \
  X(sw::copysign(2, x), std::copysign(2, x), -9, 9) \
  X(sw::fmod(x, 2), std::fmod(x, 2), -9, 9) \
  X(sw::fma(x, x, x), (x * x + x), 0, 9) \
  X(sw::clamp(x, -1, 2), std::clamp(x, -1.0L, 2.0L), -9, 9)

// And the error that each states, at x where the exact result is y.
#define FAST(X) \
  X(sw::fast::exp(x), std::exp(x), -87, 88, (3e-7 + 1.2e-7 * std::abs(x)) * y) \
  X(sw::fast::log(x), std::log(x), 1e-30, 9, 4e-7 * std::max(1.0, std::abs(y))) \
  X(sw::fast::divide(T{3}, x), 3 / x, 1e-30, 9, 3e-7 * y) \
  X(sw::fast::sin(x), std::sin(x), -99, 99, 6e-7 + 2e-7 * std::abs(x)) \
  X(sw::fast::cos(x), std::cos(x), -99, 99, 6e-7 + 2e-7 * std::abs(x)) \
  X(sw::fast::tanh(x), std::tanh(x), -9, 9, 0x1p-11 * std::abs(y)) \
  X(sw::fast::sigmoid(x), sigmoid(x), -87, 99, (5e-7 + 1.2e-7 * std::abs(x)) * y) \
  X(sw::fast::normal_cdf(x), normal_cdf(x), -12.9, 40, 2e-4 * y) \
  X(sw::fast::normal_cdf(x), normal_cdf(x), -1e3, -12.9, 2e-4 * y + 0x1p-126)

// clang-format on

/// One kernel for them all, so that the test builds quickly.
struct Numbered {
  template <class T>
  STRIDEWISE_FN T operator()(int number, T x) const {
#define COMPUTE(computed, ...) \
  if (number-- == 0) return computed;
    PRECISE(COMPUTE)
    FAST(COMPUTE)
    return 0;
  }
};

template <class T, class Reference, class Allowed>
void check_function(int number, const char* name, double low, double high, Reference reference, Allowed allowed) {
  INFO(std::string(name));
  constexpr int steps = 1 << 14;
  std::vector<T> arguments;
  std::vector<double> expected;
  for (int i = 0; i <= steps; ++i) {
    arguments.push_back(static_cast<T>(low + (high - low) * i / steps));
    expected.push_back(static_cast<double>(reference(arguments.back())));
  }
  const array<T> x(arguments);
  const array<T> y(x.shape());
  elementwise(Numbered{}, y.view(), number, x.in());
  check_within(y.doubles(), expected, [&](size_t i) { return allowed(arguments[i], expected[i]); });
}

struct Divide {
  template <class T>
  STRIDEWISE_FN auto operator()(T a, T b) const {
    return cuda::std::tuple{sw::floor_divide(a, b), sw::floor_mod(a, b)};
  }
};

struct Edges {
  STRIDEWISE_FN auto operator()(float a, float b) const {
    return cuda::std::tuple{1 / sw::maximum(a, b), 1 / sw::minimum(a, b), sw::sigmoid(a), sw::round_to<bfloat16>(b),
                            100 * sw::isnan(a) + 10 * sw::isinf(a) + sw::isfinite(a)};
  }
};

struct OfIntegers {
  STRIDEWISE_FN double operator()(int64_t i) const {
    return sw::sqrt(i) + sw::pow(i, 2) + sw::sigmoid(i) + sw::fast::exp(i) + sw::rsqrt(4);
  }
};

struct OnIntegers {
  template <class A, class B>
  STRIDEWISE_FN auto operator()(int64_t which, A a, B b) const {
    const double all[] = {static_cast<double>(sw::floor_divide(a, b)), static_cast<double>(sw::floor_mod(a, b)),
                          static_cast<double>(sw::fmod(a, b)),         static_cast<double>(sw::maximum(a, b)),
                          static_cast<double>(sw::minimum(a, b)),      static_cast<double>(sw::clamp(a, b, 5U))};
    return all[which];
  }
};

template <class T>
std::vector<T> awkward_integers() {
  using limits = std::numeric_limits<T>;
  return {limits::min(), limits::min() + 1, T(-7), T(-2), T(-1), 0, 1, 2, 7, limits::max() / 2 + 1, limits::max()};
}

/// Against arithmetic in 128 bits.
template <class A, class B>
void check_integers() {
  std::vector<double> expected;
  for (const __int128_t a : awkward_integers<A>()) {    // NOLINT(bugprone-signed-char-misuse): they are numbers
    for (const __int128_t b : awkward_integers<B>()) {  // NOLINT(bugprone-signed-char-misuse)
      const __int128_t rest = b == 0 ? 0 : (a % b + b) % b;
      const __int128_t quotient = b == 0 ? 0 : (a - rest) / b;
      const bool wraps = std::is_same_v<A, B> && quotient > std::numeric_limits<A>::max();
      for (const __int128_t result : {wraps ? a : quotient, rest, b == 0 ? 0 : a % b, std::max(a, b), std::min(a, b),
                                      std::min<__int128_t>(std::max(a, b), 5)})
        expected.push_back(static_cast<double>(result));
    }
  }
  const array<A> a(awkward_integers<A>());
  const array<B> b(awkward_integers<B>());
  const array<double> y(layout{a.shape()[0], b.shape()[0], 6});
  elementwise(OnIntegers{}, y.view(), sw::index(2), a.in().reshape({-1, 1, 1}), b.in().reshape({-1, 1}));
  check_equal(y.doubles(), expected);
}

template <class T>
void check_division(const std::vector<T>& dividends, const std::vector<T>& divisors,
                    const std::vector<double>& quotients, const std::vector<double>& rests) {
  const array<T> a(dividends);
  const array<T> b(divisors);
  elementwise(Divide{}, sw::outputs(a.view(), b.view()), a.in(), b.in());
  check_equal(a.doubles(), quotients);
  check_equal(b.doubles(), rests);
}

}  // namespace

TEST_CASE_TEMPLATE("each function is within its error", T, float, double) {
  int number = 0;
#define CHECK_FAST(computed, reference, low, high, allowed)              \
  check_function<T>(                                                     \
      number++, #computed, low, high, [](exact x) { return reference; }, \
      []([[maybe_unused]] double x, [[maybe_unused]] double y) { return allowed; });
#define CHECK_PRECISE(computed, reference, low, high) \
  CHECK_FAST(computed, reference, low, high, 6 * std::numeric_limits<T>::epsilon() * std::abs(y))
  PRECISE(CHECK_PRECISE)
  FAST(CHECK_FAST)
}

TEST_CASE("integers are taken as doubles") {
  const array<double> y(layout{2});
  elementwise(OfIntegers{}, y.view(), sw::index(0));
  check_close(y.doubles(), {2, 2.5 + static_cast<double>(sigmoid(1)) + std::exp(1.0)}, 1e-15);
}

TEST_CASE("floor division is Python's") {
  check_division<int32_t>({-7, 7, -1, 7, -6, -7}, {2, -2, 2, 2, 2, -2}, {-4, -4, -1, 3, -3, 3}, {1, -1, 1, 1, 0, -1});
  check_division<double>({-7, 7.5, 1, -1, 1}, {2, -2, 0.1, infinity, 0}, {-4, -4, 9, -1, infinity},
                         {1, -0.5, 0.09999999999999995, infinity, not_a_number});
}

TEST_CASE("integers of either sign, at their ends, and divided by 0") {
  check_integers<int8_t, int8_t>();
  check_integers<int32_t, int32_t>();
  check_integers<int64_t, int64_t>();
  check_integers<int32_t, uint32_t>();
  check_integers<uint32_t, int32_t>();
  check_integers<int32_t, uint64_t>();
}

TEST_CASE("NaN, infinity and signed zero") {
  const array<float> a(converted<float>({not_a_number, 1, 0.0, -0.0, -100, infinity}));
  const array<float> b(converted<float>({1, not_a_number, -0.0, 0.0, 259, 2}));
  const array<float> y(layout{5, 6});
  const auto row = [&](int i) { return y.view().slice(0, i, i + 1).reshape({6}); };
  elementwise(Edges{}, sw::outputs(row(0), row(1), row(2), row(3), row(4)), a.in(), b.in());
  const std::vector<std::vector<double>> expected{{not_a_number, not_a_number, infinity, infinity, 1.0 / 259, 0},
                                                  {not_a_number, not_a_number, -infinity, -infinity, -0.01, 0.5},
                                                  {not_a_number, 0.7310585786, 0.5, 0.5, 3.72e-44, 1},
                                                  {1, not_a_number, 0, 0, 260, 2},
                                                  {100, 1, 1, 1, 1, 10}};
  const std::vector<double> actual = y.doubles();
  for (int64_t i = 0; i < 5; ++i)
    check_close({actual.begin() + 6 * i, actual.begin() + 6 * (i + 1)}, expected[i], 3e-7, 3e-45);
}
