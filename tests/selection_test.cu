// sw::top_k and sw::cutoff on every layout, against a sort; a router's derivatives, against formulas; and the samplers'
// distributions.
#include <map>
#include <stridewise/gradients.cuh>
#include <stridewise/ops/sampling.cuh>

#include "../examples/functors.cuh"
#include "support/compact_runner.cuh"
#include "support/random.cuh"

using namespace test;

namespace {

/// The elements of each row, in C order.
std::map<int64_t, std::vector<int64_t>> rows_of(const sw::dims& kept, const sw::dims& shape) {
  std::map<int64_t, std::vector<int64_t>> rows;
  int64_t element = 0;
  for (const int64_t row : sources_of(kept, shape)) rows[row].push_back(element++);
  return rows;
}

std::vector<int64_t> best_first(const std::vector<int64_t>& row, const std::vector<double>& keys) {
  std::vector<int64_t> positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  const auto rank = [&](int64_t position) {
    const double key = keys[row[position]];
    return std::tuple{!std::isnan(key), std::isnan(key) ? 0 : -key, position};
  };
  std::sort(positions.begin(), positions.end(), [&](int64_t a, int64_t b) { return rank(a) < rank(b); });
  return positions;
}

/// Few or many different ones, in order or not, and now and then at the ends of the range.
std::vector<double> keys_for(dice& roll, const sw::dims& shape) {
  const int most = roll.pick({0, 2, 250});
  std::vector<double> keys = roll.whole_numbers(shape, -most, most);
  if (roll.one_in(4)) std::sort(keys.begin(), keys.end());
  const int64_t rarity = roll.pick({2, 50, 1 << 30});
  for (double& each : keys)
    each = roll.one_in(rarity) ? roll.pick({-infinity, -infinity, infinity, -0.0, -double{NAN}}) : each;
  return keys;
}

sw::dims with_extent(sw::dims shape, int axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

template <class T, class Runner>
void check_top_k(dice& roll, Runner& run, const layout& place, const sw::dims& shape, int axis, int64_t k) {
  const array<T> x(place, converted<T>(keys_for(roll, shape)));
  const sw::dims narrow = with_extent(shape, axis, k);
  const array<T> values(roll.place(narrow));
  const array<int64_t> positions(roll.place(narrow));
  run.reduce(sw::top_k(k), sw::axes{axis}, sw::outputs(values.view(), positions.view()), x.in());

  const std::vector<double> keys = x.doubles();
  std::vector<double> expected[] = {std::vector<double>(size_of(narrow)), std::vector<double>(size_of(narrow))};
  const auto results = rows_of(with_extent(shape, axis, 1), narrow);
  for (const auto& [number, row] : rows_of(with_extent(shape, axis, 1), shape)) {
    const std::vector<int64_t> best = best_first(row, keys);
    for (int64_t rank = 0; rank < k; ++rank) {
      expected[0][results.at(number)[rank]] = keys[row[best[rank]]];
      expected[1][results.at(number)[rank]] = static_cast<double>(best[rank]);
    }
  }
  check_equal(values.doubles(), expected[0]);
  check_equal(positions.doubles(), expected[1]);
}

struct Above {
  static constexpr auto reducer = sw::cutoff;
  template <class Key, class T>
  STRIDEWISE_FN auto operator()(Key least, Key key, T /*weight*/, T /*budget*/) const {
    return cuda::std::tuple{key >= least, least};
  }
};

/// The experts are chosen by score and bias, and weighed by a softmax of their scores.
struct Router {
  int64_t k;
  constexpr auto reducer() const { return sw::stages(sw::top_k(k), sw::logsumexp); }

  template <class T>
  STRIDEWISE_FN T term(T x, T bias) const {
    return x + bias;
  }
  template <class T>
  STRIDEWISE_FN T term(T /*key*/, int64_t /*expert*/, T x, T /*bias*/) const {
    return x;
  }
  template <class T>
  STRIDEWISE_FN auto operator()(T /*key*/, int64_t expert, T log_sum, T x, T /*bias*/) const {
    return cuda::std::tuple{sw::exp(x - log_sum), expert};
  }
};

/// The squares of the best three, and for each row the median of those keys times the best one.
struct SquaresAndSpread {
  static constexpr auto reducer = sw::stages(sw::top_k(3), sw::cutoff);
  template <class T>
  STRIDEWISE_FN auto term(T key, int64_t /*position*/, T /*x*/) const {
    return cuda::std::tuple{key, 1, 2};
  }
  template <class T>
  STRIDEWISE_FN auto operator()(T key, int64_t /*position*/, T median, T /*x*/) const {
    return cuda::std::tuple{key * key, median * key};
  }
};

struct ByMedianSquare {
  static constexpr auto reducer = sw::cutoff;
  template <class T>
  STRIDEWISE_FN auto term(T x) const {
    return cuda::std::tuple{x * x, 1, 3};
  }
  template <class T>
  STRIDEWISE_FN T operator()(T median, T x) const {
    return median * x;
  }
};

/// The median of the best five, and where the greatest of the rest of those lies.
struct AmongFive {
  static constexpr auto reducer = sw::stages(sw::top_k(5), sw::cutoff, sw::argmax);
  STRIDEWISE_FN auto term(int key, int64_t /*position*/, int /*x*/) const { return cuda::std::tuple{key, 1, 3}; }
  STRIDEWISE_FN int term(int key, int64_t /*position*/, int median, int /*x*/) const {
    return key < median ? key : -99;
  }
  STRIDEWISE_FN auto operator()(int /*key*/, int64_t /*position*/, int median, int64_t next, int /*x*/) const {
    return cuda::std::tuple{median, next};
  }
};

/// Checks the tokens' counts to five deviations. `draw` gets rows that are all `logits`.
template <class Draw>
void check_distribution(const std::vector<float>& logits, std::vector<double> odds, const Draw& draw) {
  const int64_t rows = is_slow() && on_gpu ? 40 : on_gpu ? 8000 : 1500;
  const array<float> x(logits);
  const array<int32_t> tokens(layout{rows});
  draw(sw::per_row(tokens.view()), x.in().broadcast_to({rows, static_cast<int64_t>(logits.size())}));
  const std::vector<double> drawn = tokens.doubles();
  const double total = std::accumulate(odds.begin(), odds.end(), 0.0);
  for (size_t token = 0; token < odds.size(); ++token) {
    const double mean = static_cast<double>(rows) * odds[token] / total;
    const auto count = static_cast<double>(std::count(drawn.begin(), drawn.end(), static_cast<double>(token)));
    CAPTURE(token);
    CHECK(std::abs(count - mean) <= 5 * std::sqrt(mean * (1 - odds[token] / total)));
  }
}

}  // namespace

TEST_CASE("top_k along any axis of any layout") {
  const auto kernels = for_seeds(is_slow() ? 30 : 400, [](dice& roll, runner& run) {
    sw::dims shape = roll.shape(is_slow() ? 300 : 6000);
    if (shape.size() == 0 || size_of(shape) == 0) shape = {2, 8};
    const auto axis = static_cast<int>(roll.one_in(2) ? shape.size() - 1 : roll.below(shape.size()));
    const int64_t k = 1 + roll.below(std::min<int64_t>(shape[axis], roll.pick({4, 2048})));
    check_top_k<bfloat16>(roll, run, roll.place(shape), shape, axis, k);
  });
  CHECK(kernels == std::set<std::string>{"selection", "packed selection"});
}

TEST_CASE("top_k of long rows, in splits, up to the greatest k") {
  for_seeds(is_slow() ? 6 : 60, [](dice& roll, runner& run) {
    run.tune.selection.top_k_threads = roll.pick({32, 64, 256});
    run.tune.selection.split_terms = roll.pick({512, 16384});
    run.tune.selection.split_terms_per_kept = 1;
    const sw::dims shape{roll.pick({1, 2}), roll.pick({2048, 4099, 5000}) * (is_slow() ? 1 : roll.pick({1, 50}))};
    const int64_t k = roll.pick({1, 7, 50, is_slow() ? 130 : 2048});
    if (roll.one_in(3)) check_top_k<double>(roll, run, shape, shape, 1, k);
    else check_top_k<bfloat16>(roll, run, shape, shape, 1, k);
  });
  const sw::view<float> none(sw::detail::unused_address<float>(), {1 << 22});
  CHECK(sw::reduce(sw::explain, sw::top_k(9), sw::all_axes, sw::outputs(none.slice(0, 0, 9), none.slice(0, 9, 18)),
                   none.slice(0, 20, 1 << 22))
            .launches.size() == 2);
}

TEST_CASE("cutoff over any axes of any layout") {
  const auto kernels = for_seeds(is_slow() ? 32 : 400, [](dice& roll, runner& run) {
    run.tune.selection.tiles = roll.pick({1, 2});
    sw::dims shape = roll.one_in(4) ? sw::dims{2, is_slow() ? 1200 : 70000} : roll.shape(is_slow() ? 100 : 6000);
    if (size_of(shape) == 0) shape = {3};
    sw::dims kept = shape;
    sw::dims along;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (roll.one_in(3) && shape[axis] < 1000) continue;
      kept[axis] = 1;
      along.push_back(axis);
    }
    const auto rows = rows_of(kept, shape);
    const std::vector<double> keys = keys_for(roll, shape);
    const std::vector<double> weights = roll.whole_numbers(shape, -1, 6);
    const std::vector<double> budgets = roll.whole_numbers(kept, -1, 3 * static_cast<int>(rows.begin()->second.size()));
    const layout shared = roll.one_in(2) ? roll.place(shape) : layout(shape);
    const array<float> of_keys(shared, converted<float>(keys));
    const array<float> of_weights(shared, converted<float>(weights));
    const array<float> of_budgets(kept, converted<float>(budgets));
    const array<float> mask(shared);
    const array<float> least(roll.place(kept));
    run.tune.selection.cutoff_threads = roll.pick({32, 1024});
    run.tune.selection.split_terms = roll.pick({roll.pick({20, 300}), 16384});
    run.rowwise(Above{}, sw::axes(along), sw::outputs(mask.view(), sw::per_row(least.view())), of_keys.in(),
                of_weights.in(), sw::per_row(of_budgets.in()));

    std::vector<double> expected[] = {keys, budgets};
    for (const auto& [number, row] : rows) {
      double sum = 0;
      for (const int64_t position : best_first(row, keys)) {
        expected[1][number] = keys[row[position]];
        sum += std::max(weights[row[position]], 0.0);
        if (sum >= budgets[number]) break;
      }
      for (const int64_t i : row) expected[0][i] = keys[i] >= expected[1][number];
    }
    check_equal(mask.doubles(), expected[0]);
    check_equal(least.doubles(), expected[1]);
  });
  CHECK(kernels == std::set<std::string>{"selection", "packed selection", "selection in clusters",
                                         "packed selection in clusters"});
}

TEST_CASE("few long rows take a cluster each, with all their stages and gradients") {
  for_seeds(is_slow() ? 3 : 24, [](dice& roll, runner& run) {
    run.tune.selection.cutoff_threads = roll.pick({32, 64});
    run.tune.selection.split_terms = roll.pick({100, 500});
    run.tune.selection.cutoff_cluster = roll.pick({2, 8});
    const int64_t length = roll.pick({1000, 1027});
    std::vector<float> values(length, 1);
    const int64_t third = roll.below(length - 3);
    values[third] = values[length - 3] = 2;
    values[length - 2] = values[length - 1] = 4;
    const array<float> x(values);
    const array<float> y(layout{length});
    const array<sw::state_of<ByMedianSquare, float>> state(scalar());
    run.rowwise(sw::saving(ByMedianSquare{}), sw::axes{0}, sw::outputs(y.view(), sw::per_row(state.view())), x.in());
    compact_runner::rowwise(sw::backward(ByMedianSquare{}), sw::axes{0}, y.view(), x.in(), state.in(), 1.0F);
    std::vector<double> expected(length, 4);
    expected[third] += 4 * static_cast<double>(length + 8);
    check_equal(y.doubles(), expected);

    const array<int32_t> token(scalar());
    values[third] = 40;
    const array<float> logits(values);
    run.rowwise(sw::ops::sample{}, sw::axes{0}, sw::per_row(token.view()), logits.in(), 1.0F, 0.9F, 0.0F,
                sw::random_bits(1, 0));
    CHECK(token.values()[0] == third);
  });
  const auto cluster_for = [](int64_t rows) {
    const sw::view<float> none(sw::detail::unused_address<float>(), {rows, 1 << 17});
    const sw::view<int32_t> tokens(sw::detail::unused_address<int32_t>() + none.size(), {rows});
    return sw::rowwise(sw::explain, sw::ops::sample{}, sw::axes{1}, sw::per_row(tokens), none, 1.0F, 0.9F, 0.0F,
                       sw::random_bits(1, 0))
        .launches[0]
        .cluster;
  };
  CHECK(cluster_for(1) == 2);
  CHECK(cluster_for(60) == 2);
  CHECK(cluster_for(500) == 1);
}

TEST_CASE("cutoff of 64-bit keys, with weights at the ends of the range") {
  const array<int64_t> keys(std::vector<int64_t>{INT64_MIN, INT64_MAX, -1, INT64_MAX - 1});
  const array<bool> mask(layout{4});
  const array<int64_t> least(scalar());
  for (const double weight : {5e-324, 0.1, 1e307}) {
    for (const auto& [count, key] : std::map<int, int64_t>{{1, INT64_MAX}, {2, INT64_MAX - 1}, {9, INT64_MIN}}) {
      compact_runner::rowwise(Above{}, sw::all_axes, sw::outputs(mask.view(), sw::per_row(least.view())), keys.in(),
                              sw::cast<double>(weight), sw::cast<double>(count * weight));
      CHECK(least.values()[0] == key);
    }
  }
}

TEST_CASE("later stages see only what a top_k keeps, at its own positions") {
  const array<int32_t> x(std::vector<int32_t>{-7, 4, -2, 9, -3, 0, -8});
  const array<int32_t> median(scalar());
  const array<int64_t> next(scalar());
  compact_runner::rowwise(AmongFive{}, sw::axes{0}, sw::outputs(sw::per_row(median.view()), sw::per_row(next.view())),
                          x.in());
  CHECK(median.values()[0] == 0);
  CHECK(next.values()[0] == 2);
}

TEST_CASE("a router, and its derivatives") {
  const array<double> x(layout{2, 4}, {0, std::log(3.0), 5, -1, 1, 0, 0, 1});
  const array<double> bias(std::vector<double>{0, 0, -9, 0});
  const array<double> weights(layout{2, 2});
  const array<int32_t> experts(layout{2, 2});
  const array<sw::state_of<Router, double, double>> state(layout{2, 2});
  compact_runner::rowwise(sw::saving(Router{2}), sw::axes{1}, sw::outputs(weights.view(), experts.view(), state.view()),
                          x.in(), bias.in());
  check_equal(experts.doubles(), {1, 0, 0, 3});
  check_close(weights.doubles(), {0.75, 0.25, 0.5, 0.5}, 1e-14);

  const array<double> dy(layout{2, 2}, {16, 0, 0, 4});
  const array<double> dx(layout{2, 4});
  compact_runner::rowwise(sw::backward<0>(Router{2}), sw::axes{1}, dx.view(), x.in(), bias.in(), state.in(), dy.in());
  check_close(dx.doubles(), {-3, 3, 0, 0, -1, 0, 0, 1}, 1e-14);
  compact_runner::rowwise(sw::tangent<0>(Router{2}), sw::axes{1}, weights.view(), x.in(), bias.in(), state.in(),
                          dx.in());
  check_close(weights.doubles(), {1.125, -1.125, -0.5, 0.5}, 1e-14);
}

TEST_CASE("the gradient of top_k through .of") {
  constexpr auto largest = sw::top_k(2).of(Square{});
  const array<float> x(layout{3, 1}, {2, 1, -3});
  const array<float> squares(layout{2, 1});
  const array<int32_t> positions(layout{2, 1});
  const array<sw::state_of<decltype(largest), float>> state(layout{2, 1});
  compact_runner::reduce(sw::saving(largest), sw::axes{0}, sw::outputs(squares.view(), positions.view(), state.view()),
                         x.in());
  check_equal(squares.doubles(), {9, 4});
  const array<float> dx(layout{3, 1});
  compact_runner::reduce(sw::backward(largest), sw::axes{0}, dx.view(), x.in(), state.in(), squares.in());
  check_equal(dx.doubles(), {16, 0, -54});
  CHECK_REFUSED(
      compact_runner::reduce(sw::backward(largest), sw::axes{0}, dx.view(), dx.in(), state.in(), squares.in()),
      "no output replaces an input");
}

TEST_CASE("the gradient of a result for each row, after a top_k") {
  const array<float> x(layout{2, 4}, {2, 1, 5, 3, 7, 6, 0, 4});
  const array<float> squares(layout{2, 3});
  const array<float> of_row(layout{2});
  const array<sw::state_of<SquaresAndSpread, float>> state(layout{2, 3});
  compact_runner::rowwise(sw::saving(SquaresAndSpread{}), sw::axes{1},
                          sw::outputs(squares.view(), sw::per_row(of_row.view()), state.view()), x.in());
  check_equal(of_row.doubles(), {15, 42});
  const array<float> d_row(std::vector<float>{100, 1000});
  const array<float> dx(layout{2, 4});
  compact_runner::rowwise(sw::backward(SquaresAndSpread{}), sw::axes{1}, dx.view(), x.in(), state.in(), 1.0F,
                          sw::per_row(d_row.in()));
  check_equal(dx.doubles(), {4, 0, 310, 506, 6014, 7012, 0, 8});
}

TEST_CASE("the gradient of a cutoff goes to the first element with its key") {
  const array<float> x(std::vector<float>{1, 3, -4, 2, -3});
  const array<float> y(layout{5});
  const array<sw::state_of<ByMedianSquare, float>> state(scalar());
  compact_runner::rowwise(sw::saving(ByMedianSquare{}), sw::axes{0}, sw::outputs(y.view(), sw::per_row(state.view())),
                          x.in());
  check_equal(y.doubles(), {9, 27, -36, 18, -27});
  const array<float> dx(layout{5});
  compact_runner::rowwise(sw::backward(ByMedianSquare{}), sw::axes{0}, dx.view(), x.in(), state.in(), 1.0F);
  check_equal(dx.doubles(), {9, 9 - 6, 9, 9, 9});
}

TEST_CASE("the samplers' distributions") {
  const auto logs = [](std::vector<float> odds) {
    for (float& each : odds) each = std::log(each);
    return odds;
  };
  const std::vector<float> logits = logs({1, 8, 0, 2, 0, 4, 0, 1});
  int seed = 0;
  const auto sample = [&](float temperature, float top_p, float min_p) {
    return [=, bits = sw::random_bits(++seed, 0)](const auto& tokens, const auto& x) {
      rowwise(sw::ops::sample{}, sw::axes{1}, tokens, x, temperature, top_p, min_p, bits);
    };
  };
  check_distribution(logits, {1, 8, 0, 2, 0, 4, 0, 1}, sample(1, 1, 0));
  check_distribution(logits, {0, 8, 0, 2, 0, 4, 0, 0}, sample(1, 0.8F, 0));
  check_distribution(logits, {0, 64, 0, 4, 0, 16, 0, 0}, sample(0.5F, 1, 0.05F));
  check_distribution(logs({0, 1, 9, 0}), {0, 1, 1, 0}, sample(INFINITY, 1, 0));
  check_distribution(logs({1, INFINITY, 2, INFINITY}), {0, 1, 0, 1}, sample(1, 0.3F, 0.1F));
  check_distribution(logs({1, 2, 2, 1}), {0, 1, 0, 0}, sample(0, 0.9F, 0));
  check_distribution(logs({3, 3, 3, 3}), {1, 1, 1, 1}, sample(2, 0.1F, 1));
  check_distribution(logs({0, 0, 0, 0, 0, 1e-30F, 0}), {0, 0, 0, 0, 0, 1, 0}, sample(1, 0, 0));

  const auto among = [&](int top_k, float top_p) {
    return [=, bits = sw::random_bits(++seed, 0)](const auto& tokens, const auto& x) {
      compact_runner::rowwise(sw::ops::sample_top_k{}, sw::axes{1}, tokens, x, top_k, 1.0F, top_p, 0.0F, bits);
    };
  };
  check_distribution(logits, {0, 8, 0, 2, 0, 4, 0, 0}, among(3, 1));
  check_distribution(logits, {0, 8, 0, 0, 0, 4, 0, 0}, among(3, 0.8F));
  check_distribution(logits, {1, 8, 0, 2, 0, 4, 0, 1}, among(0, 1));
}

TEST_CASE("mistakes are refused before anything is written") {
  const array<bfloat16> x(layout{2, 3000});
  const array<bfloat16> values(layout{2, 4});
  const array<int64_t> positions(layout{2, 4});
  const auto top = [&](int64_t k, int64_t length, const sw::axes& along) {
    reduce(sw::top_k(k), along, sw::outputs(values.view(), positions.view()), x.in().slice(1, 0, length));
  };
  CHECK_REFUSED(top(4, 3, sw::axes{1}), "sw::top_k(4) is out of range", "have 3 elements");
  CHECK_REFUSED(top(2049, 3000, sw::axes{1}), "the limit is 2048");
  CHECK_REFUSED(top(-1, 3000, sw::axes{1}), "out of range");
  CHECK_REFUSED(top(3, 3000, sw::axes{1}), "expected [2, 3]");
  CHECK_REFUSED(top(4, 3000, sw::axes{0, 1}), "one axis");
  CHECK(values.is_untouched());
}
