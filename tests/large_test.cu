// Past 2^31 and 2^32, and the reducers' errors over 2^30 terms.
#include <stridewise/ops/norms.cuh>

#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

constexpr int64_t period = (1 << 20) + 3;  // so that an index that wraps at a power of two finds another value

/// A large array of rank 1, whose values repeat a pattern. Guards lie on both sides.
template <class T>
class large {
 public:
  large(int64_t size, const std::vector<T>& pattern) : size_(size), memory_((size + 2 * guard) * sizeof(T)) {
    auto filled = std::min(static_cast<int64_t>(pattern.size()), size);
    memory::copy(data(), pattern.data(), filled * sizeof(T));
    for (; filled < size; filled *= 2)
      memory::copy(data() + filled, data(), std::min(filled, size - filled) * sizeof(T));
    for (T* const edge : {data() - guard, data() + size}) memory::copy(edge, poison().data(), guard * sizeof(T));
  }

  explicit large(int64_t size) : large(size, poison()) {}

  T* data() const { return memory_.as<T>() + guard; }
  sw::view<T> view() const { return {data(), {size_}}; }
  void set(int64_t i, T value) const { memory::copy(data() + i, &value, sizeof(T)); }

  /// Checks element `i` against `expected(i)`, bit for bit, and the guards.
  template <class Expected>
  void check(Expected expected) const {
    constexpr int64_t part = 1 << 24;
    std::vector<T> values(part);
    int64_t wrong = 0;
    for (int64_t first = 0; first < size_; first += part) {
      const int64_t count = std::min(part, size_ - first);
      memory::copy(values.data(), data() + first, count * sizeof(T));
      for (int64_t i = 0; i < count; ++i) wrong += differs(values[i], expected(first + i));
    }
    for (T* const edge : {data() - guard, data() + size_}) {
      memory::copy(values.data(), edge, guard * sizeof(T));
      for (int64_t i = 0; i < guard; ++i) wrong += differs(values[i], poison()[i]);
    }
    CHECK(wrong == 0);
  }

 private:
  static constexpr int64_t guard = 256;

  static bool differs(T a, T b) {
    return sw::detail::from_bytes<sw::detail::word<sizeof(T)>>(&a) !=
           sw::detail::from_bytes<sw::detail::word<sizeof(T)>>(&b);
  }
  static std::vector<T> poison() { return std::vector<T>(guard, sw::convert<T>(123)); }

  int64_t size_;
  memory memory_;
};

template <class T>
std::vector<T> counting(int64_t size, int modulus) {
  std::vector<T> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = static_cast<T>(i % modulus);
  return values;
}

/// Each reducer's result over `x`, whose rows repeat `pattern`, and its stated error.
template <class T>
void check_errors(const std::vector<double>& pattern) {
  const array<T> rounded(converted<T>(pattern));
  const terms row = rounded.doubles();
  const large<T> x(int64_t{1} << 30, rounded.values());
  const double repeats = 0x1p30 / static_cast<double>(row.size());
  const array<float> y(layout{6});
  const auto at = [&](int i) { return y.view().slice(0, i, i + 1); };
  reduce(sw::fuse(sw::sum, sw::mean, sw::norm, sw::moments, sw::logsumexp), sw::axes{0},
         sw::outputs(at(0), at(1), at(2), at(3), at(4), at(5)), x.view());

  terms sizes;
  terms squares;
  for (const double value : row) {
    sizes.push_back(std::abs(value));
    squares.push_back(value * value);
  }
  const double norm = std::sqrt(sum_of(squares) * repeats);
  const double log_sum = logsumexp_of(row) + std::log(repeats);
  const std::vector<double> expected{sum_of(row) * repeats, mean_of(row),     norm,
                                     mean_of(row),          variance_of(row), log_sum};
  const std::vector<double> scales{sum_of(sizes) * repeats,     mean_of(sizes),   norm,
                                   std::sqrt(variance_of(row)), variance_of(row), 1};
  check_within(y.doubles(), expected, [&](size_t i) { return 2e-5 * scales[i] + 0x1p-24 * std::abs(expected[i]); });
}

}  // namespace

TEST_CASE("an outer sum with more than 2^31 results" * doctest::test_suite("slow_on_the_host")) {
  const array<uint8_t> column({65536, 1}, counting<uint8_t>(65536, 251));
  const array<uint8_t> row({1, 32769}, counting<uint8_t>(32769, 241));
  const large<uint8_t> y(int64_t{65536} * 32769);
  elementwise(Add{}, y.view().reshape({65536, 32769}), column.in(), row.in());
  y.check([](int64_t i) { return static_cast<uint8_t>(i / 32769 % 251 + i % 32769 % 241); });
}

TEST_CASE("a map over more than 4 GiB") {
  const large<float> x((int64_t{1} << 30) + 4099, counting<float>(period, 1000));
  elementwise(Square{}, x.view(), x.view());
  x.check([](int64_t i) { return static_cast<float>((i % period % 1000) * (i % period % 1000)); });
}

TEST_CASE("positions past 2^32, in each kind of kernel" * doctest::test_suite("slow_on_the_host")) {
  const int64_t size = (int64_t{1} << 32) + 4096;
  const large<uint8_t> x(size, {1});
  x.set(size - 30, 9);
  const array<int64_t> y(layout{2, 3});
  const auto check = [&](const sw::view<uint8_t>& part, int64_t results, const std::vector<double>& expected) {
    const auto out = y.view().slice(1, 0, results);
    reduce(sw::fuse(sw::sum, sw::argmax), sw::axes{0}, sw::outputs(out.slice(0, 0, 1), out.slice(0, 1, 2)),
           part.reshape({-1, results}));
    const std::vector<double> actual = y.doubles();
    check_equal({actual[0], actual[3]}, expected);
  };
  check(x.view().slice(0, 1, size), 1, {0x1p32 + 4095 + 8, 0x1p32 + 4065});
  check(x.view().slice(0, 2, size), 2, {0x1p31 + 2047 + 8, 0x1p31 + 2032});
  check(x.view().slice(0, 9, size, 31), 1, {138547464 + 8, 138547463});
}

TEST_CASE("transposing copies that a grid's y or z could not hold") {
  const auto check = [](const sw::dims& shape, const sw::dims& order, auto source_of) {
    const large<uint16_t> x(size_of(shape), counting<uint16_t>(period, 65521));
    const large<uint16_t> y(size_of(shape));
    const auto permuted = x.view().reshape(shape).permute(order);
    elementwise(Identity{}, y.view().reshape(permuted.shape()), permuted);
    y.check([&](int64_t i) { return static_cast<uint16_t>(source_of(i) % period % 65521); });
  };
  check({3, 64, 512, 512}, {0, 2, 3, 1},
        [](int64_t i) { return (i >> 24 << 24) + (i % 64 << 18) + (i >> 6) % (1 << 18); });
  check({1 << 24, 2, 2}, {0, 2, 1}, [](int64_t i) { return i / 4 * 4 + i % 2 * 2 + i / 2 % 2; });
}

TEST_CASE("2^31 halves, the first half 1 and the rest -1" * doctest::test_suite("slow_on_the_host")) {
  const int64_t half = int64_t{1} << 30;
  const large<__half> x(2 * half, {sw::convert<__half>(1)});
  const array<float> y(layout{2});
  elementwise(Identity{}, x.view().slice(0, half, 2 * half), -1.0F);
  reduce(sw::fuse(sw::sum, sw::mean), sw::axes{0}, sw::outputs(y.view().slice(0, 0, 1), y.view().slice(0, 1, 2)),
         x.view());
  check_equal(y.doubles(), {0, 0});
}

TEST_CASE("an RMS norm of more than 2^31 elements" * doctest::test_suite("slow_on_the_host")) {
  // Row r holds 2^(r % 3) with alternating signs, so its norm is its signs.
  std::vector<double> pattern(3 * 512);
  for (int i = 0; i < 3 * 512; ++i) pattern[i] = std::ldexp(i % 2 == 0 ? 1 : -1, i / 512);
  const large<__half> x(int64_t{4194305} * 512, converted<__half>(pattern));
  const auto rows = x.view().reshape({-1, 512});
  rowwise(sw::ops::rms_norm{}, sw::axes{-1}, rows, rows, 3.0F);
  const std::vector<__half> expected = converted<__half>({3, -3});
  x.check([&](int64_t i) { return expected[i % 2]; });
}

TEST_CASE("errors over 2^30 terms" * doctest::test_suite("slow_on_the_host")) {
  dice roll(1);
  check_errors<float>(roll.normal({1 << 20}, 1e4, 0.01));
  check_errors<float>({0.1});  // every rounding goes the same way
  check_errors<bfloat16>(roll.normal({1 << 20}, 0.5, 3));
}
