// Each kind of argument that the run-time compiler takes, against values worked out here.
#include <stridewise/ops/adamw.cuh>

#include "../examples/formats.cuh"
#include "support/compiled.cuh"
#include "support/formats.cuh"

using namespace test;

namespace {

constexpr const char* source = R"(
  struct Times { template <class T> T operator()(T x, T y) const { return x * y; } };
  struct Same { template <class T> T operator()(T x) const { return x; } };
  struct Twice { template <class T> auto operator()(T x) const { return cuda::std::tuple{x, x}; } };
  struct Swap { auto operator()(double a, double b) const { return cuda::std::tuple{b, a}; } };
  struct Halve { template <class T> T operator()(T x) const { return x / 2; } };
  struct Shift {
    float by = 1;
    signed char times = 1;
    template <class T> T operator()(T x) const { return x + by * times; }
  };
  using AdamW = sw::ops::adamw<>;
  constexpr auto tripled_sum = sw::sum.then(Times{}, 3.0f);
)";

struct Same {
  STRIDEWISE_FN uint32_t operator()(uint32_t bits) const { return bits; }
};

struct Named : Int4 {
  static constexpr const char* name = "Halves";
};

constexpr cudaStream_t stream = nullptr;  // NOLINT(misc-misplaced-const)

}  // namespace

TEST_CASE("lists of views and of scalars") {
  const array<float> a({1.0F, 2.0F, 3.0F});
  const array<float> b({2, 2}, {4.0F, 5.0F, 6.0F, 7.0F});
  const array<float> y(a.shape());
  const array<float> z(b.shape());
  const sw::list<sw::any_view> inputs{a.in(), b.in().permute({1, 0})};
  jit::elementwise(stream, compiled(source, "Times"), {sw::list{y.view(), z.view()}}, {inputs, sw::list{2.0, 10.0}});
  check_equal(y.doubles(), {2, 4, 6});
  check_equal(z.doubles(), {40, 60, 50, 70});

  const array<float> each(layout{2});
  const array<float> all(scalar());
  jit::reduce(stream, compiled(source, "sw::sum"), sw::all_axes, {each.view()}, {inputs});
  jit::reduce(stream, compiled(source, "sw::sum"), sw::all_axes, {all.view()}, {inputs});
  check_equal(each.doubles(), {6, 22});
  check_equal(all.doubles(), {28});
  jit::reduce(stream, compiled(source, "sw::sum"), sw::all_axes, {all.view()}, {sw::list<sw::any_view>{}});
  check_equal(all.doubles(), {0});

  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {sw::list{y.view()}}, {inputs}), "a list of 2");
  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {y.view()}, {inputs}), "each output");
  CHECK_REFUSED(jit::operand(sw::list<jit::operand>{a.in(), 2.0}), "position 1", "not a view");
}

TEST_CASE("lists with inputs of rank 0, for all members or for each") {
  const array<bfloat16> a({4100}, converted<bfloat16>(std::vector<double>(4100, 3)));
  const array<bfloat16> b({2, 2}, converted<bfloat16>({1, 2, 3, 4}));
  const array<double> two(scalar(), {2});  // which is too wide for those packs, but has no say in them
  const array<double> ten(scalar(), {10});
  const sw::list<sw::any_view> both{a.view(), b.view().permute({1, 0})};
  jit::elementwise(stream, compiled(source, "Times"), {both}, {both, sw::list<sw::any_view>{two.in(), ten.in()}});
  jit::elementwise(stream, compiled(source, "Times"), {both}, {both, two.in()});
  check_equal(a.doubles(), std::vector<double>(4100, 12));
  check_equal(b.doubles(), {20, 40, 60, 80});
}

TEST_CASE("a list of mixed dtypes, with an output that is reduced" * doctest::test_suite("slow")) {
  const array<float> a(std::vector<float>{0x1p24F, 1});
  const array<double> b(std::vector<double>{0.5, 0.5});
  const array<double> all(scalar());
  const sw::list<sw::any_view> both{a.view(), b.view()};
  jit::elementwise(stream, compiled(source, "Twice"), {both, jit::reduced("sw::sum", all.view())}, {both});
  check_equal(all.doubles(), {0x1p24 + 2});
  check_equal(b.doubles(), {0.5, 0.5});
  const array<int32_t> c(layout{1});
  CHECK_REFUSED(jit::reduce(stream, compiled(source, "sw::sum"), sw::all_axes, {all.view()},
                            {sw::list<sw::any_view>{a.in(), c.in()}}),
                "real floating");
}

TEST_CASE("pairs, aligned or not") {
  for (const int64_t shift : {0, 1}) {
    const array<float> x(strided({2, 2}, {2, 1}, shift), {1, 2, 3, 4});
    jit::elementwise(stream, compiled(source, "Swap"), {sw::pairs(x.view())}, {sw::cast<double>(sw::pairs(x.in()))});
    check_equal(x.doubles(), {2, 1, 4, 3});
    CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Swap"), {sw::pairs(x.view().slice(1, 0, 1))}, {1.0, 2.0}),
                  "an even extent");
  }
}

TEST_CASE("stages, forward and backward, on the chip and in passes" * doctest::test_suite("slow")) {
  const jit::functor kl = compiled(source, "sw::ops::kl_divergence");
  for (const layout& place : {layout{2, 2}, strided({2, 2}, {1, 2})}) {
    const array<double> student(place, {0, 0, 1, 1});
    const array<double> teacher(place, {0, std::log(3), 5, 5});
    const array<double> loss(layout{2});
    const array<double> gradient(place);
    const memory states(2 * jit::state_bytes(kl, {student.in(), teacher.in()}));
    const jit::operand state = jit::state(states.as<void>(), {2});
    jit::rowwise(stream, jit::saving(kl), sw::axes{1}, {sw::per_row(loss.view()), state}, {student.in(), teacher.in()});
    check_close(loss.doubles(), {0.25 * std::log(0.5) + 0.75 * std::log(1.5), 0}, 1e-12);
    if (place.strides[0] == 1) continue;  // whose passes take long to compile
    jit::rowwise(stream, jit::backward(kl, {0}), sw::axes{1}, {gradient.view()},
                 {student.in(), teacher.in(), state, sw::per_row(loss.in())});
    check_close(gradient.doubles(), {0.25 * loss.doubles()[0], -0.25 * loss.doubles()[0], 0, 0}, 1e-12);
  }
}

TEST_CASE("the gradient of an input of .then" * doctest::test_suite("slow")) {
  const array<float> x({2, 2}, {1.0F, 2.0F, 3.0F, 4.0F});
  const array<float> weights({10.0F, 100.0F});
  const array<float> y(layout{2});
  const array<float> saved(layout{2});
  const array<float> dx(x.shape());
  const array<float> dw(layout{2});
  const jit::functor weighted = jit::then(compiled(source, "tripled_sum"), "Times", {weights.in()});
  const jit::operand state = jit::state(saved.view().data(), {2});
  jit::reduce(stream, jit::saving(weighted), sw::axes{1}, {y.view(), state}, {x.in()});
  jit::reduce(stream, jit::backward(weighted, {0, 2}), sw::axes{1}, {dx.view(), jit::reduced("sw::sum", dw.view())},
              {x.in(), state, 2.0});
  check_equal(dx.doubles(), {60, 60, 600, 600});
  check_equal(dw.doubles(), {18, 42});
}

TEST_CASE("casts") {
  const array<int32_t> x(std::vector<int32_t>{1, 7});
  const array<double> y(x.shape());
  jit::elementwise(stream, compiled(source, "Halve"), {y.view()}, {sw::cast<double>(x.in())});
  check_equal(y.doubles(), {0.5, 3.5});
  jit::elementwise(stream, compiled(source, "Halve"), {y.view()}, {jit::cast(sw::dtype::int8, 7.9)});
  check_equal(y.doubles(), {3, 3});
}

TEST_CASE("a scalar takes the outputs' precision where no view has one") {
  const array<double> y(layout{2});
  jit::elementwise(stream, compiled(source, "Same"), {y.view()}, {0.1});
  check_equal(y.doubles(), {0.1, 0.1});
}

TEST_CASE("random bits are those of a typed call, with a key by value or in memory") {
  std::vector<uint32_t> expected(37);
  sw::elementwise(sw::host, Same{}, sw::view(expected), sw::random_bits(5, 9));
  const array<int64_t> offset(scalar(), {9});
  for (const auto& bits : {sw::random_bits(5, 9), sw::random_bits(5, offset.in())}) {
    const array<uint32_t> y(layout{37});
    jit::elementwise(stream, compiled(source, "Same"), {y.view()}, {bits});
    CHECK(y.values() == expected);
  }
  const array<int64_t> seeds(strided({2, 1}, {-3, 1}), {4, 5});
  const array<uint32_t> rows(layout{2, 37});
  jit::elementwise(stream, compiled(source, "Same"), {rows.view()}, {sw::random_bits(seeds.in(), 9)});
  CHECK(std::equal(expected.begin(), expected.end(), rows.values().begin() + 37));
}

TEST_CASE("members are set for each call, and another value compiles nothing") {
  const array<float> x({1.0F, 2.0F});
  const array<float> y(x.shape());
  const jit::functor shift = compiled(source, "Shift").with("times", -2);
  jit::elementwise(stream, shift.with("by", 3), {y.view()}, {x.in()});
  check_equal(y.doubles(), {-5, -4});
  const size_t count = compiler().statistics().compiled;
  jit::elementwise(stream, shift.with("by", 0.25), {y.view()}, {x.in()});
  check_equal(y.doubles(), {0.5, 1.5});
  CHECK(compiler().statistics().compiled == count);

  CHECK_REFUSED(shift.with("times", 300), "times is 300", "int8");
  CHECK_REFUSED(shift.with("times", 0.5), "expected an integer");
  CHECK_REFUSED(shift.with("missing", 1), "has no member \"missing\"");
  CHECK_REFUSED(shift.with("by = 2", 1), "cannot name a member");
  CHECK_REFUSED(compiled(source, "sw::ops::dropout").with("p", 1.5), "p is 1.5", "from 0 to 1");
}

TEST_CASE("the inputs of .then follow those that the source gives") {
  const array<float> x({2, 2}, {1.0F, 2.0F, 3.0F, 4.0F});
  const array<float> weights({10.0F, 100.0F});
  const array<float> y(layout{2});
  const jit::functor weighted = jit::then(compiled(source, "tripled_sum"), "Times", {weights.in()});
  jit::reduce(stream, weighted, sw::axes{1}, {y.view()}, {x.in()});
  check_equal(y.doubles(), {90, 2100});

  const array<float> mean(layout{2});
  const array<float> variance(layout{2});
  jit::elementwise(stream, compiled(source, "Twice"),
                   {jit::reduced(weighted, {y.view()}), jit::reduced("sw::moments", mean.view(), variance.view())},
                   {x.in()});
  check_equal(y.doubles(), {120, 1800});
  check_equal(mean.doubles(), {2, 3});
  check_equal(variance.doubles(), {1, 1});
  CHECK_REFUSED(jit::elementwise(stream, compiled("struct F {};", "F"), {jit::reduced(weighted, {y.view()})}, {x.in()}),
                "another source");
}

TEST_CASE("a functor that the host has made") {
  const array<float> p(std::vector<float>{1, 2});
  const array<float> first(layout{2});
  const array<float> second(layout{2});
  const jit::functor step = compiled(source, "AdamW").with(sw::ops::adamw<>({0.25, 0.5, 0.75, 0, 0}, 1));
  jit::elementwise(stream, step, {p.view(), first.view(), second.view()}, {p.in(), 4.0, 0.0, 0.0});
  check_close({p.doubles()[0], p.doubles()[1], first.doubles()[0], second.doubles()[1]}, {0.75, 1.75, 2, 4}, 1e-6);
}

TEST_CASE("a member is set within a .then") {
  const array<float> x(std::vector<float>{3, 4});
  const array<float> y(scalar());
  const jit::functor scaled = jit::then(compiled(source, "sw::norm").with("eps", 0), "Times", {10.0}).with("eps", 11);
  jit::reduce(stream, scaled, sw::all_axes, {y.view()}, {x.in()});
  check_close(y.doubles(), {60}, 1e-6);
}

TEST_CASE("a ready functor, with a member, forward and backward" * doctest::test_suite("slow")) {
  const array<float> x({1, 2}, {3.0F, -3.0F});
  const array<float> dy({1, 2}, {1.0F, 0.0F});
  const array<float> y(x.shape());
  const array<float> memory(layout{4});
  const jit::functor norm = compiled("#include <stridewise/ops/norms.cuh>", "sw::ops::rms_norm").with("eps", 16);
  REQUIRE(jit::state_bytes(norm, {x.in(), 2.0}) == 2 * sizeof(float));
  const jit::operand state = jit::state(memory.view().data(), {1});
  jit::rowwise(stream, jit::saving(norm), sw::axes{1}, {y.view(), state}, {x.in(), 2.0});
  check_close(y.doubles(), {1.2, -1.2}, 1e-6);
  jit::rowwise(stream, jit::backward(norm, {0}), sw::axes{1}, {y.view()}, {x.in(), 2.0, state, dy.in()});
  check_close(y.doubles(), {0.4 - 9.0 / 125, 9.0 / 125}, 1e-6);
}

TEST_CASE("quantised operands, whose dtypes are known only at run time") {
  dice roll(0);
  const sw::dims shape{4, 64};
  const encoded held(nvfp4, shape, spread_values(roll, shape));
  const nvfp4_array x(nvfp4, shape, roll, held);
  reference_format format = int8_blocks;
  format.columns = 32;
  const int8_array y(format, shape);
  const auto output = [&](const sw::any_view& scales) {
    return sw::quantized(sw::blocks{1, 32}, sw::any_view(y.q.view()), scales);
  };
  jit::elementwise(stream, compiled(source, "Same"), {output(y.scales.view())}, {x.operand(sw::nvfp4)});
  y.check(held.decoded);

  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {output(x.scales.view())}, {1.0F}),
                "expected float32");
  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {output(y.scales.in())}, {1.0F}), "read-only");
  CHECK_REFUSED(jit::reduce(stream, compiled(source, "sw::sum"), sw::all_axes, {output(y.scales.view())}, {1.0F}),
                "no reduction's result");
}

TEST_CASE("a gathered input, whose dtypes are known only at run time") {
  const array<bfloat16> table(layout{3, 2}, converted<bfloat16>({1, 2, 3, 4, 5, 6}));
  const array<int32_t> ids(std::vector<int32_t>{2, -1});
  const auto rows = sw::gathered(sw::any_view(table.in()), 0, sw::padded(sw::any_view(ids.in())));
  const array<float> y(layout{2, 2});
  jit::elementwise(stream, compiled(source, "Same"), {y.view()}, {rows});
  check_equal(y.doubles(), {5, 6, 0, 0});
  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {rows}, {y.in()}), "which is an input");
}

TEST_CASE("scattered outputs and segments, whose dtypes are known only at run time") {
  const array<float> x(layout{3, 2}, {1, 2, 3, 4, 5, 6});
  const array<int32_t> ids(std::vector<int32_t>{1, -1, 1});
  const array<float> table(layout{2, 2});
  const auto rows = sw::scattered(sw::any_view(table.view()), 0, sw::padded(sw::any_view(ids.in())));
  const jit::functor sum = compiled(source, "sw::sum");
  jit::elementwise(stream, compiled(source, "Same"), {jit::reduced(sum, {rows})}, {x.in()});
  check_equal(table.doubles(), {0, 0, 6, 8});

  const array<int64_t> offsets(std::vector<int64_t>{0, 2, 2});
  jit::reduce(stream, sum, sw::segments(0, offsets.in()).if_empty(9), {table.view()}, {x.in()});
  check_equal(table.doubles(), {4, 6, 9, 9});
  CHECK_REFUSED(jit::elementwise(stream, compiled(source, "Same"), {table.view()}, {rows}), "which is an output");
}

TEST_CASE("scans" * doctest::test_suite("slow")) {
  const array<float> x(layout{2, 3}, {1, 2, 3, 4, 5, 6});
  const array<float> y(layout{2, 3});
  jit::scan(stream, jit::exclusive(compiled(source, "sw::sum")), sw::axes{1}, {y.view()}, {x.in()});
  check_equal(y.doubles(), {0, 1, 3, 0, 4, 9});
}

TEST_CASE("a top-k, whose k is set for each call" * doctest::test_suite("slow")) {
  const array<float> x(std::vector<float>{1, 5, 3, 4});
  const array<float> best(layout{3});
  const array<int32_t> positions(layout{3});
  const jit::functor top = compiled("constexpr auto top = sw::top_k(1);", "top");
  jit::reduce(stream, top.with("k", 3), sw::axes{0}, {best.view(), positions.view()}, {x.in()});
  check_equal(positions.doubles(), {1, 3, 2});
  jit::reduce(stream, top.with(sw::top_k(3)), sw::axes{0}, {best.view(), positions.view()}, {x.in().flip(0)});
  check_equal(positions.doubles(), {2, 0, 1});
  CHECK_REFUSED(jit::reduce(stream, top.with("k", 5), sw::axes{0}, {best.view(), positions.view()}, {x.in()}),
                "out of range");
}

TEST_CASE("scattered pairs and codes, and rows along segments" * doctest::test_suite("slow")) {
  const std::string own = source + std::string(R"(
    struct Where { auto operator()(int64_t number, int64_t at) const { return cuda::std::tuple{number, at}; } };)");
  const array<int32_t> offsets(std::vector<int32_t>{0, 1, 3});
  const array<int32_t> ids(std::vector<int32_t>{1, 0, 0});
  const array<float> table(layout{2, 2});
  jit::elementwise(stream, compiled(own.c_str(), "Where"), {sw::scattered(sw::pairs(table.view()), 0, ids.in())},
                   {sw::segment_of(offsets.in(), 0)});
  check_equal(table.doubles(), {1, 1, 0, 0});

  const array<float> x(layout{3, 1}, {7, 2, 2});
  const mxfp8_array codes(mxfp8, {2, 1});
  jit::elementwise(stream, compiled(source, "Same"), {sw::scattered(codes.operand(sw::mxfp8), 0, ids.in())}, {x.in()});
  codes.check({2, 7});

  jit::rowwise(stream, compiled(source, "sw::ops::softmax"), sw::segments(0, offsets.in()), {x.view()}, {x.in()});
  check_close(x.doubles(), {1, 0.5, 0.5}, 1e-6);
}

TEST_CASE("a user's format is found in the source by its name" * doctest::test_suite("slow")) {
  const array<float> x(std::vector<float>{-14, 5});
  const array<uint8_t> q(layout{1});
  const array<float> scales(layout{1});
  const auto call = [&](const std::string& block) {
    const std::string own = source + ("struct Halves { static constexpr int bits = 4, block = " + block) + R"(;
      float scale_for(float amax) const { return amax / 7; }
      int encode(float x) const { return static_cast<int>(x); }
      float decode(unsigned) const { return 0; } };)";
    jit::elementwise(stream, compiled(own.c_str(), "Same"), {sw::quantized(Named{}, q.view(), scales.view())},
                     {x.in()});
  };
  CHECK_REFUSED(call("64"), "differs from the host's");
  call("32");
  check_equal(q.doubles(), {0x29});
  check_equal(scales.doubles(), {2});
}
