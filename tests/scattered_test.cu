// sw::scattered in every layout, against a reference that goes through the ids in order.
#include <stridewise/gradients.cuh>

#include "../examples/functors.cuh"
#include "support/compact_runner.cuh"
#include "support/formats.cuh"
#include "support/indexed.cuh"
#include "support/reduction.cuh"
#include "support/streams.cuh"

using namespace test;

namespace {

struct Greater {
  STRIDEWISE_FN float operator()(float a, float b) const { return sw::maximum(a, b); }
};

struct Thrice {
  STRIDEWISE_FN auto operator()(float x) const { return cuda::std::tuple{x, x, x}; }
};

struct Swapped {
  STRIDEWISE_FN auto operator()(float a, float b) const { return cuda::std::tuple{b, a}; }
};

/// Values, and ids in either width that send them into a table.
class delivery {
 public:
  sw::dims shape;
  sw::dims table_shape;
  std::vector<double> values;
  std::vector<int64_t> targets;  // of each value, in the table's C order; or -1
  int axis;

  delivery(dice& roll, bool are_unique) : shape(roll.shape(3000)), values(roll.whole_numbers(shape, -100, 100)) {
    axis = static_cast<int>(roll.one_in(2) ? 0 : roll.below(shape.size() + 1));
    const int end = std::min(shape.size(), axis + roll.pick({0, 1, 1, 1, 2}));
    sw::dims ids_shape;
    for (int i = axis; i < end; ++i) ids_shape.push_back(shape[i]);
    const int64_t rows =
        (are_unique ? size_of(ids_shape) : 0) + roll.pick({1, 2, 9, size_of(ids_shape) > 99 ? 300 : 3});
    for (int i = 0; i <= shape.size(); ++i) {
      if (i == axis) table_shape.push_back(rows);
      if (i < shape.size() && (i < axis || i >= end)) table_shape.push_back(shape[i]);
    }

    const std::vector<double> ids = draw_ids(roll, ids_shape, rows, are_unique);
    wide_ = std::make_unique<array<int64_t>>(roll.place(ids_shape), converted<int64_t>(ids));
    narrow_ = std::make_unique<array<int32_t>>(roll.place(ids_shape), converted<int32_t>(ids));
    is_wide_ = roll.one_in(2);
    const int64_t inner = c_strides(table_shape)[axis];
    for (int64_t first = 0; first < size_of(table_shape); first += rows * inner) {
      for (const double id : ids) {
        for (int64_t i = 0; i < inner; ++i) targets.push_back(id < 0 ? -1 : first + std::lround(id) * inner + i);
      }
    }
  }

  auto ids() const { return sw::padded(is_wide_ ? sw::any_view(wide_->in()) : sw::any_view(narrow_->in())); }

  /// Over a table of sevens.
  std::vector<double> last_of(const std::vector<double>& given) const {
    std::vector<double> table(size_of(table_shape), 7);
    for (size_t i = 0; i < given.size(); ++i) {
      if (targets[i] >= 0) table[targets[i]] = given[i];
    }
    return table;
  }

  array<bfloat16> sevens(dice& roll) const { return {roll.place(table_shape), converted<bfloat16>(last_of({}))}; }

  /// Those of each element of a table that broadcasts to the whole one.
  std::vector<terms> terms_of(const std::vector<double>& given, const sw::dims& narrow) const {
    std::vector<terms> all(size_of(narrow));
    const std::vector<int64_t> places = sources_of(narrow, table_shape);
    for (size_t i = 0; i < given.size(); ++i) {
      if (targets[i] >= 0) all[places[targets[i]]].push_back(given[i]);
    }
    return all;
  }

 private:
  static std::vector<double> draw_ids(dice& roll, const sw::dims& ids_shape, int64_t rows, bool are_unique) {
    std::vector<double> ids = roll.whole_numbers(ids_shape, 0, static_cast<int>(rows) - 1);
    if (are_unique) {
      std::vector<double> all(rows);
      std::iota(all.begin(), all.end(), 0);
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = std::exchange(all[i + roll.below(rows - i)], all[i]);
    }
    const bool is_skewed = !are_unique && roll.one_in(3);
    const bool is_padded = roll.one_in(3);
    for (double& id : ids) id = is_padded && roll.one_in(4) ? -2 : is_skewed && roll.one_in(2) ? ids[0] : id;
    return ids;
  }

  bool is_wide_;
  std::unique_ptr<array<int64_t>> wide_;
  std::unique_ptr<array<int32_t>> narrow_;
};

}  // namespace

TEST_CASE("a map scatters along any axis, and the last of equal ids wins") {
  auto kernels = for_seeds(150, [](dice& roll, runner& run) {
    run.tune.segments = roll.small_segment_tuning();
    const delivery to(roll, false);
    const array<bfloat16> x(roll.place(to.shape), converted<bfloat16>(to.values));
    const array<bfloat16> table = to.sevens(roll);
    run.elementwise(Same{}, sw::scattered(table.view(), to.axis, to.ids()), x.in());
    check_equal(table.doubles(), to.last_of(to.values));
  });
  CHECK(kernels.erase("ids") == 1);
  CHECK(kernels == map_kernels());
}

TEST_CASE("a row functor scatters by unique ids, with no sort") {
  const auto kernels = for_seeds(150, [](dice& roll, runner& run) {
    const delivery to(roll, true);
    const int rank = to.shape.size();
    const reduction r(to.shape, rank == 0 ? sw::dims{} : sw::dims{roll.one_in(2) ? rank - 1 : roll.below(rank)});
    const array<bfloat16> x(roll.place(to.shape), converted<bfloat16>(to.values));
    const array<bfloat16> table = to.sevens(roll);
    run.rowwise(BelowTheGreatest{}, r.axes, sw::scattered(table.view(), to.axis, sw::unique(to.ids())), x.in());
    const std::vector<double> maxima = r.expected(to.values, max_of);
    std::vector<double> below;
    for (const int64_t row : sources_of(r.kept, to.shape)) below.push_back(to.values[below.size()] - maxima[row]);
    check_equal(table.doubles(), to.last_of(below));
  });
  CHECK(kernels.count("ids") == 0);
  for (const char* kernel : {"rows", "tiled rows", "general"})
    CHECK_MESSAGE(kernels.count(kernel) == 1, doctest::String(kernel));
}

TEST_CASE("a reduced output sums the terms of each row, beside one that is stored") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    run.tune.segments = roll.small_segment_tuning();
    const delivery to(roll, false);
    sw::dims narrow = to.table_shape;
    for (int axis = 0; axis < narrow.size(); ++axis)
      narrow[axis] = axis != to.axis && roll.one_in(4) ? 1 : narrow[axis];
    const array<bfloat16> x(roll.place(to.shape), converted<bfloat16>(to.values));
    const array<bfloat16> y(roll.place(to.shape));
    const array<float> sums(roll.place(narrow));
    const auto summed = sw::reduced(sw::sum, sw::scattered(sums.view(), to.axis, to.ids()));
    run.elementwise(Swapped{}, sw::outputs(summed, y.view()), x.in(), x.in());
    check_equal(sums.doubles(), reduce_each(to.terms_of(to.values, narrow), sum_of));
    check_equal(y.doubles(), to.values);
  });
  CHECK(kernels == std::set<std::string>{"ids", "segments", "packed segments"});
}

TEST_CASE("any reducer, .then in place, and an ordinary reduced output in one call") {
  const array<float> x(layout{4, 2}, {1, 9, 5, 2, 5, 3, 4, 4});
  const array<int32_t> ids(std::vector<int32_t>{2, 0, 0, 2});
  const array<float> table = three_rows();
  const array<int64_t> where(layout{3, 2});
  const array<float> columns(layout{2});
  compact_runner::elementwise(
      Thrice{},
      sw::outputs(sw::reduced(sw::sum.then(Add{}, table.in()), sw::scattered(table.view(), 0, ids.in())),
                  sw::reduced(sw::max, columns.view()),
                  sw::reduced(sw::argmax, sw::scattered(where.view(), 0, ids.in()).if_empty(-1))),
      x.in());
  check_equal(table.doubles(), {11, 7, 3, 4, 10, 19});
  check_equal(columns.doubles(), {5, 9});
  check_equal(where.doubles(), {1, 2, -1, -1, 3, 0});
}

TEST_CASE("a row that no id names stays unchanged, or gets an integer that no double holds") {
  const array<float> x(layout{3, 2}, {0, 20, 7, 0, 3, 1});
  const array<int32_t> ids(std::vector<int32_t>{2, 0, 2});
  const array<float> table = three_rows();
  const array<int64_t> where(layout{3, 2});
  compact_runner::elementwise(
      Swapped{},
      sw::outputs(sw::reduced(sw::max.then(Greater{}, table.in()),
                              sw::scattered(table.view(), 0, ids.in()).if_empty(sw::unchanged)),
                  sw::reduced(sw::argmax, sw::scattered(where.view(), 0, ids.in()).if_empty(INT64_MAX - 1))),
      x.in(), x.in());
  check_equal(table.doubles(), {7, 2, 3, 4, 5, 20});
  CHECK(where.values() == std::vector<int64_t>{1, 1, INT64_MAX - 1, INT64_MAX - 1, 2, 0});
}

TEST_CASE("explain says why a summed scatter goes by the element") {
  float* const memory = sw::detail::unused_address<float>();
  const sw::view ids(reinterpret_cast<const int32_t*>(memory), {64});
  const auto advice = [&](int64_t width, int64_t shift) {
    const auto sums = sw::reduced(sw::sum, sw::scattered(sw::view(memory + 1024, {8, width}), 0, ids));
    return sw::elementwise(sw::explain, Same{}, sums, sw::view(memory + 4096 + shift, {64, width})).advice;
  };
  CHECK(advice(32, 0).empty());
  CHECK(advice(32, 1).at(0).find("is misaligned") != std::string::npos);
  CHECK(advice(33, 0).at(0).find("multiple of 4 elements") != std::string::npos);
}

TEST_CASE("the gradient of a gather is a summed scatter, in a map and in a row functor") {
  const array<float> table = three_rows();
  const array<int32_t> ids(std::vector<int32_t>{2, 2, 0});
  const array<float> by(layout{3, 2}, {1, 2, 3, 4, 5, 6});
  const array<float> gradient(layout{3, 2});
  const auto summed = sw::reduced(sw::sum, sw::scattered(gradient.view(), 0, ids.in()));
  compact_runner::elementwise(sw::backward<0>(Times{}), summed, sw::gathered(table.in(), 0, ids.in()), by.in(), 10.0F);
  check_equal(gradient.doubles(), {50, 60, 0, 0, 40, 60});
  compact_runner::rowwise(BelowTheGreatest{}, sw::axes{1}, summed, by.in());
  check_equal(gradient.doubles(), {-1, 0, 0, 0, -2, 0});
}

TEST_CASE("pairs, adjacent or not") {
  const array<float> x(layout{2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  const array<int64_t> ids(std::vector<int64_t>{1, 0});
  for (const layout& place : {layout{2, 4}, strided({2, 4}, {1, 2})}) {
    const array<float> table(place);
    elementwise(Swapped{}, sw::scattered(sw::pairs(table.view()), 0, ids.in()), sw::pairs(x.in()));
    check_equal(table.doubles(), {6, 5, 8, 7, 2, 1, 4, 3});
  }
}

TEST_CASE("quantised rows") {
  const auto kernels = for_seeds(80, [](dice& roll, runner& run) {
    reference_format format = mxfp4;
    format.is_swizzled = roll.one_in(3);
    format.axis = roll.pick({1, 2, 2});
    const int64_t width = roll.pick({2, 40, 64, 96});
    const sw::dims shape{5, 2, width};
    const std::vector<double> ids{3, 4, 1, -1, 0, 1, 2, 3};
    const sw::dims whole{ids.size(), 2, width};
    const std::vector<double> values = roll.whole_numbers(whole, -100, 100);
    std::vector<double> expected(size_of(shape));
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= 0) std::copy_n(&values[i * 2 * width], 2 * width, &expected[std::lround(ids[i]) * 2 * width]);
    }
    const array<float> x(roll.place(whole), converted<float>(values));
    const array<int32_t> rows(roll.place({ids.size()}), converted<int32_t>(ids));
    const mxfp4_array table(format, shape, roll);
    run.elementwise(Same{}, sw::scattered(table.operand(sw::mxfp4), 0, sw::padded(rows.in())), x.in());
    table.check(expected);
    CHECK_REFUSED(
        run.elementwise(Same{}, sw::scattered(table.operand(sw::mxfp4), format.axis, sw::padded(rows.in())), x.in()),
        "an id must name whole blocks");
  });
  CHECK(kernels == std::set<std::string>{"ids", "packed blocks", "general blocks"});
}

TEST_CASE("no ids, and no rows") {
  const array<int32_t> none(layout{0});
  const array<int32_t> padding(std::vector<int32_t>{-1, INT32_MIN, -1});
  const array<float> table = three_rows();
  const array<float> empty(layout{0, 2});
  const auto sum = [](const array<float>& into, const sw::any_view& ids, const array<float>& x) {
    compact_runner::elementwise(Same{}, sw::reduced(sw::sum, sw::scattered(into.view(), 0, sw::padded(ids))), x.in());
  };
  sum(empty, padding.in(), table);
  sum(table, none.in(), empty);
  check_equal(table.doubles(), std::vector<double>(6));
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
TEST_CASE("a graph's replay sorts new ids") {
  if (!on_gpu) {
    MESSAGE("skipped: the host has no graphs");
    return;
  }
  const array<float> x = three_rows();
  const array<int32_t> ids(std::vector<int32_t>{0, 0, 0});
  const array<float> sums(layout{2, 2});
  const stream on;
  const graph captured(on.handle, [&] {
    sw::detail::run_elementwise(sw::context(on.handle), sw::detail::compact_tuning(), Same{},
                                sw::reduced(sw::sum, sw::scattered(sums.view(), 0, ids.in())), x.in());
  });
  const auto replayed = [&](const std::vector<int32_t>& rows) {
    memory::copy(ids.view().data(), rows.data(), rows.size() * sizeof(int32_t));
    captured.replay();
    return sums.doubles();
  };
  check_equal(replayed({1, 0, 1}), {3, 4, 6, 8});
  check_equal(replayed({1, 1, 1}), {0, 0, 9, 12});
}
#endif

TEST_CASE("rows that lie past 2^32 bytes" * doctest::test_suite("slow")) {
  constexpr int64_t rows = (int64_t{1} << 29) + 1;
  const memory held(rows * 2 * sizeof(float));
  const array<int32_t> id(scalar(), {rows - 1});
  const array<float> x(std::vector<float>{7, 8});
  compact_runner::elementwise(Same{}, sw::scattered(sw::view(held.as<float>(), {rows, 2}), 0, id.in()), x.in());
  float last[2] = {};
  memory::copy(last, held.as<float>() + 2 * (rows - 1), sizeof last);
  check_equal({last[0], last[1]}, {7, 8});
}

TEST_CASE("mistakes are refused before anything is written") {
  const array<float> table = three_rows();
  const array<float> x = three_rows();
  const array<int32_t> ids(std::vector<int32_t>{2, 0, 1});
  const auto scatter = [](const sw::view<float>& into, const sw::view<const int32_t>& by,
                          const sw::view<const float>& from) {
    compact_runner::elementwise(Same{}, sw::scattered(into, 0, by), from);
  };
  CHECK_REFUSED(scatter(table.view(), ids.in().slice(0, 0, 1), x.in()), "must have the whole broadcast shape");
  CHECK_REFUSED(scatter(table.view(), ids.in(), table.in()), "the table of output 0", "may overlap");
  CHECK_REFUSED(scatter(sw::view(table.view().data(), {3, 2}, {0, 1}), ids.in(), x.in()), "may overlap itself");
  CHECK_REFUSED(scatter(table.view(), sw::view(reinterpret_cast<const int32_t*>(table.in().data()), {3}).slice(0, 0, 0),
                        table.in()),
                "may overlap");
  CHECK_REFUSED(compact_runner::elementwise(Same{}, sw::scattered(table.view(), 0, ids.in()).if_empty(0), x.in()),
                "under sw::reduced");
  CHECK_REFUSED(compact_runner::elementwise(
                    Same{}, sw::reduced(sw::sum, sw::scattered(table.view(), 0, ids.in().slice(0, 0, 2))), x.in()),
                "with its ids it has the shape [2, 2]");
  CHECK(table.is_untouched());
}

TEST_CASE("the host refuses an id out of range, and a row with no value") {
  float table[] = {1, 2, 3};
  const int64_t held[] = {0, 0, 3};
  const sw::view into(table, {3});
  CHECK_REFUSED(sw::elementwise(sw::host, Same{}, sw::scattered(into, 0, sw::view(held, {3})), 5.0F), "output 0",
                "has the id 3, but its table has 3 rows");
  const float x[] = {5, 6};
  CHECK_REFUSED(sw::elementwise(sw::host, Same{}, sw::reduced(sw::max, sw::scattered(into, 0, sw::view(held, {2}))),
                                sw::view(x, {2})),
                "output 0 has no terms for its result 1", ".if_empty");
  CHECK(table[0] == 1);
}

// Each spoils the context, so CMakeLists.txt runs it alone, and reads what the kernel prints.
TEST_CASE("the sort stops at an id out of range" * doctest::skip()) {
  const array<int32_t> ids(std::vector<int32_t>{0, 3, 1});
  compact_runner::elementwise(Same{}, sw::scattered(three_rows().view(), 0, ids.in()), three_rows().in());
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}

TEST_CASE("a store stops at an id out of range" * doctest::skip()) {
  const array<int32_t> ids(std::vector<int32_t>{0, 3, 1});
  compact_runner::elementwise(Same{}, sw::scattered(three_rows().view(), 0, sw::unique(ids.in())), three_rows().in());
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}
