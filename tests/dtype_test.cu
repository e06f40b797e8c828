// The dtypes, and the rules for loads and stores. Built as C++20, under PyTorch's half flags.
#include "../examples/functors.cuh"
#include "support/random.cuh"

using namespace test;
using cuda::std::complex;

namespace {

/// A binary floating-point format, from its definition.
struct format {
  int fraction_bits;
  int min_exponent;
  double largest;
  double overflow;     // what a finite value past the largest becomes
  double at_infinity;  // and an infinite one

  double round(double x) const {
    if (std::isinf(x)) return std::copysign(at_infinity, x);
    if (std::isnan(x) || x == 0) return x;
    const double spacing = std::ldexp(1.0, std::max(std::ilogb(x), min_exponent) - fraction_bits);
    const double rounded = std::nearbyint(x / spacing) * spacing;
    return std::abs(rounded) > largest ? std::copysign(overflow, x) : rounded;
  }

  /// Every value and every tie, with the doubles just beside them: where rounding twice goes wrong.
  std::vector<double> hard_cases() const {
    std::vector<double> cases{infinity, -infinity, not_a_number, 1e300, -1e300, 1e-300};
    for (double x = 0; x < 2 * largest;) {
      for (const double near : {x, std::nextafter(x, 0.0), std::nextafter(x, infinity)})
        cases.insert(cases.end(), {near, -near});
      x += std::ldexp(0.5, std::max(x == 0 ? min_exponent : std::ilogb(x), min_exponent) - fraction_bits);
    }
    return cases;
  }
};

constexpr format formats[] = {{10, -14, 65504, infinity, infinity},
                              {7, -126, 0x1.fep127, infinity, infinity},
                              {3, -6, 448, 448, 448},
                              {2, -14, 57344, 57344, infinity}};

struct FourTimes {
  template <class T>
  STRIDEWISE_FN auto operator()(T x) const {
    return cuda::std::tuple{x, x, x, x};
  }
};

/// Stores the values into the four types, and gives what each then holds.
template <class... Outputs, class T>
std::vector<std::vector<double>> stored_as(const std::vector<T>& values) {
  const array<T> x(values);
  const std::tuple<array<Outputs>...> outputs{(static_cast<void>(sizeof(Outputs)), layout(x.shape()))...};
  return std::apply(
      [&](const auto&... each) {
        elementwise(FourTimes{}, sw::outputs(each.view()...), x.in());
        return std::vector<std::vector<double>>{each.doubles()...};
      },
      outputs);
}

template <class T>
void check_rounding() {
  std::vector<T> values;
  for (const format& each : formats) {
    for (const double x : each.hard_cases()) values.push_back(static_cast<T>(x));
  }
  const auto stored = stored_as<__half, bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2>(values);
  for (size_t i = 0; i < 4; ++i) {
    CAPTURE(i);
    std::vector<double> expected(values.begin(), values.end());
    for (double& x : expected) x = formats[i].round(x);
    check_equal(stored[i], expected);
  }
}

/// Compiles only if the functor sees exactly these types.
template <class... Seen>
struct Sees {
  template <class... Ts>
  STRIDEWISE_FN float operator()(Ts...) const {
    static_assert((cuda::std::is_same_v<Ts, Seen> && ...));
    return 1;
  }
};

template <class T>
sw::view<const T> nothing_of() {
  return {nullptr, {0}};
}

struct ScaleAndShow {
  STRIDEWISE_FN auto operator()(float x, float scale, float shown) const { return cuda::std::tuple{x * scale, shown}; }
};

struct Butterfly {
  STRIDEWISE_FN auto operator()(complex<float> a, complex<float> b) const { return cuda::std::tuple{a + b, a - b}; }
};

struct Rotate {
  STRIDEWISE_FN auto operator()(complex<double> z, double angle) const {
    return z * sw::exp(complex<double>(0, angle));
  }
};

}  // namespace

TEST_CASE("every dtype goes through dispatch, loads and stores") {
  for (int code = 0; code <= static_cast<int>(sw::dtype::complex128); ++code) {
    const auto type = static_cast<sw::dtype>(code);
    CAPTURE(code);
    sw::dispatch(sw::all_dtypes, type, [&](auto tag) {
      using T = typename decltype(tag)::type;
      CHECK(sw::size_of(type) == sizeof(T));
      for_seeds(20, [&](dice& roll, runner& run) {
        const sw::dims shape = roll.shape();
        const array<T> x(roll.place(shape), converted<T>(roll.whole_numbers(shape, 0, 7)));
        const array<T> y(roll.place(shape));
        run.elementwise(Identity{}, sw::any_view(y.view()).as<T>(), sw::any_view(x.in()).as<const T>());
        const auto real = [](const T& value) { return sw::convert<complex<double>>(value).real(); };
        const std::vector<T> given = x.values();
        const std::vector<T> copied = y.values();
        CHECK(std::equal(given.begin(), given.end(), copied.begin(),
                         [&](const T& a, const T& b) { return real(a) == real(b); }));
      });
    });
  }
}

TEST_CASE("narrow floats round once, to nearest even, and fp8 saturates") {
  check_rounding<float>();
  check_rounding<double>();
}

TEST_CASE("pairs of floats round as single ones do") {
  const array<float> x(converted<float>({448, 465, 1000, -1000, not_a_number, infinity, 17, 19, 448, 465, 1000, -1000,
                                         not_a_number, -infinity, 0x1p-10, 0}));
  const array<__nv_fp8_e4m3> y(x.shape());
  elementwise(Identity{}, y.view(), x.in());
  check_equal(y.doubles(),
              {448, 448, 448, -448, not_a_number, 448, 16, 20, 448, 448, 448, -448, not_a_number, -448, 0, 0});
}

TEST_CASE("floats truncate and saturate into integers") {
  const auto stored = stored_as<int32_t, uint8_t, int64_t, bool>(
      converted<float>({3e9, -3e9, not_a_number, -1.9, 0x1p31, 255.9, 0x1p63, -infinity, 0}));
  check_equal(stored[0], {2147483647, -2147483648.0, 0, -1, 2147483647, 255, 2147483647, -2147483648.0, 0});
  check_equal(stored[1], {255, 0, 0, 0, 255, 255, 255, 0, 0});
  check_equal(stored[2], {3e9, -3e9, 0, -1, 0x1p31, 255, 0x1p63, -0x1p63, 0});
  check_equal(stored[3], {1, 1, 1, 1, 1, 1, 1, 1, 0});
}

TEST_CASE("integers wrap, and round once into floats") {
  constexpr int64_t past_a_tie = (int64_t{257} << 32) + 1;
  const auto stored = stored_as<int8_t, uint16_t, bfloat16, __half>(std::vector<int64_t>{200, -1, past_a_tie, 2049});
  check_equal(stored[0], {-56, -1, 1, 1});
  check_equal(stored[1], {200, 65535, 1, 2049});
  check_equal(stored[2], {200, -1, 258 * 0x1p32, 2048});
  check_equal(stored[3], {200, -1, infinity, 2048});
}

TEST_CASE("a result of the output's type is stored bit for bit") {
  std::vector<uint16_t> every(1 << 16);
  std::iota(every.begin(), every.end(), 0);
  const array<uint16_t> x(every);
  const array<uint16_t> y(x.shape());
  const auto as_half = [](const array<uint16_t>& bits) {
    return sw::view(reinterpret_cast<__half*>(bits.view().data()), bits.shape());
  };
  elementwise(Identity{}, as_half(y), sw::cast<__half>(as_half(x)));
  CHECK(y.values() == every);
}

TEST_CASE("floating inputs arrive in one precision, and the rest as they are") {
  const sw::view<float> out(nullptr, {0});
  const auto compiles = [&](auto sees, const auto&... inputs) {
    return sw::elementwise(sw::explain, sees, out, inputs...).launches.empty();
  };
  CHECK(compiles(Sees<float, float, float>{}, nothing_of<__half>(), nothing_of<__nv_fp8_e5m2>(), 5.0));
  CHECK(compiles(Sees<double, double, double>{}, nothing_of<bfloat16>(), nothing_of<double>(), 5.0F));
  CHECK(compiles(Sees<complex<double>, double>{}, nothing_of<complex<float>>(), nothing_of<double>()));
  CHECK(compiles(Sees<double, complex<double>>{}, nothing_of<float>(), nothing_of<complex<double>>()));
  CHECK(compiles(Sees<float, complex<float>>{}, nothing_of<float>(), complex<double>(1, 2)));
  CHECK(
      compiles(Sees<int8_t, bool, short, int64_t>{}, nothing_of<int8_t>(), nothing_of<bool>(), short{1}, sw::index(0)));
  CHECK(compiles(Sees<float, float, double, int>{}, sw::cast<float>(nothing_of<double>()), nothing_of<float>(),
                 sw::cast<double>(1), sw::cast<int>(sw::index(0))));
}

TEST_CASE("a double scalar and a half scalar keep their values") {
  const array<float> x(std::vector<float>{1, 2, 3});
  const array<float> scaled(x.shape());
  const array<float> shown(x.shape());
  elementwise(ScaleAndShow{}, sw::outputs(scaled.view(), shown.view()), x.in(), 5.0, __float2half(1.5F));
  check_equal(scaled.doubles(), {5, 10, 15});
  check_equal(shown.doubles(), {1.5, 1.5, 1.5});
}

TEST_CASE("complex beside real") {
  const array<complex<float>> z(std::vector<complex<float>>{{1, 2}});
  const array<double> angle(std::vector<double>{std::acos(0.0)});
  elementwise(Rotate{}, z.view(), z.in(), angle.in());
  check_close({z.values()[0].real(), z.values()[0].imag()}, {-2, 1}, 1e-7);
}

TEST_CASE("two complex inputs, and two complex results") {
  const array<complex<float>> a(std::vector<complex<float>>{{1, 2}});
  const array<complex<float>> b(std::vector<complex<float>>{{10, 30}});
  elementwise(Butterfly{}, sw::outputs(a.view(), b.view()), a.in(), b.in());
  CHECK((a.values()[0] == complex<float>(11, 32) && b.values()[0] == complex<float>(-9, -28)));
}
