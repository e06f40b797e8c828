// Calls over lists of arrays.
#include <deque>
#include <functional>

#include "../examples/functors.cuh"
#include "support/reduction.cuh"

using namespace test;

namespace {

struct Update {
  STRIDEWISE_FN auto operator()(float x, float change, float own_scale, float shared_scale, float shift) const {
    return cuda::std::tuple{x + change * own_scale * shared_scale + shift, change};
  }
};

struct DoubleAndMeasure {
  template <class T>
  STRIDEWISE_FN auto operator()(T x, T shift) const {
    return cuda::std::tuple{x, 2 * x + shift, x};
  }
};

template <class T>
struct arrays {
  std::deque<array<T>> members;

  sw::list<sw::view<T>> list() const {
    std::vector<sw::view<T>> views;
    views.reserve(members.size());
    for (const array<T>& each : members) views.push_back(each.view());
    return views;
  }
};

sw::dims member_shape(dice& roll) {
  return roll.one_in(8) ? sw::dims{3, 0} : roll.shape(3000);
}

}  // namespace

TEST_CASE("a map over members of any layout, with their own scalars and shared ones") {
  const auto kernels = for_seeds(60, [](dice& roll, runner& run) {
    arrays<float> x;
    arrays<int8_t> changes;
    arrays<bfloat16> copies;
    std::vector<double> scales;
    std::vector<std::vector<double>> expected;
    for (int64_t count = roll.below(8); count > 0; --count) {
      const sw::dims shape = member_shape(roll);
      const auto place = [&] { return roll.one_in(4) ? roll.place(shape) : layout(shape); };
      const auto change = roll.whole_numbers(shape, -9, 9);
      expected.push_back(roll.whole_numbers(shape, -9, 9));
      x.members.emplace_back(place(), converted<float>(expected.back()));
      changes.members.emplace_back(place(), converted<int8_t>(change));
      copies.members.emplace_back(place());
      scales.push_back(static_cast<double>(roll.below(5)));
      for (size_t i = 0; i < change.size(); ++i) expected.back()[i] += change[i] * scales.back() * 3 + 0.5;
    }
    const array<float> shared(scalar(), {3});
    run.elementwise(Update{}, sw::outputs(x.list(), copies.list()), x.list(), sw::cast<float>(changes.list()),
                    sw::list(scales), shared.in(), 0.5);
    for (size_t i = 0; i < expected.size(); ++i) {
      check_equal(x.members[i].doubles(), expected[i]);
      check_equal(copies.members[i].doubles(), changes.members[i].doubles());
    }
  });
  CHECK(kernels == std::set<std::string>{"list", "strided list"});
}

TEST_CASE("a result for each member, and one for them all") {
  const auto kernels = for_seeds(60, [](dice& roll, runner& run) {
    arrays<bfloat16> x;
    std::vector<terms> each;
    terms all;
    for (int64_t count = 1 + roll.below(8); count > 0; --count) {
      const sw::dims shape = roll.shape(3000);
      each.push_back(roll.whole_numbers(shape, 0, 200));
      x.members.emplace_back(roll.place(shape), converted<bfloat16>(each.back()));
      all.insert(all.end(), each.back().begin(), each.back().end());
    }
    for (const bool is_whole : {false, true}) {
      const std::vector<terms> gathered = is_whole ? std::vector<terms>{all} : each;
      const sw::dims shape = is_whole ? sw::dims{} : sw::dims{each.size()};
      const array<float> mean(roll.place(shape), std::vector<float>(gathered.size(), 2));
      const array<int64_t> argmax(roll.place(shape));
      run.reduce(sw::fuse(sw::mean.then(Multiply{}, mean.in()), sw::argmax), sw::all_axes,
                 sw::outputs(mean.view(), argmax.view()), x.list());
      check_close(mean.doubles(), reduce_each(gathered, [](const terms& some) { return 2 * mean_of(some); }), 1e-7);
      check_equal(argmax.doubles(), reduce_each(gathered, [](const terms& some) { return extreme_at(some, 1); }));
    }
  });
  CHECK(kernels == std::set<std::string>{"list", "strided list", "merge"});
}

TEST_CASE("members of mixed dtypes, with outputs that are reduced for each and over all") {
  for_seeds(40, [](dice& roll, runner& run) {
    arrays<bfloat16> narrow;
    arrays<float> wide;
    std::vector<sw::any_view> views;
    std::vector<std::function<void()>> checks;
    std::vector<double> sums;
    double greatest = -infinity;
    for (int64_t count = 1 + roll.below(8); count > 0; --count) {
      const sw::dims shape = views.empty() ? sw::dims{5} : member_shape(roll);
      terms values = roll.whole_numbers(shape, -50, 50);
      sums.push_back(sum_of(values));
      if (!values.empty()) greatest = std::max(greatest, max_of(values));
      const auto add = [&](auto& to) {
        using T = typename decltype(to.members[0].view())::element_type;
        const auto& own =
            to.members.emplace_back(roll.one_in(4) ? roll.place(shape) : layout(shape), converted<T>(values));
        views.emplace_back(own.view());
        for (double& each : values) each = 2 * each + 1;
        checks.emplace_back([&own, values] { check_equal(own.doubles(), values); });
      };
      if (roll.one_in(2)) add(narrow);
      else add(wide);
    }
    const auto x = sw::mixed(sw::dtypes<bfloat16, float>, views);
    const array<float> each(roll.place({views.size()}));
    const array<float> all(scalar());
    run.elementwise(DoubleAndMeasure{},
                    sw::outputs(sw::reduced(sw::sum, each.view()), x, sw::reduced(sw::max, all.view())), x, 1.0);
    for (const auto& check : checks) check();
    check_equal(each.doubles(), sums);
    check_equal(all.doubles(), {greatest});
  });
}

TEST_CASE("a mixed list is reduced in double only if a member is one, and refuses what is not listed") {
  const array<float> single(std::vector<float>{0x1p24F, 1});
  const array<double> precise(std::vector<double>{0.5});
  const array<int8_t> other(std::vector<int8_t>{1});
  const array<int64_t> total(scalar());
  const auto of = [](const std::vector<sw::any_view>& views) { return sw::mixed(sw::dtypes<float, double>, views); };
  reduce(sw::sum, sw::all_axes, total.view(), of({single.in(), precise.in(), precise.in()}));
  check_equal(total.doubles(), {0x1p24 + 2});
  reduce(sw::sum, sw::all_axes, total.view(), of({single.in()}));
  check_equal(total.doubles(), {0x1p24});

  CHECK_REFUSED(reduce(sw::sum, sw::all_axes, total.view(), of({single.in(), other.in()})), "int8", "position 1");
  CHECK_REFUSED(elementwise(Square{}, of({single.view(), precise.view()}), of({single.in(), single.in()})),
                "float32 and float64", "position 1");
  CHECK_REFUSED(elementwise(Square{}, of({single.view(), precise.in()}), of({single.in(), precise.in()})), "read-only",
                "position 1");
  CHECK(single.is_untouched());
}

TEST_CASE("ten thousand members, some empty, and hundreds in one launch") {
  constexpr int64_t count = 10000;
  const array<float> x(std::vector<float>(5 * count, 3));
  const array<float> sums(layout{count});
  std::vector<sw::view<float>> views;
  std::vector<double> expected;
  for (int64_t i = 0; i < count; ++i) {
    views.push_back(x.view().slice(0, 5 * i, 5 * i + i % 6));
    expected.push_back(static_cast<double>(9 * (i % 6)));
  }
  runner run;
  run.tune.list.threads = 32;
  run.elementwise(Square{}, sw::list(views), sw::list(views));
  run.reduce(sw::sum, sw::all_axes, sums.view(), sw::list(views));
  check_equal(sums.doubles(), expected);

  std::vector<sw::view<float>> columns;
  columns.reserve(2000);
  for (int i = 0; i < 2000; ++i) columns.push_back(x.view().reshape({-1, 2000}).slice(1, i, i + 1));
  CHECK(!sw::elementwise(sw::explain, Square{}, sw::list(columns), sw::list(columns)).launches.empty());
  columns.push_back(x.view().reshape({-1, 2000}).slice(1, 1998, 2000).slice(0, 3, 5));
  CHECK_REFUSED(sw::elementwise(sw::explain, Square{}, sw::list(columns), sw::list(columns)), "overlaps",
                "position 2000");

  views.erase(views.begin() + 500, views.end());
  CHECK(sw::elementwise(sw::explain, Square{}, sw::list(views), sw::list(views)).launches.size() == 1);
  views.clear();
  const array<float> total(scalar());
  run.reduce(sw::sum, sw::all_axes, total.view(), sw::list(views));
  check_equal(total.doubles(), {0});
}

TEST_CASE("bad lists name the position, and write nothing") {
  const array<float> memory(layout{4, 4});
  const array<float> source(layout{4});
  const auto row = [&](int i) { return memory.view().slice(0, i, i + 1).reshape({4}); };
  const sw::view<float> x = source.view();
  const sw::list outputs{row(0), row(1)};
  CHECK_REFUSED(elementwise(Square{}, outputs, sw::list{x, x, x}), "input 0", "list of 3", "position 2");
  CHECK_REFUSED(elementwise(Square{}, outputs, sw::list{x, x.slice(0, 0, 3)}), "input 0 (shape [3])", "position 1");
  CHECK_REFUSED(elementwise(Square{}, outputs, sw::list{x, sw::view<float>(nullptr, {4})}), "null", "position 1");
  CHECK_REFUSED(elementwise(Square{}, outputs, sw::list{row(1), x}),
                "output 0 at position 1 overlaps input 0 at position 0");
  CHECK_REFUSED(elementwise(Square{}, sw::list{row(0), row(2), row(0)}, sw::list{x, x, x}), "overlaps output 0");
  CHECK_REFUSED(reduce(sw::sum, sw::all_axes, row(0), sw::list{x, x}), "output 0 (shape [4])", "[2]");
  CHECK_REFUSED(reduce(sw::sum, sw::all_axes, row(0).slice(0, 0, 2), outputs), "overlaps input 0 at position 0");
  CHECK_REFUSED(sw::reduce(sw::explain, sw::max, sw::all_axes, row(0).slice(0, 0, 2), sw::list{x, x.slice(0, 0, 0)}),
                "no elements", "position 1");
  CHECK(memory.is_untouched());

  const sw::list columns{memory.view().slice(1, 0, 2), memory.view().slice(1, 2, 4)};
  CHECK(sw::elementwise(sw::explain, Square{}, columns, columns).launches.size() == 1);
}
