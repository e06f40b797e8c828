// sw::gathered in every verb and layout, against a reference that copies the rows.
#include <stridewise/gradients.cuh>

#include "support/compact_runner.cuh"
#include "support/indexed.cuh"
#include "support/reduction.cuh"
#include "support/streams.cuh"

using namespace test;

namespace {

/// A table, its ids in either width, and what they gather.
class lookup {
 public:
  sw::dims shape;
  std::vector<double> values;

  explicit lookup(dice& roll) : axis_(draw_shapes(roll)), is_padded_(roll.one_in(3)), is_wide_(roll.one_in(2)) {
    const std::vector<double> held = roll.whole_numbers(table_shape_, -100, 100);
    const int64_t rows = table_shape_[axis_];
    std::vector<double> ids = roll.whole_numbers(ids_shape_, is_padded_ ? -2 : 0, static_cast<int>(rows) - 1);
    if (roll.one_in(4)) std::fill_n(ids.begin(), ids.size() / 2, ids[0]);
    table_ = std::make_unique<array<bfloat16>>(roll.place(table_shape_), converted<bfloat16>(held));
    wide_ = std::make_unique<array<int64_t>>(roll.place(ids_shape_), converted<int64_t>(ids));
    narrow_ = std::make_unique<array<int32_t>>(roll.place(ids_shape_), converted<int32_t>(ids));

    const int64_t inner = c_strides(table_shape_)[axis_];
    for (int64_t first = 0; first < size_of(table_shape_); first += rows * inner) {
      for (const double id : ids) {
        for (int64_t i = 0; i < inner; ++i) values.push_back(id < 0 ? 0 : held[first + std::lround(id) * inner + i]);
      }
    }
  }

  auto operand() const {
    const sw::any_view ids = is_wide_ ? sw::any_view(wide_->in()) : sw::any_view(narrow_->in());
    return is_padded_ ? sw::gathered(table_->in(), axis_ - table_shape_.size(), sw::padded(ids))
                      : sw::gathered(table_->in(), axis_, ids);
  }

 private:
  /// Some neighbouring axes of the whole are those of the ids. Returns the first.
  int draw_shapes(dice& roll) {
    shape = roll.shape();
    const auto first = static_cast<int>(roll.one_in(2) ? 0 : roll.below(shape.size() + 1));
    const int end = std::min(shape.size(), first + roll.pick({0, 1, 1, 1, 2}));
    for (int axis = 0; axis <= shape.size(); ++axis) {
      if (axis == first) table_shape_.push_back(roll.pick({1, 2, 9}));
      if (axis < shape.size()) (axis >= first && axis < end ? ids_shape_ : table_shape_).push_back(shape[axis]);
    }
    return first;
  }

  sw::dims table_shape_;
  sw::dims ids_shape_;
  int axis_;
  bool is_padded_;
  bool is_wide_;
  std::unique_ptr<array<bfloat16>> table_;
  std::unique_ptr<array<int64_t>> wide_;
  std::unique_ptr<array<int32_t>> narrow_;
};

}  // namespace

TEST_CASE("a map gathers along any axis, by ids of any rank") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    const lookup x(roll);
    sw::dims wider{roll.pick({1, 2})};
    for (const int64_t extent : x.shape) wider.push_back(extent);
    if (wider.end()[-1] == 1) wider[wider.size() - 1] = 16;  // along which the input is broadcast
    const array<bfloat16> y(roll.place(wider));
    const array<bfloat16> by(roll.place(scalar().shape), converted<bfloat16>({2}));
    run.elementwise(Times{}, y.view(), x.operand(), by.in());
    std::vector<double> expected;
    for (const int64_t at : sources_of(x.shape, wider)) expected.push_back(2 * x.values[at]);
    check_equal(y.doubles(), expected);
  });
  CHECK(kernels == map_kernels());
}

TEST_CASE("a reduction and a row functor gather") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    const lookup x(roll);
    const int rank = x.shape.size();
    const reduction r(x.shape, rank == 0 ? sw::dims{} : sw::dims{roll.one_in(2) ? rank - 1 : roll.below(rank)});
    const array<float> sums(r.kept);
    run.reduce(sw::sum, r.axes, sums.view(), x.operand());
    check_equal(sums.doubles(), r.expected(x.values, sum_of));

    const array<bfloat16> below(roll.place(x.shape));
    run.rowwise(BelowTheGreatest{}, r.axes, below.view(), x.operand());
    const std::vector<double> maxima = r.expected(x.values, max_of);
    std::vector<double> expected;
    for (const int64_t row : sources_of(r.kept, x.shape)) expected.push_back(x.values[expected.size()] - maxima[row]);
    check_equal(below.doubles(), expected);
  });
  for (const char* kernel : {"packed", "packed columns", "general", "merge", "rows"})
    CHECK_MESSAGE(kernels.count(kernel) == 1, doctest::String(kernel));
}

TEST_CASE("weighted sums of few or many rows, by padded ids in any order") {
  const auto kernels = for_seeds(120, [](dice& roll, runner& run) {
    const int64_t bags = roll.pick({1, 3});
    const int64_t count = roll.pick({1, 2, 7, 8, 21, 300});
    const int64_t width = roll.pick({8, 64, 136});
    const std::vector<double> held = roll.whole_numbers({9, width}, -50, 50);
    const std::vector<double> named = roll.whole_numbers({bags, count}, -1, 8);
    const std::vector<double> factors = roll.whole_numbers({bags, count}, -4, 4);
    const array<bfloat16> table(roll.one_in(4) ? roll.place({9, width}) : layout{9, width}, converted<bfloat16>(held));
    const array<int32_t> ids(roll.place({bags, count}), converted<int32_t>(named));
    const array<float> weights(roll.place({bags, count, 1}), converted<float>(factors));
    const array<float> sums(layout{bags, width});
    run.reduce(sw::sum.of(Times{}), sw::axes{1}, sums.view(), sw::gathered(table.in(), 0, sw::padded(ids.in())),
               weights.in());
    std::vector<double> expected(bags * width);
    for (int64_t i = 0; i < bags * count; ++i) {
      for (int64_t j = 0; named[i] >= 0 && j < width; ++j)
        expected[i / count * width + j] += factors[i] * held[std::lround(named[i]) * width + j];
    }
    check_equal(sums.doubles(), expected);
  });
  CHECK(kernels.count("packed columns") == 1);
}

TEST_CASE("a weighted sum of gathered rows takes packs along them") {
  const sw::view<const bfloat16> table(sw::detail::unused_address<bfloat16>(), {4096, 2048});
  const sw::view<const int32_t> ids(reinterpret_cast<const int32_t*>(table.data() + table.size()), {512, 8});
  const sw::view<const float> weights(reinterpret_cast<const float*>(ids.data() + ids.size()), {512, 8, 1});
  const sw::view<float> y(const_cast<float*>(weights.data() + weights.size()), {512, 2048});
  const auto plan = sw::reduce(sw::explain, sw::sum.of(Times{}), sw::axes{1}, y, sw::gathered(table, 0, ids), weights);
  CHECK(plan.launches.at(0).kernel == "packed columns");
  CHECK(plan.advice.empty());
  for (const auto& odd : {table.flip(1), sw::view(table.data(), {4000, 2048}, {2049, 1})}) {
    const auto slow = sw::reduce(sw::explain, sw::sum.of(Times{}), sw::axes{1}, y, sw::gathered(odd, 0, ids), weights);
    CHECK(slow.advice.at(0).find("gathered by the element") != std::string::npos);
  }
}

TEST_CASE("the gradient by a gathered input is that by its values") {
  const array<float> table = three_rows();
  const array<int32_t> ids(std::vector<int32_t>{2, 2});
  const array<float> by(layout{2, 2}, {1, 2, 3, 4});
  const array<float> by_values(layout{2, 2});
  const array<float> by_factor(layout{2, 2});
  compact_runner::elementwise(sw::backward<0, 1>(Times{}), sw::outputs(by_values.view(), by_factor.view()),
                              sw::gathered(table.in(), 0, ids.in()), by.in(), 10.0F);
  check_equal(by_values.doubles(), {10, 20, 30, 40});
  check_equal(by_factor.doubles(), {50, 60, 50, 60});
}

TEST_CASE("no ids, no rows, and structs") {
  const array<float> table = three_rows();
  const array<int64_t> none(layout{0});
  compact_runner::elementwise(Same{}, array<float>(layout{0, 2}).view(), sw::gathered(table.in(), 0, none.in()));

  const array<int64_t> padding(std::vector<int64_t>{-1, INT64_MIN});
  const array<float> y(layout{2, 2});
  const sw::view<const float> empty(nullptr, {0, 2});
  compact_runner::elementwise(Same{}, y.view(), sw::gathered(empty, 0, sw::padded(padding.in())));
  check_equal(y.doubles(), {0, 0, 0, 0});

  using Row = cuda::std::array<float, 2>;
  const array<int32_t> ids(std::vector<int32_t>{2, 0});
  const sw::view<const Row> rows(reinterpret_cast<const Row*>(table.in().data()), {3});
  compact_runner::elementwise(Same{}, sw::view(reinterpret_cast<Row*>(y.view().data()), {2}),
                              sw::gathered(rows, 0, ids.in()));
  check_equal(y.doubles(), {5, 6, 1, 2});
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
TEST_CASE("a graph's replay reads new ids") {
  if (!on_gpu) {
    MESSAGE("skipped: the host has no graphs");
    return;
  }
  const array<float> table = three_rows();
  const array<int32_t> id(scalar(), {0});
  const array<float> y(layout{2});
  const stream on;
  const graph captured(on.handle, [&] {
    sw::detail::run_elementwise(sw::context(on.handle), sw::detail::compact_tuning(), Same{}, y.view(),
                                sw::gathered(table.in(), 0, id.in()));
  });
  for (const int32_t row : {2, 1}) {
    memory::copy(id.view().data(), &row, sizeof row);
    captured.replay();
    check_equal(y.doubles(), {2.0 * row + 1, 2.0 * row + 2});
  }
}
#endif

TEST_CASE("rows that lie past 2^32 bytes" * doctest::test_suite("slow")) {
  constexpr int64_t rows = (int64_t{1} << 29) + 1;
  const memory held(rows * 2 * sizeof(float));
  const float last[] = {7, 8};
  memory::copy(held.as<float>() + 2 * (rows - 1), last, sizeof last);
  const array<int32_t> id(scalar(), {rows - 1});
  const array<float> y(layout{2});
  compact_runner::elementwise(Same{}, y.view(), sw::gathered(sw::view(held.as<const float>(), {rows, 2}), 0, id.in()));
  check_equal(y.doubles(), {7, 8});
}

TEST_CASE("mistakes are refused before anything is written") {
  const array<float> table = three_rows();
  const array<int32_t> ids(std::vector<int32_t>{2, 0});
  const array<float> y(layout{2, 2});
  const auto gather = [](const auto& into, const auto& from, int axis, const sw::any_view& by) {
    compact_runner::elementwise(Same{}, into, sw::gathered(from, axis, by));
  };
  CHECK_REFUSED(gather(y.view(), table.in(), 2, ids.in()), "no axis 2");
  CHECK_REFUSED(gather(y.view(), table.in(), 0, table.in()), "ids of dtype float32");
  CHECK_REFUSED(gather(y.view(), table.in(), 1, ids.in().slice(0, 1, 2)), "does not broadcast with");
  CHECK_REFUSED(gather(y.view(), sw::view<const float>(nullptr, {3, 2}), 0, ids.in()), "pointer for its table");
  CHECK_REFUSED(gather(table.view().slice(0, 0, 2), table.in(), 0, ids.in()), "may overlap the table of input 0");
  CHECK_REFUSED(
      gather(sw::view(reinterpret_cast<float*>(ids.view().data()), {2}), table.in().reshape({6}), 0, ids.in()),
      "may overlap the ids of input 0");
  CHECK(y.is_untouched());
  CHECK(table.is_untouched());
}

TEST_CASE("the host refuses an id out of range, and writes nothing") {
  const float table[] = {1, 2, 3};
  float y[] = {0, 0};
  const auto gather = [&](int64_t id, bool is_padded) {
    const int64_t held[] = {0, id};
    const sw::view ids(held, {2});
    const sw::view from(table, {3});
    sw::elementwise(sw::host, Times{}, sw::view(y, {2}), 2.0F,
                    is_padded ? sw::gathered(from, 0, sw::padded(ids)) : sw::gathered(from, 0, ids));
  };
  CHECK_REFUSED(gather(3, true), "input 1", "has the id 3, but its table has 3 rows");
  CHECK_REFUSED(gather(-1, false), "the id -1", "sw::padded");
  CHECK_REFUSED(gather(int64_t{1} << 32, false), "the id 4294967296");
  CHECK(y[0] == 0);
}

// It spoils the context, so CMakeLists.txt runs it alone, and reads what the kernel prints.
TEST_CASE("a kernel stops at an id out of range" * doctest::skip()) {
  const array<float> table = three_rows();
  const array<int64_t> ids(std::vector<int64_t>{0, 3});
  const array<float> y(layout{2, 2});
  compact_runner::elementwise(Times{}, y.view(), 2.0F, sw::gathered(table.in(), 0, ids.in()));
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
}
