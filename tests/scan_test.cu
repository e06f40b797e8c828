// sw::scan on every layout, against a reference that takes one term after another; and its derivatives, against
// differences.
#include <map>
#include <stridewise/gradients.cuh>
#include <stridewise/graph.hpp>

#include "../examples/functors.cuh"
#include "support/compact_runner.cuh"
#include "support/ragged.cuh"
#ifdef __CUDACC__
#include "support/green_context.cuh"
#endif

using namespace test;

namespace {

struct Wave {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T by) const {
    return sw::sin(x * by);
  }
};

struct Gated {
  static constexpr auto reducer = sw::linear_recurrence;
  template <class T>
  STRIDEWISE_FN auto term(T gate, T x, T start) const {
    return cuda::std::tuple{sw::sigmoid(gate), x, start};
  }
  template <class T>
  STRIDEWISE_FN T operator()(T h, T /*gate*/, T x, T /*start*/) const {
    return h * h * x;
  }
};

struct Unstarted {
  static constexpr auto reducer = sw::linear_recurrence;
  template <class T>
  STRIDEWISE_FN auto term(T a, T b, T /*scale*/) const {
    return cuda::std::tuple{a, b};
  }
  template <class T>
  STRIDEWISE_FN T operator()(T h, T /*a*/, T /*b*/, T scale) const {
    return h * scale;
  }
};

/// Calls `step(i, previous)` for each element in a scan's order. `previous` is -1 at the start of a row, and an element
/// whose row is -1 is left out.
template <class Step>
void in_order(const std::vector<int64_t>& rows, bool is_reversed, const Step& step) {
  std::map<int64_t, int64_t> last;
  for (size_t count = 0; count < rows.size(); ++count) {
    const auto i = static_cast<int64_t>(is_reversed ? rows.size() - 1 - count : count);
    if (rows[i] >= 0) step(i, std::exchange(last.try_emplace(rows[i], -1).first->second, i));
  }
}

/// Factors of 1 and -1, and now and then a 0, keep whole numbers whole.
std::vector<double> factors(dice& roll, const sw::dims& shape) {
  std::vector<double> values(size_of(shape));
  for (double& each : values) each = roll.one_in(400) ? 0 : roll.pick({-1, 1});
  return values;
}

std::vector<double> recurrence(const std::vector<int64_t>& rows, bool is_reversed, const std::vector<double>& a,
                               const std::vector<double>& b, const std::vector<double>& starts = {}) {
  std::vector<double> h(b.size());
  in_order(rows, is_reversed, [&](int64_t i, int64_t previous) {
    h[i] = a[i] * (previous >= 0 ? h[previous] : starts.empty() ? 0 : starts[i]) + b[i];
  });
  return h;
}

}  // namespace

TEST_CASE("a recurrence keeps its order along any axes of any layout") {
  const auto kernels = for_seeds(is_slow() ? 60 : 600, [](dice& roll, runner& run) {
    run.tune.scan = roll.small_scan_tuning();
    const reduction r(roll);
    const std::vector<double> a = factors(roll, r.shape);
    const std::vector<double> b = roll.whole_numbers(r.shape, -9, 9);
    const layout shared = roll.place(r.shape);
    const auto place = [&] { return roll.one_in(4) ? roll.place(r.shape) : shared; };
    const array<bfloat16> of_a(place(), converted<bfloat16>(a));
    const array<float> h(place(), converted<float>(b));
    run.scan(sw::linear_recurrence, r.axes, h.view(), of_a.in(), h.in());
    check_equal(h.doubles(), recurrence(sources_of(r.kept, r.shape), false, a, b));
  });
  CHECK(kernels == std::set<std::string>{"scan", "packed scan", "column scan"});
}

TEST_CASE("long rows, forward and flipped, with several results and an input of .then") {
  const auto kernels = for_seeds(is_slow() ? 6 : 60, [](dice& roll, runner& run) {
    run.tune.scan = roll.small_scan_tuning();
    run.tune.scan.threads = 32;
    const sw::dims shape{roll.pick({1, 2}), roll.pick({520, 1031, 4400}), roll.pick({1, 1, 3})};
    const bool is_flipped = roll.one_in(2);
    const std::vector<double> values = roll.whole_numbers(shape, -99, 99);
    const array<float> x(shape, converted<float>(values));
    const array<float> sums(shape);
    const array<int32_t> where(shape);
    const auto turned = [&](auto view) { return is_flipped ? view.flip(1) : view; };
    run.scan(sw::exclusive(sw::fuse(sw::sum.then(Add{}, turned(x.in())), sw::argmax.with_count().then(Add{}))),
             sw::axes{1}, sw::outputs(turned(sums.view()), turned(where.view())), turned(x.in()));

    // With the term itself added, an exclusive sum is an inclusive one.
    const auto rows = sources_of({shape[0], 1, shape[2]}, shape);
    check_equal(sums.doubles(), recurrence(rows, is_flipped, std::vector<double>(values.size(), 1), values));
    std::vector<double> actual = where.doubles();
    std::vector<double> expected(values.size());
    std::vector<int64_t> best(values.size());
    std::vector<int64_t> positions(values.size());
    in_order(rows, is_flipped, [&](int64_t i, int64_t previous) {
      positions[i] = previous < 0 ? 0 : positions[previous] + 1;
      best[i] = previous < 0 || values[i] > values[best[previous]] ? i : best[previous];
      expected[i] = previous < 0 ? actual[i] : static_cast<double>(positions[best[previous]] + positions[i]);
    });
    check_equal(actual, expected);
  });
  CHECK(kernels == std::set<std::string>{"scan", "packed scan"});
}

TEST_CASE("segments, each from its own starting state, in both directions") {
  const auto kernels = for_seeds(is_slow() ? 30 : 300, [](dice& roll, runner& run) {
    run.tune.scan = roll.small_scan_tuning();
    const ragged r(roll);
    const std::vector<double> a = factors(roll, r.shape);
    const std::vector<double> starts = roll.whole_numbers(r.shape, -9, 9);
    const array<float> of_a(roll.place(r.shape), converted<float>(a));
    const array<float> b(roll.place(r.shape), converted<float>(r.values));
    const array<float> start(roll.place(r.shape), converted<float>(starts));
    const array<float> h(roll.place(r.shape));
    const auto scan = sw::running(sw::linear_recurrence);
    run.scan(scan, r.segments(), h.view(), of_a.in(), b.in(), start.in());
    check_equal(h.doubles(), recurrence(r.results, false, a, r.values, starts));
    run.scan(scan.reversed(), r.segments(), h.view(), of_a.in(), b.in(), start.in());
    check_equal(h.doubles(), recurrence(r.results, true, a, r.values, starts));
  });
  CHECK(kernels == std::set<std::string>{"scan", "column scan"});
}

TEST_CASE("a first factor is not used, and a later one that is not finite shows wherever it lies") {
  constexpr int64_t side = 40;
  std::vector<double> a(side * side, 1);
  std::vector<double> expected;
  for (int64_t row = 0; row < side; ++row) {
    a[row * side] = a[row * side + row] = row % 2 == 0 ? infinity : double{NAN};
    for (int64_t i = 0; i < side; ++i) expected.push_back(row == 0 || i < row ? 0 : double{NAN});
  }
  const array<bfloat16> of_a(layout{side, side}, converted<bfloat16>(a));
  const array<float> zeros(layout{side, side}, std::vector<float>(a.size()));
  const array<float> h(layout{side, side});
  runner().scan(sw::linear_recurrence, sw::axes{1}, h.view(), of_a.in(), zeros.in());
  check_equal(h.doubles(), expected);
}

TEST_CASE("complex factors, and factors whose product overflows") {
  using complex = cuda::std::complex<float>;
  const array<complex> turns(layout{4});
  compact_runner::scan(sw::linear_recurrence, sw::axes{0}, turns.view(), complex(0, 1), 1.0F);
  CHECK(turns.values() == std::vector<complex>{{1, 0}, {1, 1}, {0, 1}, {0, 0}});

  std::vector<float> late(5000);
  late.back() = 3;
  const array<float> h(late);
  compact_runner::scan(sw::linear_recurrence, sw::axes{0}, h.view(), 4.0F, h.in());
  CHECK(h.values() == late);
}

namespace {

/// A scan of three inputs along their last axis, its tangent by the first, and its gradients by the first and the last.
struct derivatives {
  std::vector<double> results;
  std::vector<double> tangents;
  std::vector<double> gradients[2];

  template <class F>
  derivatives(const F& f, const sw::dims& shape, const std::vector<double> (&given)[3],
              const std::vector<double>& rate) {
    const array<double> x(shape, given[0]);
    const array<double> y(shape, given[1]);
    const array<double> z(shape, given[2]);
    const array<double> rates(shape, rate);
    const array<double> out[] = {array<double>(shape), array<double>(shape), array<double>(shape),
                                 array<double>(shape)};
    const array<sw::state_of<decltype(sw::running(f)), double, double, double>> state(shape);
    const sw::axes last{-1};
    compact_runner::scan(sw::saving(f), last, sw::outputs(out[0].view(), state.view()), x.in(), y.in(), z.in());
    compact_runner::scan(sw::tangent<0>(f), last, out[1].view(), x.in(), y.in(), z.in(), state.in(), rates.in());
    compact_runner::scan(sw::backward<0, 2>(f), last, sw::outputs(out[2].view(), out[3].view()), x.in(), y.in(), z.in(),
                         state.in(), rates.in());
    results = out[0].doubles();
    tangents = out[1].doubles();
    for (const int k : {0, 1}) gradients[k] = out[2 + k].doubles();
  }
};

/// Both modes against differences of `reference(inputs)`, which gives the results.
template <class F, class Reference>
void check_derivatives(const F& f, const Reference& reference) {
  dice roll(1);
  const sw::dims shape{2, 70};
  std::vector<double> given[] = {roll.normal(shape), roll.normal(shape), roll.normal(shape)};
  given[0][5] = 0;
  const std::vector<double> rate = roll.normal(shape);
  const derivatives found(f, shape, given, rate);
  check_close(found.results, reference(given), 1e-12, 1e-12);

  const auto moved = [&](int input, const std::vector<double>& direction) {
    const auto at = [&](double step) {
      std::vector<double> own[] = {given[0], given[1], given[2]};
      for (size_t i = 0; i < direction.size(); ++i) own[input][i] += step * direction[i];
      return reference(own);
    };
    std::vector<double> slopes = at(1e-6);
    const std::vector<double> behind = at(-1e-6);
    for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - behind[i]) / 2e-6;
    return slopes;
  };
  check_close(found.tangents, moved(0, rate), 1e-6, 1e-6);
  for (const int k : {0, 1}) {
    std::vector<double> expected;
    for (size_t i = 0; i < rate.size(); ++i) {
      std::vector<double> one(rate.size());
      one[i] = 1;
      expected.push_back(std::inner_product(rate.begin(), rate.end(), moved(2 * k, one).begin(), 0.0));
    }
    check_close(found.gradients[k], expected, 1e-6, 1e-6);
  }
}

struct Term {
  template <class T>
  STRIDEWISE_FN T operator()(T x, T y, T z) const {
    return x * (y + z);
  }
};

/// The reference of a reducer of `Term`, given what it makes of its result and a term.
template <class Next>
auto of_terms(const Next& next, bool is_reversed = false) {
  return [=](const auto& in) {
    std::vector<double> results(in[0].size());
    in_order(sources_of({2, 1}, {2, 70}), is_reversed, [&](int64_t i, int64_t previous) {
      const double term = Term{}(in[0][i], in[1][i], in[2][i]);
      results[i] = previous < 0 ? term : next(results[previous], term);
    });
    return results;
  };
}

}  // namespace

TEST_CASE("derivatives of sum, prod with a zero, logsumexp and max") {
  check_derivatives(sw::running(sw::sum.of(Term{})).reversed(), of_terms(std::plus{}, true));
  check_derivatives(sw::prod.of(Term{}), of_terms(std::multiplies{}));
  check_derivatives(sw::logsumexp.of(Term{}),
                    of_terms([](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }));
  check_derivatives(sw::max.of(Term{}), of_terms([](double a, double b) { return std::max(a, b); }));
}

TEST_CASE("derivatives through .then, in an exclusive scan too, and a row functor with a starting state") {
  check_derivatives(sw::exclusive(sw::sum.of(Term{})).then(Wave{}, 0.5), [](const auto& in) {
    std::vector<double> sums = of_terms(std::plus{})(in);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = std::sin(0.5 * (sums[i] - Term{}(in[0][i], in[1][i], in[2][i])));
    return sums;
  });
  check_derivatives(sw::prod.of(Term{}).then(Wave{}, 0.5), [](const auto& in) {
    std::vector<double> products = of_terms(std::multiplies{})(in);
    for (double& each : products) each = std::sin(0.5 * each);
    return products;
  });
  check_derivatives(Gated{}, [](const auto& in) {
    std::vector<double> gates;
    for (const double each : in[0]) gates.push_back(1 / (1 + std::exp(-each)));
    std::vector<double> h = recurrence(sources_of({2, 1}, {2, 70}), false, gates, in[1], in[2]);
    for (size_t i = 0; i < h.size(); ++i) h[i] *= h[i] * in[1][i];
    return h;
  });
}

TEST_CASE("derivatives of logsumexp where the first terms are -inf") {
  const std::vector<double> terms{-infinity, -infinity, 0, -infinity, std::log(3.0)};
  const derivatives found(sw::logsumexp.of(Term{}), {5}, {terms, {1, 1, 1, 1, 1}, {0, 0, 0, 0, 0}}, {1, 2, 4, 8, 16});
  check_close(found.tangents, {1, 2, 4, 4, 0.25 * 4 + 0.75 * 16}, 1e-14);
  check_close(found.gradients[0], {1, 2, 4 + 8 + 0.25 * 16, 0, 0.75 * 16}, 1e-14);
}

TEST_CASE("derivatives of a product that starts or ends with infinity") {
  const auto product = [](const std::vector<double>& terms) {
    return derivatives(sw::prod.of(Term{}), {2}, {terms, {1, 1}, {0, 0}}, {1, 1});
  };
  check_equal(product({infinity, 2}).tangents, {1, infinity});
  check_equal(product({2, infinity}).gradients[0], {infinity, 2});
}

TEST_CASE("derivatives of a product whose runs leave the range") {
  const auto check = [](const auto& f, const std::vector<double>& terms, const std::vector<double>& rate,
                        const std::vector<double>& gradients, const std::vector<double>& tangents) {
    const std::vector<double> ones(terms.size(), 1);
    const derivatives found(f, {static_cast<int64_t>(terms.size())}, {terms, ones, std::vector<double>(terms.size())},
                            rate);
    check_close(found.gradients[0], gradients, 1e-14);
    check_close(found.tangents, tangents, 1e-14);
  };
  const auto product = sw::prod.of(Term{});
  check(product, {1e-200, 1e-200, 1e200, 1e200}, {0, 0, 0, 1}, {1e200, 1e200, 1e-200, 1e-200}, {0, 0, 0, 1e-200});
  check(product, {1e200, 1e200, 1e-200, 1e-200}, {0, 0, 0, 1}, {1e-200, 1e-200, 1e200, 1e200}, {0, 0, 0, 1e200});
  check(product, {1, 0, 1e200, 1e200}, {1, 0, 0, 1}, {1, infinity, 0, 0}, {1, 0, 0, 0});
  check(sw::exclusive(product), {1e200, 1e200, 1e-200, 1e-200, 5}, {1, 0, 0, 0, 1}, {1e-200, 1e-200, 1e200, 1e200, 0},
        {0, 1, 1e200, 1, 1e-200});
}

TEST_CASE("the gradient of a long product in float, which falls far out of range and comes back") {
  constexpr int64_t half = 1100;
  std::vector<double> terms(half, 0x1p-100);
  terms.resize(2 * half, 0x1p100);
  std::vector<float> last(2 * half);
  last.back() = 1;
  const array<float> x(converted<float>(terms));
  const array<float> dy(last);
  const array<float> out(x.shape());
  const array<sw::state_of<decltype(sw::running(sw::prod)), float>> state(x.shape());
  runner().scan(sw::saving(sw::prod), sw::axes{0}, sw::outputs(out.view(), state.view()), x.in());
  runner().scan(sw::backward(sw::prod), sw::axes{0}, out.view(), x.in(), state.in(), dy.in());
  check_equal(out.doubles(), {terms.rbegin(), terms.rend()});

  for (const int64_t exponent : {int64_t{-3}, (int64_t{5} << 32) + 7, -(int64_t{90} << 31) - 7}) {
    const auto kept = sw::detail::before_product<float>::from({-0.75F, exponent}).product();
    CHECK((kept.fraction == -0.75F && kept.exponent == exponent));
  }
}

TEST_CASE("derivatives of logsumexp beside terms so large that the logarithm is rounded away") {
  for (const double each : {-1e18, 1e300}) {
    const derivatives found(sw::logsumexp.of(Term{}), {3}, {{each, each, each}, {1, 1, 1}, {0, 0, 0}}, {0, 0, 3});
    check_close(found.gradients[0], {1, 1, 1}, 1e-14);
    check_close(found.tangents, {0, 0, 1}, 1e-14);
  }
}

TEST_CASE("derivatives of a recurrence whose first factor is NaN") {
  const derivatives found(Unstarted{}, {2}, {{double{NAN}, 3}, {2, 1}, {1, 1}}, {1, 1});
  check_equal(found.results, {2, 7});
  check_equal(found.tangents, {0, 2});
  check_equal(found.gradients[0], {0, 2});
  check_equal(found.gradients[1], {2, 7});
}

TEST_CASE("a state of -0 does not start a row again") {
  const derivatives found(Gated{}, {2}, {{0, 0}, {-0.0, 3}, {-0.0, 5}}, {1, 1});
  check_close(found.gradients[1], {4.5, 0}, 1e-14);
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
TEST_CASE("a batch-invariant row has the same bits among others, and a graph's node scans again" *
          doctest::test_suite("not_on_the_host")) {
  const sw::dims shape{3, 2501};
  const array<float> x(shape, converted<float>(dice(0).normal(shape)));
  const array<float> all(shape);
  const array<float> alone(layout{1, 2501});
  sw::context where(cudaStream_t{});
  where.batch_invariant = true;
  sw::scan(where, sw::sum, sw::axes{1}, all.view(), x.in());
  sw::scan(where, sw::sum, sw::axes{1}, alone.view(), x.in().slice(0, 2, 3));
  const std::vector<double> expected = all.doubles();
  check_equal(alone.doubles(), {expected.end() - 2501, expected.end()});

  sw::graph graph;
  graph.add_scan({}, sw::sum, sw::axes{1}, all.view(), x.in());
  sw::executable_graph ready(std::move(graph));
  for (int replay = 0; replay < 2; ++replay) {
    memory::copy(all.view().data(), x.in().data(), expected.size() * sizeof(float));
    ready.launch(cudaStream_t{});
    check_close(all.doubles(), expected, 0, 1e-3);
  }
}
#endif

#ifdef __CUDACC__
namespace {

struct Noise {
  STRIDEWISE_FN float operator()(uint32_t bits) const { return static_cast<float>(bits) * 0x1p-31F - 1; }
};

struct Differ {
  STRIDEWISE_FN bool operator()(float a, float b) const { return a != b; }
};

/// A term that repeats every four, and the error of a result in units of its bound. `Kind` says which scan.
template <int Kind>
struct Periodic {
  STRIDEWISE_FN float operator()(int64_t i) const { return 0.1F * static_cast<float>(i % 4 + 1); }

  STRIDEWISE_FN double operator()(float result, int64_t i) const {
    constexpr double u = 0x1p-24;
    double total = 0;
    for (int64_t j = 0; j < 4; ++j) {
      const int64_t count = (i + 4 - j) / 4;
      total += static_cast<double>(count) * (Kind == 1 ? ::exp(double{(*this)(j)}) : double{(*this)(j)});
    }
    if (Kind == 0) return ::fabs(result - total) / (64 * u * total);
    return ::fabs(result - ::log(total)) / (256 * u + u * ::fabs(::log(total)));
  }
};

}  // namespace

TEST_CASE("the same bits on every run, on a few SMs and beside other streams" *
          doctest::test_suite("not_on_the_host")) {
  if (is_light) return;
  constexpr int64_t count = 1 << 23;
  const memory held(5 * count * sizeof(float));
  const auto part = [&](int which, int64_t columns) {
    return sw::view(held.as<float>() + which * count, {count / columns, columns});
  };
  const green_stream few;
  const stream others[2];
  const array<bool> differs(scalar());
  sw::elementwise(cudaStream_t{}, Noise{}, part(0, 1), sw::random_bits(1, 0));
  for (const int64_t columns : {1, 2, 256}) {
    sw::scan(cudaStream_t{}, sw::sum, sw::axes{0}, part(1, columns), sw::view<const float>(part(0, columns)));
    require(cudaDeviceSynchronize());
    int which = 2;
    for (cudaStream_t on : {few.handle, others[0].handle, others[1].handle})
      sw::scan(on, sw::sum, sw::axes{0}, part(which++, columns), sw::view<const float>(part(0, columns)));
    require(cudaDeviceSynchronize());
    compact_runner::reduce(sw::any.of(Differ{}), sw::all_axes, differs.view(), part(1, 1).reshape({count}),
                           sw::view(part(2, 1).data(), {3, count}));
    CHECK(!differs.values()[0]);
  }
}

TEST_CASE("2^30 terms stay within the bounds" * doctest::test_suite("not_on_the_host")) {
  if (is_light) return;
  constexpr int64_t count = 1 << 30;
  const memory held(count * sizeof(float));
  const sw::view results(held.as<float>(), {count});
  const array<double> worst(scalar());
  const auto check = [&](const auto& reducer, const auto& periodic) {
    sw::scan(cudaStream_t{}, reducer.of(periodic), sw::axes{0}, results, sw::index(0));
    compact_runner::reduce(sw::max.of(periodic), sw::all_axes, worst.view(), results, sw::index(0));
    CHECK(worst.values()[0] < 1);
  };
  check(sw::sum, Periodic<0>{});
  check(sw::logsumexp, Periodic<1>{});
}
#endif

TEST_CASE("mistakes are refused before anything is written") {
  const array<float> x(layout{2, 4}, std::vector<float>(8));
  const auto scan = [](const sw::view<float>& into, const sw::view<const float>& from, int64_t axis) {
    compact_runner::scan(sw::sum, sw::axes{axis}, into, from);
  };
  const array<float> y(layout{2, 4});
  CHECK_REFUSED(scan(y.view().slice(1, 0, 1), x.in(), 1), "must have the whole broadcast shape");
  CHECK_REFUSED(scan(y.view(), y.in().flip(1), 1), "overlap");
  CHECK_REFUSED(scan(y.view(), x.in(), 2), "out of range");
  scan(y.view().slice(1, 0, 0), x.in().slice(1, 0, 0), 1);
  CHECK(y.is_untouched());
}

// It spoils the context, so CMakeLists.txt runs it alone, and reads what the kernel prints.
TEST_CASE("a scan stops at offsets that fall" * doctest::skip()) {
  const array<int32_t> offsets(std::vector<int32_t>{0, 2, 1});
  const array<float> y(layout{3});
  compact_runner::scan(sw::sum, sw::segments(0, offsets.in()), y.view(), 1.0F);
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}
