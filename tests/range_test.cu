// The reducers and the ready row functors at the ends of each dtype's range: values and slopes, against long double.
#include <array>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/cross_entropy.cuh>
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/softmax.cuh>

#include "support/compact_runner.cuh"
#include "support/random.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

using values = std::vector<double>;
using wide = long double;
static_assert(std::numeric_limits<wide>::max_exponent >= 16 * std::numeric_limits<double>::max_exponent);

template <class T>
using limits = cuda::std::numeric_limits<T>;

template <class T>
wide widened(T x) {
  return sw::convert<double>(x);
}

/// What a few dozen roundings to `T` come to.
template <class T>
wide roundings() {
  return 32 * widened(limits<T>::epsilon());
}

template <class T>
wide least() {
  return widened(limits<T>::denorm_min());
}

/// A result may be infinite if its error could take it out of `T`'s range. Where the truth is NaN, nothing is asked.
template <class T>
void check_near(double actual, wide expected, wide error, const char* what) {
  error += roundings<T>() * std::abs(expected) + 8 * least<T>();
  const bool may_overflow = (actual > 0 ? expected : -expected) + error > widened(limits<T>::max());
  if (std::isnan(expected) || (std::isinf(actual) ? may_overflow : std::abs(actual - expected) <= error)) return;
  FAIL(doctest::String(what), " is ", actual, "; expected ", expected, " within ", error);
}

/// Rows of any size that `T` holds, often at an end of its range. A row's terms are alike, far apart, or all but equal.
template <class T>
struct matrix : array<T> {
  matrix(dice& roll, const sw::dims& shape) : array<T>(shape, converted<T>(draw(roll, shape))) {}

 private:
  static std::vector<double> draw(dice& roll, const sw::dims& shape) {
    constexpr int lowest = limits<T>::min_exponent - limits<T>::digits + 1;
    constexpr int span = limits<T>::max_exponent - lowest + 1;
    const auto fraction = [&] { return static_cast<double>(roll.below(1 << 24)) * 0x1p-24; };
    std::vector<double> all;
    for (int64_t row = 0; row < shape[0]; ++row) {
      const int64_t top = lowest + (roll.one_in(4) ? roll.pick({0, 3, span - 2, span - 1}) : roll.below(span));
      const int64_t orders = roll.pick({1, 1, 4, 30, span});
      const double base = roll.pick({0.0, 0.0, 0.0, 0.75, -0.75});
      const double spread = base == 0 ? 0.99 : roll.pick({0.0, 0x1p-6, 0x1p-16});
      const int64_t zeros = roll.pick({1, 2, 1000, 1000, 1000, 1000, 1000, 1000});
      for (int64_t column = 0; column < shape[1]; ++column) {
        const double term = base + spread * (2 * fraction() - 1);
        const int64_t exponent = base == 0 ? top - roll.below(orders) : top;
        all.push_back(roll.one_in(zeros) ? 0 : std::ldexp(term, static_cast<int>(exponent)));
      }
    }
    return all;
  }
};

struct statistics {
  std::vector<wide> x;
  wide n;
  wide shift = 0;  // from the first term to the mean, which has too few digits to take distances from
  wide mean = 0;
  wide size = 0;  // the mean of |x|
  wide norm = 0;
  wide variance = 0;

  statistics(const values& all, int64_t row, int64_t length)
      : x(all.begin() + row * length, all.begin() + (row + 1) * length), n(static_cast<wide>(length)) {
    for (const wide term : x) {
      shift += term - x[0];
      size += std::abs(term) / n;
      norm += term * term;
    }
    shift /= n;
    mean = x[0] + shift;
    norm = std::sqrt(norm);
    for (int64_t i = 0; i < length; ++i) variance += distance(i) * distance(i) / n;
  }

  wide distance(int64_t i) const { return x[i] - x[0] - shift; }
};

/// Rows that take part of a pack, part of a warp, a block, and several blocks.
template <class Check>
void for_each_shape(const Check& check) {
  dice roll(7);
  for (const sw::dims& shape : {sw::dims{400, 1}, {900, 2}, {900, 7}, {600, 40}, {150, 1001}, {12, 20000}}) {
    CAPTURE(shape);
    check(roll, shape);
  }
}

template <class T>
sw::view<T> nth(const array<T>& results, int number) {
  return results.view().slice(0, number, number + 1).reshape({-1});
}

enum result : uint8_t {
  mean,
  euclidean,
  root,
  log_sum,
  product,
  center,
  variance,
  center_again,
  deviation,
  result_count
};

/// Each reducer's results over each row, and for `float` and `double` their slopes.
template <class T>
class summarized {
 public:
  explicit summarized(const array<T>& x) : x_(x) {
    run<mean, euclidean, root, log_sum, product>(
        sw::fuse(sw::mean, sw::norm, sw::root_mean_square, sw::logsumexp, sw::prod));
    run<center, variance, center_again, deviation>(sw::fuse(sw::moments, sw::moments.with_deviation()));
  }

  std::array<values, result_count> results;
  std::array<values, result_count> slopes;

 private:
  template <result... Results, class Reducer>
  void run(const Reducer& reducer) {
    const array<T> y(layout{int{result_count}, x_.shape()[0]});
    if constexpr (std::is_floating_point_v<T>) {
      const array<sw::state_of<Reducer, T>> state(layout{x_.shape()[0]});
      compact_runner::reduce(sw::saving(reducer), sw::axes{1}, sw::outputs(nth(y, Results)..., state.view()), x_.in());
      for (const result which : {Results...}) {
        const array<T> dx(x_.shape());
        compact_runner::reduce(sw::backward(reducer), sw::axes{1}, dx.view(), x_.in(), state.in(),
                               static_cast<T>(Results == which ? 1 : 0)...);
        slopes[which] = dx.doubles();
      }
    } else {
      compact_runner::reduce(reducer, sw::axes{1}, sw::outputs(nth(y, Results)...), x_.in());
    }
    const values all = y.doubles();
    const int64_t rows = x_.shape()[0];
    for (const result which : {Results...}) results[which].assign(&all[which * rows], &all[which * rows] + rows);
  }

  const array<T>& x_;
};

template <class T>
struct one_row : array<T> {
  explicit one_row(const std::vector<double>& row) : array<T>({1, row.size()}, converted<T>(row)) {}
};

double value_at(result which, const values& row) {
  const one_row<float> x(row);
  return summarized<float>(x).results[which][0];
}

values slopes_at(result which, const values& row) {
  const one_row<float> x(row);
  return summarized<float>(x).slopes[which];
}

/// A norm with a weight of 1 and a bias of 0, forward and backward.
template <class T>
struct normalized {
  values y;
  values dx;

  template <class Norm, class... Parameters>
  normalized(const Norm& f, const array<T>& x, const array<T>& dy, Parameters... parameters) {
    const array<T> out(x.shape());
    const array<sw::state_of<Norm, T, Parameters...>> state(layout{x.shape()[0]});
    compact_runner::rowwise(sw::saving(f), sw::axes{1}, sw::outputs(out.view(), sw::per_row(state.view())), x.in(),
                            parameters...);
    y = out.doubles();
    compact_runner::rowwise(sw::backward<0>(f), sw::axes{1}, out.view(), x.in(), parameters..., state.in(), dy.in());
    dx = out.doubles();
  }
};

template <class T>
normalized<T> rms_norm(double eps, const array<T>& x, const array<T>& dy) {
  return {ops::rms_norm{eps}, x, dy, T{1}};
}

template <class T>
normalized<T> layer_norm(double eps, const array<T>& x, const array<T>& dy) {
  return {ops::layer_norm{eps}, x, dy, T{1}, T{0}};
}

/// Only a row that is constant, with no `eps` to divide by, has nothing to compare.
template <class T>
void check_norm(const normalized<T>& actual, const array<T>& x, const array<T>& dy, double eps, bool is_centered) {
  const values terms = x.doubles();
  const values gradients = dy.doubles();
  const int64_t length = x.shape()[1];
  for (int64_t r = 0; r < x.shape()[0]; ++r) {
    const statistics row(terms, r, length);
    const statistics given(gradients, r, length);
    const wide divisor = std::sqrt((is_centered ? row.variance : row.norm * row.norm / row.n) + eps);
    const auto exact = [&](int64_t i) { return (is_centered ? row.distance(i) : row.x[i]) / divisor; };
    const wide spread = is_centered ? std::sqrt(row.variance) / divisor : 0;
    const wide underflow = eps == 0 ? 0 : least<T>() / divisor;
    wide along = 0;
    for (int64_t i = 0; i < length; ++i) along += given.x[i] * exact(i) / row.n;
    for (int64_t i = 0; i < length && divisor > 0; ++i) {
      const wide y = exact(i);
      check_near<T>(actual.y[r * length + i], y, roundings<T>() * (spread + std::abs(y)) + underflow, "y");
      const wide sizes = (std::abs(given.x[i]) + 2 * given.size * (1 + std::abs(y))) / divisor;
      if (sizes > limits<T>::max()) continue;  // the gradient's own parts overflow
      check_near<T>(actual.dx[r * length + i], (given.x[i] - (is_centered ? given.mean : 0) - y * along) / divisor,
                    roundings<T>() * sizes + row.n * least<T>(), "dx");
    }
  }
}

}  // namespace

TYPE_TO_STRING(bfloat16);

TEST_CASE("reducers give what fits, though their sums do not") {
  check_close({value_at(euclidean, {3e19, 4e19}), value_at(euclidean, {3e-30, 4e-30})}, {5e19, 5e-30}, 1e-6);
  check_close(slopes_at(euclidean, {3e38, -3e38}), {std::sqrt(0.5), -std::sqrt(0.5)}, 1e-6);
  check_close({value_at(variance, {1e19, -1e19}), value_at(variance, {1e20, -1e20})}, {1e38, infinity}, 1e-6);
  check_equal({value_at(center, {1e20, -1e20}), value_at(center, {3e38, -3e38})}, {0, 0});
  check_equal({1 / value_at(center, {0, 0}), value_at(center, {-3e38, -3e38, infinity})}, {infinity, infinity});
  check_close({value_at(mean, {3e38, 3e38})}, {3e38}, 1e-6);
  check_close({value_at(product, {1e30, 1e30, 1e-30}), value_at(product, {1e30, 1e30, 0})}, {1e30, 0}, 1e-6);
  check_close(slopes_at(product, {1e-30, 1e-30}), {1e-30, 1e-30}, 1e-6);
  check_close(slopes_at(product, {1e30, 1e30, 0, 1e-30}), {0, 0, 1e30, 0}, 1e-6);
  for (const result which : {euclidean, root, deviation}) {
    check_equal(slopes_at(which, {0, 0}), {0, 0});
    check_equal({value_at(which, {3e38, not_a_number, 1e-40})}, {not_a_number});
  }
  check_equal({value_at(euclidean, {infinity, 1e-40}), value_at(root, {infinity, 1e-40})}, {infinity, infinity});
}

TEST_CASE("complex terms at the ends of the range") {
  using number = cuda::std::complex<float>;
  const array<number> x({2, 3}, {{3e38F, 0}, {0, 1e-30F}, {1e38F, 1}, {3e-30F, 4e-30F}, {0, 1e-30F}, {0, 1e30F}});
  const array<number> y(layout{3, 2});
  compact_runner::reduce(sw::fuse(sw::norm, sw::mean, sw::prod), sw::axes{1},
                         sw::outputs(nth(y, 0), nth(y, 1), nth(y, 2)), x.in());
  const std::vector<number> results = y.values();
  check_close({results[0].real(), results[2].real(), results[5].real(), results[5].imag()},
              {std::sqrt(1e77), 4e38 / 3, -3e-30, -4e-30}, 1e-6);
}

TEST_CASE_TEMPLATE("reducers' values and slopes over the whole range", T, __half, bfloat16, float, double) {
  using Real = sw::detail::precision_of<T>;
  for_each_shape([](dice& roll, const sw::dims& shape) {
    const matrix<T> x(roll, shape);
    const summarized<T> actual(x);
    const values terms = x.doubles();
    for (int64_t r = 0; r < shape[0]; ++r) {
      const statistics row(terms, r, shape[1]);
      const wide spread = std::sqrt(row.variance);
      const wide greatest = *std::max_element(row.x.begin(), row.x.end());
      wide exponentials = 0;
      for (const wide term : row.x) exponentials += std::exp(term - greatest);

      // Compares a result, and its slope by each term.
      const auto check = [&](result which, const char* what, wide value, wide error, const auto& slope, wide off_by) {
        check_near<T>(actual.results[which][r], value, error, what);
        for (int64_t i = 0; i < shape[1] && std::is_floating_point_v<T>; ++i)
          check_near<T>(actual.slopes[which][r * shape[1] + i], slope(i), off_by, what);
      };
      const auto evenly = [&](int64_t) { return 1 / row.n; };
      const wide error = roundings<Real>() * row.size + 8 * least<Real>();
      check(mean, "the mean", row.mean, error, evenly, 0);
      check(center, "the moments' mean", row.mean, roundings<Real>() * spread, evenly, 0);
      check(euclidean, "the norm", row.norm, 0, [&](int64_t i) { return row.x[i] / row.norm; }, 0);
      const wide rms = row.norm / std::sqrt(row.n);
      check(root, "the root mean square", rms, 0, [&](int64_t i) { return row.x[i] / rms / row.n; }, error / rms);
      check(
          variance, "the variance", row.variance, 0, [&](int64_t i) { return 2 * row.distance(i) / row.n; },
          roundings<Real>() * spread / row.n);
      check(
          deviation, "the deviation", spread, 0, [&](int64_t i) { return row.distance(i) / spread / row.n; },
          error / spread);
      check(
          log_sum, "logsumexp", greatest + std::log(exponentials), roundings<Real>(),
          [&](int64_t i) { return std::exp(row.x[i] - greatest) / exponentials; }, roundings<Real>());
      if (shape[1] > 8) continue;  // or the product would leave even the reference's range
      const auto without = [&](int64_t left_out) {
        wide all = 1;
        for (int64_t i = 0; i < shape[1]; ++i) all *= i == left_out ? 1 : row.x[i];
        return all;
      };
      check(product, "the product", without(-1), 0, without, 0);
    }
  });
}

TEST_CASE("a long product comes back from far outside the range") {
  std::vector<float> factors(30000, 0x1p100F);
  std::fill(factors.begin() + 15000, factors.end(), 0x1p-100F);
  factors[7] *= -3;
  const array<float> x(factors);
  const array<float> y(scalar());
  compact_runner::reduce(sw::prod, sw::all_axes, y.view(), x.in());
  check_equal(y.doubles(), {-3});
}

TEST_CASE_TEMPLATE("the norms' values and slopes over the whole range", T, float, double) {
  for_each_shape([](dice& roll, const sw::dims& shape) {
    const matrix<T> x(roll, shape);
    for (const double eps : {0.0, 1e-50, 1e-5}) {
      CAPTURE(eps);
      values gradients = roll.normal(shape);
      for (double& each : gradients) each *= eps == 0 ? 0x1p-60 : 1;  // so that those of subnormal rows fit
      const array<T> dy(shape, converted<T>(gradients));
      check_norm(rms_norm(eps, x, dy), x, dy, eps, false);
      check_norm(layer_norm(eps, x, dy), x, dy, eps, true);
    }
  });
}

TEST_CASE("the norms of zeros with a tiny eps") {
  const one_row<double> zeros({0, 0});
  check_equal(rms_norm(1e-50, zeros, zeros).y, {0, 0});
  const one_row<float> four({0, 0, 0, 0});
  check_equal(rms_norm(1e-300, four, four).y, {0, 0, 0, 0});
  check_close(layer_norm<float>(1e-30, four, one_row<float>({1, 0, 0, 0})).dx, {7.5e14, -2.5e14, -2.5e14, -2.5e14},
              1e-6);
}

TEST_CASE("a layer norm whose mean has too few digits") {
  const normalized<float> row =
      layer_norm<float>(0, one_row<float>({1e7, 1e7 + 1, 1e7 + 1}), one_row<float>({0, 1, 0}));
  check_close(row.y, {-std::sqrt(2), std::sqrt(0.5), std::sqrt(0.5)}, 1e-6);
  check_close(row.dx, {0, std::sqrt(1.125), -std::sqrt(1.125)}, 1e-6, 1e-6);
}

TEST_CASE("an RMS norm of the least subnormal numbers") {
  const auto row = rms_norm<float>(0, one_row<float>({0x3p-149, 0x4p-149}), one_row<float>({0x1p-149 * 1e15, 0}));
  check_close(row.y, {0.6 * std::sqrt(2), 0.8 * std::sqrt(2)}, 1e-6);
  check_close(row.dx, {0.128e15 * std::sqrt(2), -0.096e15 * std::sqrt(2)}, 1e-6);
}

TEST_CASE("the norms with several outputs, of huge rows") {
  const one_row<float> x({3e29, -4e29});
  const array<float> y(x.shape());
  const array<float> sum(x.shape());
  compact_runner::rowwise(ops::add_rms_norm{}, sw::axes{1}, sw::outputs(y.view(), sum.view()), x.in(), x.in(), 1.0F);
  check_close(y.doubles(), {0.6 * std::sqrt(2), -0.8 * std::sqrt(2)}, 1e-6);

  const array<float> stats(layout{2, 1});
  compact_runner::rowwise(ops::layer_norm_with_stats{}, sw::axes{1},
                          sw::outputs(y.view(), sw::per_row(nth(stats, 0)), sw::per_row(nth(stats, 1))), x.in(), 1.0F,
                          0.0F);
  check_close(y.doubles(), {1, -1}, 1e-6);
  check_close(stats.doubles(), {-5e28, 1 / 3.5e29}, 1e-6);
}

TEST_CASE("softmax's values and slopes over the whole range") {
  for_each_shape([](dice& roll, const sw::dims& shape) {
    const matrix<float> x(roll, shape);
    const array<float> dy(shape, converted<float>(roll.normal(shape)));
    const normalized<float> actual(ops::softmax{}, x, dy);
    const values terms = x.doubles();
    const values gradients = dy.doubles();
    for (int64_t r = 0; r < shape[0]; ++r) {
      std::vector<wide> shares = statistics(terms, r, shape[1]).x;
      const wide greatest = *std::max_element(shares.begin(), shares.end());
      for (wide& share : shares) share = std::exp(share - greatest);
      const wide total = std::accumulate(shares.begin(), shares.end(), wide{0});
      const wide along = std::inner_product(shares.begin(), shares.end(), &gradients[r * shape[1]], wide{0}) / total;
      for (int64_t i = 0, at = r * shape[1]; i < shape[1]; ++i, ++at) {
        const wide y = shares[i] / total;
        const wide error = 8 * roundings<float>() * y + limits<float>::min();
        check_near<float>(actual.y[at], y, error, "y");
        check_near<float>(actual.dx[at], y * (gradients[at] - along), 8 * error, "dx");
      }
    }
  });
}

TEST_CASE("an infinite logit makes its whole row NaN") {
  const one_row<float> x({infinity, 1, 2});
  const values none(3, not_a_number);
  const normalized<float> plain(ops::softmax{}, x, one_row<float>({0, 1, 0}));
  check_equal(plain.y, none);
  check_equal(plain.dx, none);

  const array<float> y(x.shape());
  compact_runner::rowwise(ops::log_softmax{}, sw::axes{1}, y.view(), x.in());
  check_equal(y.doubles(), none);
  compact_runner::rowwise(ops::causal_softmax{1}, sw::axes{1}, y.view(), x.in(), sw::index(0), sw::index(1));
  check_equal(y.doubles(), {not_a_number, not_a_number, 0});
  const array<float> loss(layout{1});
  compact_runner::rowwise(ops::cross_entropy{}, sw::axes{1}, sw::per_row(loss.view()), x.in(), int64_t{1},
                          sw::index(1));
  check_equal(loss.doubles(), {not_a_number});
}
