// Fused row calls on random layouts, and on lengths around every switch between kernels.
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/softmax.cuh>
#include <stridewise/runtime/stream_sink.hpp>

#include "support/reduction.cuh"

using namespace test;

namespace {

/// Its results are small whole numbers, so they can be compared exactly.
struct BelowTheTop {
  static constexpr auto reducer = sw::fuse(sw::max, sw::argmax, sw::sum);

  STRIDEWISE_FN float term(float x, float weight) const { return x * weight; }

  STRIDEWISE_FN auto operator()(float top, int64_t where, float total, float x, float weight) const {
    return cuda::std::tuple{total + x, top - x * weight, where, x + weight};
  }
};

struct CentreAndSum {
  static constexpr auto reducer = sw::min;

  STRIDEWISE_FN float term(float x, int64_t /*column*/) const { return x; }
  STRIDEWISE_FN auto operator()(float least, float x, int64_t column) const {
    return cuda::std::tuple{x - least, x - least + static_cast<float>(column)};
  }
};

/// Like the backward of a layer norm, in whole numbers.
struct ThreeGradients {
  static constexpr auto reducer = sw::sum;

  STRIDEWISE_FN float term(float x, float weight, float /*factor*/) const { return x * weight; }
  STRIDEWISE_FN auto operator()(float total, float x, float weight, float factor) const {
    return cuda::std::tuple{x * factor + weight, total * x, total, x - total};
  }
};

struct Four {
  float parts[4];
};

struct FirstOverTotal {
  static constexpr auto reducer = sw::sum;
  STRIDEWISE_FN float term(const Four& x) const { return x.parts[3]; }
  STRIDEWISE_FN float operator()(float total, const Four& x) const { return x.parts[0] / total; }
};

constexpr int64_t longest_power = is_simulated ? 1 << 14 : 1 << 19;

void check_below_the_top(dice& roll, runner& run, const reduction& r, const layout& place, const layout& out_place,
                         const layout& weight_place) {
  const auto values = roll.whole_numbers(r.shape, -9, 9);
  const auto weights = roll.whole_numbers(weight_place.shape, -9, 9);
  const array<bfloat16> x(place, converted<bfloat16>(values));
  const array<float> weight(weight_place, converted<float>(weights));
  const array<bfloat16> sum(out_place);
  const array<float> total(roll.place(r.out_shape));
  const array<int32_t> where(roll.place(r.out_shape));
  run.rowwise(BelowTheTop{}, r.axes,
              sw::outputs(sw::per_row(total.view()), x.view(), sw::per_row(where.view()), sum.view()), x.in(),
              weight.in());

  const auto weight_at = sources_of(weight_place.shape, r.shape);
  const auto row_at = sources_of(r.kept, r.shape);
  std::vector<double> products;
  std::vector<double> sums;
  for (size_t i = 0; i < values.size(); ++i) {
    products.push_back(values[i] * weights[weight_at[i]]);
    sums.push_back(values[i] + weights[weight_at[i]]);
  }
  auto totals = r.expected(products, sum_of);
  const auto firsts = r.expected(values, [](const terms& row) { return row[0]; });
  for (size_t row = 0; row < totals.size(); ++row) totals[row] += firsts[row];
  check_equal(total.doubles(), totals);
  check_equal(where.doubles(), r.expected(products, [](const terms& row) { return extreme_at(row, 1); }));
  check_equal(sum.doubles(), sums);
  const auto tops = r.expected(products, max_of);
  for (size_t i = 0; i < values.size(); ++i) products[i] = tops[row_at[i]] - products[i];
  check_equal(x.doubles(), products);
}

/// The sum has the weight's shape.
void check_three_gradients(dice& roll, runner& run, const reduction& r, const layout& place, const layout& weight_place,
                           const sw::dims& most_shape) {
  const sw::dims& weight_shape = weight_place.shape;
  const auto values = roll.whole_numbers(r.shape, -3, 3);
  const auto weights = roll.whole_numbers(weight_shape, -2, 2);
  const auto factors = roll.whole_numbers(r.out_shape, -9, 9);
  const array<bfloat16> x(place, converted<bfloat16>(values));
  const array<bfloat16> weight(weight_place, converted<bfloat16>(weights));
  const array<float> factor(roll.place(r.out_shape), converted<float>(factors));
  const array<float> sum(roll.place(weight_shape));
  const array<float> most(roll.place(most_shape));
  const array<float> total(roll.place(r.out_shape));
  run.rowwise(ThreeGradients{}, r.axes,
              sw::outputs(x.view(), sw::reduced(sw::sum, sum.view()), sw::per_row(total.view()),
                          sw::reduced(sw::max, most.view())),
              x.in(), weight.in(), sw::per_row(factor.in()));

  const auto weight_at = sources_of(weight_shape, r.shape);
  const auto row_at = sources_of(r.kept, r.shape);
  const auto tabulate = [&](const auto& f) {
    std::vector<double> table(values.size());
    for (size_t i = 0; i < table.size(); ++i) table[i] = f(i);
    return table;
  };
  const auto reduced_to = [&](const sw::dims& shape, const auto& f, const auto& reducer) {
    return reduce_each(gather_terms(tabulate(f), r.shape, shape), reducer);
  };
  const auto totals = r.expected(tabulate([&](size_t i) { return values[i] * weights[weight_at[i]]; }), sum_of);
  check_equal(total.doubles(), totals);
  check_equal(x.doubles(), tabulate([&](size_t i) { return values[i] * factors[row_at[i]] + weights[weight_at[i]]; }));
  check_equal(sum.doubles(), reduced_to(weight_shape, [&](size_t i) { return totals[row_at[i]] * values[i]; }, sum_of));
  check_equal(most.doubles(), reduced_to(most_shape, [&](size_t i) { return values[i] - totals[row_at[i]]; }, max_of));
}

void check_three_gradients(dice& roll, runner& run, const reduction& r, const layout& place) {
  sw::dims columns = r.shape;
  for (int axis = 0; axis < r.shape.size(); ++axis) columns[axis] = r.kept[axis] == 1 ? r.shape[axis] : 1;
  check_three_gradients(roll, run, r, place, roll.place(columns), columns);
}

}  // namespace

TEST_CASE("whole and per-row outputs, in place, on any axes and layout") {
  const auto kernels = for_seeds(is_simulated ? 250 : 500, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    const layout place = roll.one_in(2) ? roll.place(r.shape) : strided(r.shape, c_strides(r.shape), roll.below(3));
    const layout out_place = roll.one_in(5) ? roll.place(r.shape) : place;
    check_below_the_top(roll, run, r, place, out_place, roll.place(roll.narrowed(r.shape)));
  });
  for (const char* const kernel : {"rows", "rows in clusters", "tiled rows", "packed", "strips", "tiled", "general"})
    CHECK(kernels.count(kernel) == 1);
}

TEST_CASE("row lengths around every switch, with the default tuning") {
  std::vector<int64_t> lengths{1, 2, 7, 769, 50257};
  if (longest_power > 458752) lengths.insert(lengths.end(), {458752, 458760, 884736, 884744});
  for (int64_t power = 8; power <= longest_power; power *= 2)
    lengths.insert(lengths.end(), {power - 1, power, power + 8, power / 8 * 11});
  runner run;
  dice roll(1);
  for (const int64_t length : lengths) {
    CAPTURE(length);
    const sw::dims shape{length < 1000 ? 7 : 2, length};
    check_below_the_top(roll, run, reduction(shape, 1), shape, shape, layout{length});

    const array<bfloat16> x(shape, converted<bfloat16>(roll.normal(shape, 0, 4)));
    const array<bfloat16> y(shape);
    run.rowwise(sw::ops::softmax{}, sw::axes{-1}, y.view(), x.in());
    std::vector<double> expected = x.doubles();
    const auto logs = reduction(shape, 1).expected(expected, logsumexp_of);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = std::exp(expected[i] - logs[i / length]);
    check_close(y.doubles(), expected, 0x1p-8 + 1e-4);

    const sw::explained_launch first =
        sw::rowwise(sw::explain, sw::ops::softmax{}, sw::axes{-1}, y.view(), x.in()).launches[0];
    CHECK((first.kernel == "rows" && first.pack == 8) == (length >= 8 && length <= 884736));
  }
  CHECK(run.kernels.count("rows in clusters") == 1);
}

TEST_CASE("many short rows take one launch, though they are ragged or lie across the fastest axis") {
  dice roll(1);
  for (const sw::dims& shape : {sw::dims{33001, 2, 1}, {7001, 10, 1}, {521, 129, 1}, {3, 21, 1050}}) {
    CAPTURE(shape);
    runner run;
    run.tune.tiled_rows.min_ragged_rows_per_term = 0;
    run.tune.max_sms = 1;  // so that tiles have their full size
    check_below_the_top(roll, run, reduction(shape, 1), shape, shape, layout{shape[1], 1});
    CHECK(run.kernels == std::set<std::string>{"tiled rows"});
  }
}

TEST_CASE("short aligned rows are taken from their tiles in packs") {
  dice roll(1);
  for (const int64_t length : {4, 8, 12, 16, 24, 40}) {
    const sw::dims shape{301, length};
    for (const layout& weight : {layout{length}, layout{301, 1}, layout(shape)}) {
      CAPTURE(length);
      runner run;
      run.tune.tile.min_work = run.tune.tiled_rows.min_ragged_rows_per_term = 0;
      run.tune.tiled_rows.free_bank_turns = 32;
      run.tune.tiled_rows.min_costly_pack = 1;
      check_below_the_top(roll, run, reduction(shape, 1), shape, shape, weight);
      CHECK(run.kernels == std::set<std::string>{"tiled rows"});
    }
  }
}

TEST_CASE("a reduced output, and an index") {
  for_seeds(60, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    if (r.shape.size() == 0) return;
    const sw::dims total_shape = roll.narrowed(r.shape);
    auto values = roll.whole_numbers(r.shape, -9, 9);
    const array<float> x(roll.place(r.shape), converted<float>(values));
    const array<double> total(roll.place(total_shape));
    run.rowwise(CentreAndSum{}, r.axes, sw::outputs(x.view(), sw::reduced(sw::sum, total.view())), x.in(),
                sw::index(-1));

    const auto least = r.expected(values, min_of);
    const auto row_at = sources_of(r.kept, r.shape);
    for (size_t i = 0; i < values.size(); ++i) values[i] -= least[row_at[i]];
    check_equal(x.doubles(), values);
    for (size_t i = 0; i < values.size(); ++i) values[i] += static_cast<double>(i % r.shape[r.shape.size() - 1]);
    check_equal(total.doubles(), reduce_each(gather_terms(values, r.shape, total_shape), sum_of));
  });
}

TEST_CASE("outputs that are reduced over the rows, and a per-row input") {
  const auto kernels = for_seeds(200, [](dice& roll, runner& run) {
    const reduction r(roll, true);
    check_three_gradients(roll, run, r, roll.one_in(2) ? roll.place(r.shape) : r.shape);
  });
  for (const char* const kernel : {"rows and columns", "packed columns", "tiled", "general"})
    CHECK(kernels.count(kernel) == 1);

  dice roll(1);
  for (const sw::dims& shape : {sw::dims{1, 8}, {700, 24}, {300, 768}, {9, 4096}, {3, 8200}, {2, 16384}, {2, 16392}}) {
    CAPTURE(shape);
    runner run;
    run.tune.columns.blocks = 2;
    run.tune.columns.min_blocks = 1;
    check_three_gradients(roll, run, reduction(shape, 1), shape);
    CHECK(run.kernels.count("rows and columns") == (shape[1] <= 16384 ? 1 : 0));
  }
}

TEST_CASE("parameters and reduced outputs that are broadcast over any axes, with channels first or last") {
  const auto kernels = for_seeds(is_simulated ? 70 : 400, [](dice& roll, runner& run) {
    const sw::dims shape{roll.pick({1, 2, 5}), roll.pick({1, 3}), roll.pick({1, 2, 5, 10}),
                         roll.pick({8, 21, 40, 64, 136})};
    const reduction r(shape, roll.pick<sw::dims>({{3}, {2, 3}, {2, 3}, {0, 3}, {1, 2, 3}, {0, 2, 3}, {1, 2}}));
    const auto place_of = [is_last = roll.one_in(3)](const sw::dims& n) {
      return is_last ? strided(n, {n[1] * n[2] * n[3], n[2], 1, n[1] * n[2]}, 0) : layout(n);
    };
    const auto parameter = [&] {
      sw::dims extents = shape;
      for (int axis = 0; axis < 4; ++axis) extents[axis] = roll.one_in(2) ? 1 : shape[axis];
      return extents;
    };
    const sw::dims weight = parameter();
    check_three_gradients(roll, run, r, place_of(shape), place_of(weight), roll.one_in(2) ? weight : parameter());
    check_below_the_top(roll, run, r, place_of(shape), place_of(shape), place_of(weight));
  });
  for (const char* const kernel :
       {"rows in segments", "rows in segments in clusters", "rows and columns", "tiled groups", "strips"})
    CHECK(kernels.count(kernel) == 1);
}

TEST_CASE("each group of outputs is finished within a tile, over a block's tiles, or from scratch") {
  const auto kernels = for_seeds(is_simulated ? 45 : 600, [](dice& roll, runner& run) {
    const sw::dims shape{roll.pick({2, 7, 33}), roll.pick({3, 12}), roll.pick({5, 14, 70}), roll.pick({1, 6, 9})};
    const reduction r(shape, roll.pick<sw::dims>({{0}, {1}, {2}, {0, 1}, {1, 3}}));
    run.tune.tile.min_work = run.tune.tile.min_run_bytes = 1;
    run.tune.max_grid = tuning{}.max_grid;
    run.tune.tiled_groups.wave_blocks = roll.pick({1, 3});
    run.tune.spare_scratch = roll.pick<int64_t>({0, run.tune.spare_scratch});
    run.tune.min_scratch_limit = roll.pick<int64_t>({300, 3000, run.tune.min_scratch_limit});
    check_three_gradients(roll, run, r, roll.place(shape), roll.place(roll.narrowed(shape)), roll.narrowed(shape));
  });
  CHECK(kernels.count("tiled groups") == 1);
}

TEST_CASE("rows across the fastest axis share their threads, with the default tuning") {
  dice roll(1);
  for (const sw::dims& shape : {sw::dims{2, 96, 700}, {1, 320, 333}}) {
    CAPTURE(shape);
    runner run;
    run.tune.max_sms = 1;  // so that tiles have their full size
    check_below_the_top(roll, run, reduction(shape, 1), shape, shape, layout{shape[1], 1});
    check_three_gradients(roll, run, reduction(shape, 1), shape, layout{shape[1], 1}, {shape[2]});
    CHECK(run.kernels == std::set<std::string>{"tiled rows", "tiled groups", "merge"});
  }
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
TEST_CASE("a call that would like more scratch than the limit runs within the limit, if it is given only that") {
  if (!on_gpu) {
    MESSAGE("skipped: the host takes no scratch from its caller");
    return;
  }
  constexpr int64_t limit = 4 * 24 * 8 + 1;
  tuning tune;
  tune.columns.blocks = 8;
  tune.columns.threads = 64;
  tune.columns.min_blocks = 1;
  tune.min_scratch_limit = limit;
  const sw::dims shape{1100, 24};
  const auto values = dice(1).whole_numbers(shape, -3, 3);
  const array<bfloat16> x(shape, converted<bfloat16>(values));
  const array<bfloat16> y(shape);
  const array<bfloat16> weight({24}, converted<bfloat16>(std::vector<double>(24, 0)));
  const array<float> zeros(layout{1100}, std::vector<float>(1100));
  const array<float> sum(layout{24});
  const array<float> most(layout{24});
  const array<float> total(layout{1100});
  const auto call = [&](const auto& where) {
    return sw::detail::run_rowwise(where, tune, ThreeGradients{}, sw::axes{1},
                                   sw::outputs(y.view(), sw::reduced(sw::sum, sum.view()), sw::per_row(total.view()),
                                               sw::reduced(sw::max, most.view())),
                                   x.in(), weight.in(), sw::per_row(zeros.in()));
  };
  REQUIRE(call(sw::explain).scratch_bytes > limit);
  const array<char> scratch(layout{limit});
  sw::context where(cudaStream_t{});
  where.scratch = scratch.view().data();
  where.scratch_bytes = limit;
  call(where);
  check_equal(most.doubles(), reduction(shape, 0).expected(values, max_of));
  CHECK(scratch.values().size() == limit);  // which checks its guards
}
#endif

TEST_CASE("where scratch has no room for each block's columns, clusters share it") {
  dice roll(1);
  for (const int64_t state_rows : {1, 3, 4, 7, 8}) {
    for (const sw::dims& shape : {sw::dims{1100, 24}, {130, 776}}) {
      CAPTURE(state_rows);
      runner run;
      run.tune.columns.blocks = 8;
      run.tune.columns.threads = 64;
      run.tune.columns.min_blocks = 1;
      run.tune.spare_scratch = 0;
      run.tune.min_scratch_limit = state_rows * shape[1] * 8 + 1;
      check_three_gradients(roll, run, reduction(shape, 1), shape);
      CHECK(run.kernels.count(state_rows < 8 ? "rows and columns in clusters" : "rows and columns") == 1);
    }
  }
}

#ifndef __CUDACC__
TEST_CASE("without clusters, or with small ones, rows take other plans") {
  dice roll(1);
  for (const unsigned largest : {1, 2}) {
    const unsigned usual = std::exchange(simulator::largest_cluster, largest);
    runner run;
    run.tune.columns.blocks = 8;
    run.tune.columns.threads = 64;
    run.tune.columns.min_blocks = 4;
    run.tune.spare_scratch = 0;
    run.tune.min_scratch_limit = 2 * 24 * 8 + 1;
    check_three_gradients(roll, run, reduction({300, 24}, 1), {300, 24});
    check_below_the_top(roll, run, reduction({1, 40000}, 1), {1, 40000}, {1, 40000}, {40000});
    CHECK(run.kernels.count("rows and columns in clusters") + run.kernels.count("rows in clusters") == 2);
    simulator::largest_cluster = usual;
  }
}
#endif

TEST_CASE("batch norm, and group norm in NHWC") {
  dice roll(2);
  const sw::dims shape{3, 5, 4, 8};
  const auto values = roll.normal(shape, 3, 2);
  const array<float> x(shape, converted<float>(values));
  const auto check = [&](const sw::axes& axes, const sw::dims& kept) {
    const array<float> y(shape);
    rowwise(sw::ops::layer_norm{0}, axes, y.view(), x.in(), 2.0, 1.0);
    const auto rows = gather_terms(values, shape, kept);
    const auto row_at = sources_of(kept, shape);
    std::vector<double> expected;
    for (size_t i = 0; i < values.size(); ++i) {
      const terms& row = rows[row_at[i]];
      expected.push_back(2 * (values[i] - mean_of(row)) / std::sqrt(variance_of(row)) + 1);
    }
    check_close(y.doubles(), expected, 0, 1e-5);
  };
  check({0, 2, 3}, {1, 5, 1, 1});  // NCHW
  check({1, 3}, {3, 1, 4, 1});     // N, HW, groups, channels of a group
}

TEST_CASE("the passes over rows that are not innermost go in opposite directions" *
          doctest::test_suite("not_on_the_host")) {
  namespace detail = sw::detail;
  struct start_recorder final : detail::launch_recorder, sw::scratch_allocator {
    const array<float> scratch{layout{1 << 20}};
    const char* input = nullptr;
    int64_t last_row = 0;
    std::vector<int64_t> starts;  // of the input, in each launch that reads it

    void* allocate(size_t /*bytes*/) override { return scratch.view().data(); }
    void check(const void* /*address*/, const detail::operand& /*of*/) const override {}
    void record(const detail::kernel_launch& work) override {
      if (work.arguments[1].size != sizeof(detail::strip_params)) return;
      const auto* const records = static_cast<const detail::strip_params::record*>(work.arguments[2].data);
      for (size_t k = 0; k < work.arguments[2].size / sizeof *records; ++k) {
        if (records[k].data == input || records[k].data == input + last_row) starts.push_back(records[k].data - input);
      }
    }
  } recorder;
  const array<float> x(layout{8192, 64});
  const array<float> y(layout{8192, 64});
  recorder.input = reinterpret_cast<const char*>(x.in().data());
  recorder.last_row = 8191 * 64 * sizeof(float);
  sw::rowwise(recorder.recording_context(recorder), sw::ops::layer_norm{0}, sw::axes{0}, y.view(), x.in(), 2.0, 1.0);
  CHECK(recorder.starts == std::vector<int64_t>{recorder.last_row, 0});
}

TEST_CASE("a per-row result is the first element's, in reversed rows of loosely aligned structs too") {
  std::vector<float> values(1 + 2 * 8 * 4, 2);
  values[1] = 4;
  values[1 + 7 * 4] = 8;
  const array<float> memory(values);
  const sw::view x(reinterpret_cast<const Four*>(memory.view().data() + 1), {2, 8});
  const array<float> y(layout{2});
  rowwise(FirstOverTotal{}, sw::axes{1}, sw::per_row(y.view()), x);
  check_equal(y.doubles(), {0.25, 0.125});
  rowwise(FirstOverTotal{}, sw::axes{1}, sw::per_row(y.view()), x.flip(1));
  check_equal(y.doubles(), {0.5, 0.125});
  rowwise(FirstOverTotal{}, sw::axes{1}, sw::per_row(y.view().slice(0, 0, 0)), x.slice(0, 0, 0).slice(1, 0, 0));
}

TEST_CASE("empty and bad calls") {
  const array<bfloat16> x(layout{4, 16});
  const array<bfloat16> y(layout{4, 16});
  const array<float> total(layout{4});
  const array<int32_t> where(layout{4});
  for (const int axis : {0, 1})
    rowwise(sw::ops::softmax{}, sw::axes{-1}, y.view().slice(axis, 0, 0), x.in().slice(axis, 0, 0));
  CHECK_REFUSED(rowwise(sw::ops::softmax{}, sw::axes{2}, y.view(), x.in()), "axis 2", "[4, 16]");
  CHECK_REFUSED(rowwise(sw::ops::softmax{}, sw::axes{1}, y.view(), x.in().slice(0, 0, 1)), "output 0", "[1, 16]");
  CHECK_REFUSED(rowwise(sw::ops::softmax{}, sw::axes{1}, y.view(), y.in().flip(1)), "overlaps input 0");

  const auto call = [&](int64_t rows, int64_t columns, const sw::view<const float>& weight) {
    const auto outputs = sw::outputs(sw::per_row(total.view().slice(0, 0, rows)), y.view().slice(1, 0, columns),
                                     sw::per_row(where.view()), x.view().slice(1, 0, columns));
    return sw::rowwise(sw::explain, BelowTheTop{}, sw::axes{1}, outputs, x.in().slice(1, 0, columns), weight);
  };
  const array<float> weight(scalar());
  CHECK_REFUSED(call(3, 16, weight.in()), "output 0 (shape [3])", "[4] or [4, 1]");
  CHECK_REFUSED(call(4, 0, weight.in()), "output 0", "empty");
  CHECK_REFUSED(call(4, 16, total.in().reshape({4, 1})), "output 0", "overlaps input 1", "still reads");
  CHECK_REFUSED(rowwise(ThreeGradients{}, sw::axes{1},
                        sw::outputs(y.view(), sw::reduced(sw::sum, weight.view()), sw::per_row(total.view()),
                                    sw::reduced(sw::max, weight.view())),
                        x.in(), x.in(), sw::per_row(total.in().slice(0, 0, 3))),
                "input 2 (shape [3])", "[4, 1]");
  CHECK(y.is_untouched());
}
