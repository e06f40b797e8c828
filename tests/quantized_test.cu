// sw::quantized in every verb and layout, bit for bit against a reference.
#include "support/formats.cuh"

using namespace test;
using cuda::std::tuple;

namespace {

struct Same {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

struct Twice {
  STRIDEWISE_FN tuple<float, float> operator()(float x) const { return {x, x}; }
};

struct Scaled {
  STRIDEWISE_FN tuple<float, float> operator()(float x, float by) const { return {-x, x * by}; }
};

struct BelowTheGreatest {
  static constexpr auto reducer = sw::max;
  STRIDEWISE_FN tuple<float, float> operator()(float greatest, float x) const { return {x - greatest, greatest}; }
};

array<bfloat16> input(dice& roll, const sw::dims& shape, const std::vector<double>& values) {
  return {mxfp8_array::place(roll, shape), converted<bfloat16>(values)};
}

reference_format in_blocks(dice& roll, reference_format format, const sw::dims& shape) {
  format.columns = roll.pick({2, 8, 16, 32, 128, 128, 512, 4096});
  if (shape.size() == 1 || roll.one_in(2)) return turned(roll, format, shape);
  format.rows = roll.pick({2, 4, 16, 128});
  return format;
}

void vary_tiles(dice& roll, tuning& tune) {
  tune.quantize = {roll.pick({32, 256}), roll.pick({4, 16, 32}), 64, roll.pick({1, 2048})};
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only allocates
const std::set<std::string> block_kernels{"general blocks", "packed blocks", "tiled blocks"};

}  // namespace

TEST_CASE("a map writes blocks of any size, beside a plain output") {
  const auto kernels = for_seeds(150, [](dice& roll, runner& run) {
    vary_tiles(roll, run.tune);
    const sw::dims shape = block_shape(roll, false);
    std::vector<double> values = spread_values(roll, shape);
    const sw::dims narrow = roll.narrowed(shape);
    const std::vector<double> factors = roll.whole_numbers(narrow, 1, 5);
    const array<bfloat16> x = input(roll, shape, values);
    const array<bfloat16> by = input(roll, narrow, factors);
    const int8_array y(in_blocks(roll, int8_blocks, shape), shape, roll);
    run.elementwise(Scaled{}, sw::outputs(x.view(), y.operand(sw::blocks{y.format.rows, y.format.columns})), x.in(),
                    by.in());

    std::vector<double> negated;
    for (const int64_t at : sources_of(narrow, shape)) {
      double& value = values[negated.size()];
      negated.push_back(-value);
      value *= factors[at];
    }
    check_equal(x.doubles(), negated);
    y.check(values);
  });
  CHECK(kernels == block_kernels);
}

TEST_CASE("one read gives two formats, along any axes, and transposed") {
  const auto kernels = for_seeds(150, [](dice& roll, runner& run) {
    vary_tiles(roll, run.tune);
    const sw::dims shape = block_shape(roll, true);
    const std::vector<double> values = spread_values(roll, shape);
    const array<bfloat16> x = input(roll, shape, values);
    const mxfp8_array first(turned(roll, mxfp8, shape), shape, roll);
    reference_format format = turned(roll, nvfp4, shape);
    format.tensor_scale = roll.pick({1.0F, 0.37F, -0.37F});
    const array<float> tensor_scale(scalar(), {format.tensor_scale});
    layout place(format.q_shape(shape));
    if (shape.size() > 1 && roll.one_in(2)) {
      const int last = shape.size() - 1;
      format.axis = -2;
      place = format.q_shape(shape);
      place.strides[last] = place.shape[last - 1];
      place.strides[last - 1] = 1;
    }
    const nvfp4_array second(format, shape, place, format.scales_shape(shape));
    run.elementwise(Twice{}, sw::outputs(first.operand(sw::mxfp8), second.operand(sw::nvfp4, tensor_scale.in())),
                    x.in());
    first.check(values);
    second.check(values);
  });
  CHECK(kernels == block_kernels);
}

TEST_CASE("a row functor writes blocks in the same pass, where a warp can hold them") {
  const auto kernels = for_seeds(120, [](dice& roll, runner& run) {
    const sw::dims shape = block_shape(roll, false);
    const int last = shape.size() - 1;
    const reduction r(shape, last == 0 || !roll.one_in(3) ? sw::dims{last}
                             : roll.one_in(2)             ? sw::dims{0}
                                                          : sw::dims{0, last});
    std::vector<double> values = roll.whole_numbers(shape, -200, 200);
    const array<bfloat16> x = input(roll, shape, values);
    reference_format format = roll.one_in(4) ? in_blocks(roll, fp8_blocks, shape) : fp8_blocks;
    if (format.rows == 1) format.is_swizzled = roll.one_in(3);
    const fp8_array y(format, shape, roll);
    const array<float> greatest(r.kept);
    run.rowwise(BelowTheGreatest{}, r.axes,
                sw::outputs(y.operand(sw::blocks{format.rows, format.columns}), sw::per_row(greatest.view())), x.in());

    const std::vector<double> expected = r.expected(values, max_of);
    check_equal(greatest.doubles(), expected);
    size_t i = 0;
    for (const int64_t row : sources_of(r.kept, shape)) values[i++] -= expected[row];
    y.check(values);
  });
  for (const char* kernel : {"rows", "rows in segments", "rows in clusters", "general blocks", "tiled blocks"})
    CHECK_MESSAGE(kernels.count(kernel) == 1, doctest::String(kernel));
}

TEST_CASE("every verb decodes an input") {
  for_seeds(80, [](dice& roll, runner& run) {
    const sw::dims shape = block_shape(roll, true);
    const reference_format format = turned(roll, mxfp4, shape);
    const encoded held(format, shape, spread_values(roll, shape));
    const mxfp4_array x(format, shape, roll, held);

    sw::dims wider{roll.pick({1, 2})};
    for (const int64_t extent : shape) wider.push_back(extent);
    const array<bfloat16> y(mxfp8_array::place(roll, wider));
    run.elementwise(Same{}, y.view(), x.operand(sw::mxfp4));
    std::vector<double> expected;
    for (const int64_t at : sources_of(shape, wider)) expected.push_back(held.decoded[at]);
    check_equal(y.doubles(), expected);

    const reduction r(shape, static_cast<int>(roll.below(shape.size())));
    const array<float> greatest(r.kept);
    run.reduce(sw::max, r.axes, greatest.view(), x.operand(sw::mxfp4));
    check_equal(greatest.doubles(), r.expected(held.decoded, max_of));

    const array<float> below(mxfp8_array::place(roll, shape));
    const array<float> again(r.kept);
    run.rowwise(BelowTheGreatest{}, r.axes, sw::outputs(below.view(), sw::per_row(again.view())), x.operand(sw::mxfp4));
    const std::vector<double> maxima = again.doubles();
    check_equal(maxima, greatest.doubles());
    expected.clear();
    for (const int64_t row : sources_of(r.kept, shape)) expected.push_back(held.decoded[expected.size()] - maxima[row]);
    check_equal(below.doubles(), expected);
  });
}

TEST_CASE("an output takes the place of an input, beside one that is reduced") {
  const auto kernels = for_seeds(80, [](dice& roll, runner& run) {
    const sw::dims shape = block_shape(roll, true);
    const reference_format format = turned(roll, nvfp4, shape);
    const encoded held(format, shape, spread_values(roll, shape));
    const nvfp4_array x(format, shape, roll, held);
    const array<float> least(scalar());
    run.elementwise(Scaled{}, sw::outputs(sw::reduced(sw::min, least.view()), x.operand(sw::nvfp4)),
                    x.operand(sw::nvfp4), 3.0F);
    CHECK(least.doubles()[0] == -max_of(held.decoded));
    std::vector<double> tripled = held.decoded;
    for (double& each : tripled) each *= 3;
    x.check(tripled);
  });
  CHECK(std::includes(kernels.begin(), kernels.end(), block_kernels.begin(), block_kernels.end()));
}
