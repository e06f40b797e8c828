// Row functors with stages, and their derivatives, on every row kernel.
#include <stridewise/gradients.cuh>

#include "support/compact_runner.cuh"
#include "support/reduction.cuh"

using namespace test;
using cuda::std::tuple;

namespace {

/// Each stage needs the one before, their states differ in size, and every result is a small whole number.
struct FourStages {
  static constexpr auto reducer = sw::stages(sw::each(sw::min, sw::argmax), sw::sum, sw::any, sw::max.with_count());

  STRIDEWISE_FN tuple<float, float> term(float x, float w) const { return {x, x * w}; }
  STRIDEWISE_FN float term(float least, int64_t /*where*/, float x, float /*w*/) const { return x - least; }
  STRIDEWISE_FN bool term(float, int64_t where, float total, float x, float /*w*/) const {
    return static_cast<int64_t>(total + x + 9) % 7 == where % 7;
  }
  STRIDEWISE_FN float term(float least, int64_t, float, bool found, float x, float w) const {
    return found ? x + w : least - x;
  }

  STRIDEWISE_FN auto operator()(float least, int64_t where, float total, bool, float top, int64_t count, float x,
                                float w) const {
    return tuple{top * w - x + least, total + static_cast<float>(where + count), top * x};
  }
};

struct WithoutColumns : FourStages {
  template <class... Args>
  STRIDEWISE_FN auto operator()(Args... arguments) const {
    const auto [whole, of_row, of_column] = FourStages::operator()(arguments...);
    return tuple{whole, of_row};
  }
};

template <bool HasColumns>
void check_four_stages(dice& roll, runner& run, const reduction& r, const layout& place) {
  sw::dims columns = r.shape;
  for (int axis = 0; axis < r.shape.size(); ++axis) columns[axis] = r.kept[axis] == 1 ? r.shape[axis] : 1;
  const auto values = roll.whole_numbers(r.shape, -4, 4);
  const auto weights = roll.whole_numbers(columns, -2, 2);
  const array<bfloat16> x(place, converted<bfloat16>(values));
  const array<bfloat16> w(roll.place(columns), converted<bfloat16>(weights));
  const array<float> of_row(roll.place(r.out_shape));
  const array<float> of_column(roll.place(columns));
  if constexpr (HasColumns) {
    run.rowwise(FourStages{}, r.axes,
                sw::outputs(x.view(), sw::per_row(of_row.view()), sw::reduced(sw::sum, of_column.view())), x.in(),
                w.in());
  } else {
    run.rowwise(WithoutColumns{}, r.axes, sw::outputs(x.view(), sw::per_row(of_row.view())), x.in(), w.in());
  }

  std::vector<double> numbers(values.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto column_at = sources_of(columns, r.shape);
  std::vector<double> whole(values.size());
  std::vector<double> rows;
  std::vector<double> column_sums(weights.size());
  for (const terms& row : gather_terms(numbers, r.shape, r.kept)) {
    const auto over_row = [&](const auto& term) {
      terms all;
      for (const double i : row)
        all.push_back(term(values[static_cast<size_t>(i)], weights[column_at[static_cast<size_t>(i)]]));
      return all;
    };
    const double least = min_of(over_row([](double v, double) { return v; }));
    const auto where = static_cast<int64_t>(extreme_at(over_row(std::multiplies<>()), 1));
    const double total = sum_of(over_row([&](double v, double) { return v - least; }));
    const bool found =
        max_of(over_row([&](double v, double) { return static_cast<int64_t>(total + v + 9) % 7 == where % 7; })) > 0;
    const double top = max_of(over_row([&](double v, double u) { return found ? v + u : least - v; }));
    rows.push_back(total + static_cast<double>(where) + static_cast<double>(row.size()));
    for (const double number : row) {
      const auto i = static_cast<size_t>(number);
      whole[i] = top * weights[column_at[i]] - values[i] + least;
      column_sums[column_at[i]] += top * values[i];
    }
  }
  check_equal(x.doubles(), whole);
  check_equal(of_row.doubles(), rows);
  if constexpr (HasColumns) check_equal(of_column.doubles(), column_sums);
}

/// Its first stage has no term.
struct ThreeSmoothStages {
  static constexpr auto reducer = sw::stages(sw::pooled(sw::mean), sw::logsumexp, sw::norm.with_eps(1));

  template <class T>
  STRIDEWISE_FN T term(T mean, T x, T w) const {
    return sw::sin(x - mean) * w;
  }

  template <class T>
  STRIDEWISE_FN T term(T mean, T log_total, T x, T /*w*/) const {
    return x * mean + sw::cos(log_total);
  }

  template <class T>
  STRIDEWISE_FN tuple<T, T> operator()(T mean, T log_total, T norm, T x, T w) const {
    return {x * w * log_total / norm, norm * mean};
  }
};

/// The same in plain loops, as the sum of its outputs times their gradients.
struct smooth_reference {
  const reduction& r;
  sw::dims columns;
  std::vector<double> of_whole;
  std::vector<double> of_rows;

  long double operator()(const std::vector<double>& x, const std::vector<double>& w) const {
    std::vector<double> numbers(x.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    const auto column_at = sources_of(columns, r.shape);
    long double total = 0;
    size_t number = 0;
    for (const terms& row : gather_terms(numbers, r.shape, r.kept)) {
      const auto sum = [&](const auto& term) {
        long double all = 0;
        for (const double at : row) {
          const auto i = static_cast<size_t>(at);
          all += term(static_cast<long double>(x[i]), static_cast<long double>(w[column_at[i]]), of_whole[i]);
        }
        return all;
      };
      const long double mean = sum([](auto v, auto u, double) { return v + u; }) / (2 * row.size());
      const long double log_total =
          std::log(sum([&](auto v, auto u, double) { return std::exp(std::sin(v - mean) * u); }));
      const long double norm =
          std::sqrt(1 + sum([&](auto v, auto, double) { return std::pow(v * mean + std::cos(log_total), 2); }));
      total +=
          sum([&](auto v, auto u, double g) { return g * v * u * log_total / norm; }) + of_rows[number++] * norm * mean;
    }
    return total;
  }
};

std::vector<double> moved(std::vector<double> from, const std::vector<double>& along, double step) {
  for (size_t i = 0; i < from.size(); ++i) from[i] += step * along[i];
  return from;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

TEST_CASE("four stages, in place, on any axes and layout") {
  const auto kernels = for_seeds(260, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    check_four_stages<false>(
        roll, run, r, roll.one_in(2) ? roll.place(r.shape) : strided(r.shape, c_strides(r.shape), roll.below(3)));
  });
  for (const char* const kernel : {"rows", "rows in clusters", "tiled rows", "packed", "strips", "tiled", "general"})
    CHECK(kernels.count(kernel) == 1);
}

TEST_CASE("four stages beside an output that is reduced over the rows") {
  const auto kernels = for_seeds(is_simulated ? 40 : 90, [](dice& roll, runner& run) {
    const reduction r = roll.one_in(3) ? reduction(roll, true)
                                       : reduction({1 + roll.below(40), 8 * (1 + roll.below(roll.pick({4, 300})))}, 1);
    check_four_stages<true>(roll, run, r, roll.one_in(4) ? roll.place(r.shape) : layout(r.shape));
  });
  CHECK(kernels.count("rows and columns") == 1);
}

TEST_CASE("a row is read once in a warp, a block or a cluster, and a longer one takes a pass for each stage") {
  for (const int64_t length : {64, 4096, 131072, 1 << 20}) {
    // explain reads nothing, and puts its scratch at that address.
    const sw::view x(sw::detail::unused_address<bfloat16>() - (int64_t{1} << 32), {512, length});
    const sw::view rows(reinterpret_cast<float*>(x.data() + x.size()), {512});
    const auto plan =
        sw::rowwise(sw::explain, WithoutColumns{}, sw::axes{1}, sw::outputs(x, sw::per_row(rows)), x, 2.0F);
    CHECK((plan.launches.size() == 1) == (length < 1 << 20));
    CHECK((plan.launches[0].kernel == "rows" && plan.launches[0].cluster > 1) == (length == 131072));
  }
#ifndef __SANITIZE_ADDRESS__  // the simulator is slow
  dice roll(1);
  runner run;
  for (const int64_t length : {4096, 131072, 1 << 20})
    check_four_stages<false>(roll, run, reduction({3, length}, 1), layout{3, length});
#endif
}

TEST_CASE("the first and second derivatives of three stages agree with differences") {
  using F = ThreeSmoothStages;
  const auto kernels = for_seeds(is_simulated ? 20 : 70, [](dice& roll, runner& run) {
    const bool is_plain = roll.one_in(2);
    const reduction r = is_plain ? reduction({1 + roll.below(9), 2 * (1 + roll.below(300))}, 1) : reduction(roll, true);
    sw::dims columns = r.shape;
    for (int axis = 0; axis < r.shape.size(); ++axis) columns[axis] = r.kept[axis] == 1 ? r.shape[axis] : 1;
    const auto drawn = [&](const sw::dims& shape) {
      return array<double>(is_plain ? shape : roll.place(shape), roll.normal(shape, 0.3));
    };
    const auto x = drawn(r.shape), w = drawn(columns), vx = drawn(r.shape), vw = drawn(columns);
    const auto gy = drawn(r.shape), gz = drawn(r.out_shape);
    const array<double> y(r.shape), z(r.out_shape), dx(r.shape), dw(columns);
    const array<sw::state_of<F, double, double>> state(r.out_shape);
    const smooth_reference reference{r, columns, gy.values(), gz.values()};
    const auto at = [&](const array<double>& ax, const array<double>& aw, double a, double v) {
      return reference(moved(moved(x.values(), ax.values(), a), vx.values(), v),
                       moved(moved(w.values(), aw.values(), a), vw.values(), v));
    };
    const auto outputs_times_gradients = [&] { return dot(y.values(), gy.values()) + dot(z.values(), gz.values()); };
    const auto check = [&](double actual, long double expected, double tolerance) {
      check_close({actual}, {static_cast<double>(expected)}, tolerance,
                  tolerance * static_cast<double>(size_of(r.shape)));
    };

    compact_runner::rowwise(sw::saving(F{}), r.axes,
                            sw::outputs(y.view(), sw::per_row(z.view()), sw::per_row(state.view())), x.in(), w.in());
    check(outputs_times_gradients(), at(vx, vw, 0, 0), 1e-12);
    constexpr double h = 1e-6;
    const long double slope = (at(vx, vw, 0, h) - at(vx, vw, 0, -h)) / (2 * h);
    compact_runner::rowwise(sw::tangent(F{}), r.axes, sw::outputs(y.view(), sw::per_row(z.view())), x.in(), w.in(),
                            state.in(), vx.in(), vw.in());
    check(outputs_times_gradients(), slope, 1e-7);
    const auto gradients = sw::outputs(dx.view(), sw::reduced(sw::sum, dw.view()));
    run.rowwise(sw::backward(F{}), r.axes, gradients, x.in(), w.in(), state.in(), gy.in(), sw::per_row(gz.in()));
    check(dot(dx.values(), vx.values()) + dot(dw.values(), vw.values()), slope, 1e-7);

    const auto ux = drawn(r.shape), uw = drawn(columns);
    compact_runner::rowwise(sw::backward(sw::tangent(F{})), r.axes, gradients, x.in(), w.in(), state.in(), vx.in(),
                            vw.in(), gy.in(), sw::per_row(gz.in()));
    constexpr double k = 1e-4;
    check(dot(dx.values(), ux.values()) + dot(dw.values(), uw.values()),
          (at(ux, uw, k, k) - at(ux, uw, k, -k) - at(ux, uw, -k, k) + at(ux, uw, -k, -k)) / (4 * k * k), 1e-5);
  });
  CHECK(kernels.count("rows and columns") == 1);
}
