// What each format makes of the edges of its range; users' formats; stochastic rounding; and what is refused.
#include <stridewise/gradients.cuh>
#include <stridewise/graph.hpp>
#include <stridewise/ops/norms.cuh>

#include "../examples/formats.cuh"
#include "../examples/functors.cuh"
#include "support/compact_runner.cuh"
#include "support/formats.cuh"

using namespace test;

namespace {

struct Same {
  STRIDEWISE_FN float operator()(float x) const { return x; }
};

struct HalfInt4 : Int4 {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  STRIDEWISE_FN __half scale_for(float amax) const { return amax / 7; }
};

constexpr int64_t width = 128;

/// Each row starts with its values, and zeros follow.
std::vector<double> rows_of(const std::vector<std::vector<double>>& starts) {
  std::vector<double> values;
  for (const auto& each : starts) {
    values.insert(values.end(), each.begin(), each.end());
    values.resize(values.size() + width - each.size());
  }
  return values;
}

template <class Operand>
std::vector<double> decoded(const Operand& operand, const sw::dims& shape) {
  const array<float> y(shape);
  compact_runner::elementwise(Same{}, y.view(), operand);
  return y.doubles();
}

/// The first two values of each row, after the packed kernel. The general one must give the same.
template <class Array, class Format, class... TensorScale>
std::vector<double> round_trip(const reference_format& reference, const Format& format,
                               const std::vector<std::vector<double>>& starts, TensorScale... scale) {
  const sw::dims shape{starts.size(), width};
  const array<float> x(shape, converted<float>(rows_of(starts)));
  const Array packed(reference, shape);
  const Array general(reference, shape);
  elementwise(Same{}, packed.operand(format, scale...), x.in());
  compact_runner::elementwise(Same{}, general.operand(format, scale...), x.in());
  const std::vector<double> all = decoded(packed.operand(format, scale...), shape);
  check_equal(decoded(general.operand(format, scale...), shape), all);
  std::vector<double> firsts;
  for (size_t i = 0; i < all.size(); i += width) firsts.insert(firsts.end(), {all[i], all[i + 1]});
  return firsts;
}

}  // namespace

TEST_CASE("zeros, NaN, infinity and the least scales") {
  constexpr double nan = not_a_number;
  const std::vector<std::vector<double>> edges{
      {0, 0}, {nan, 1}, {-infinity, 1}, {0x1p-128, 0x1p-149}, {0x1.8p126, -0x1p125}};
  check_equal(round_trip<mxfp8_array>(mxfp8, sw::mxfp8, edges),
              {0, 0, nan, nan, -infinity, 0, 0x1p-128, 0, 0x1.8p126, -0x1p125});
  check_equal(round_trip<mxfp4_array>(mxfp4, sw::mxfp4.floor(), edges),
              {0, 0, nan, nan, -infinity, 0, 0x1p-128, 0, 0x1.8p126, -0x1p125});
  check_equal(round_trip<nvfp4_array>(nvfp4, sw::nvfp4, edges), {0, 0, nan, nan, nan, nan, 0, 0, 6 * 448, -6 * 448});
  check_close(round_trip<int8_array>(int8_blocks, sw::blocks{1, 128}, edges),
              {0, 0, nan, nan, nan, nan, 0, 0, 0x1.8p126, -0x1.8p126 * 42 / 127}, 1e-6);
}

TEST_CASE("the ends of float's range") {
  for (const float scale : {0x1p-124F, 0x1p-130F, -0x1p-134F}) {
    check_equal(round_trip<nvfp4_array>(nvfp4, sw::nvfp4, {{0x1.8p-124, -0x1p-126}}, scale), {0x1.8p-124, -0x1p-126});
  }
  constexpr double largest = std::numeric_limits<float>::max();
  check_close(round_trip<int8_array>(int8_blocks, sw::blocks{1, 128}, {{largest, -largest}}), {largest, -largest},
              2e-7);
}

TEST_CASE("a block of zeros has the least scale, and a tensor of zeros may have the scale 0") {
  const sw::dims shape{1, width};
  const array<float> x(shape, std::vector<float>(width));
  const mxfp8_array powers(mxfp8, shape);
  const nvfp4_array two_levels(nvfp4, shape);
  compact_runner::elementwise(Same{}, powers.operand(sw::mxfp8), x.in());
  compact_runner::elementwise(Same{}, two_levels.operand(sw::nvfp4, 0.0F), x.in());
  check_equal(powers.scales.doubles(), std::vector<double>(4, 0x1p-127));
  check_equal(two_levels.scales.doubles(), std::vector<double>(8, 0x1p-6));
  check_equal(two_levels.bytes(), std::vector<double>(width / 2));
}

TEST_CASE("a scale that is rounded up saturates nothing, and one that is rounded down may") {
  check_equal(round_trip<mxfp4_array>(mxfp4, sw::mxfp4.floor(), {{7.5, 0.5}}), {6, 0.5});
  check_equal(round_trip<mxfp8_array>(mxfp8, sw::mxfp8, {{448, 0x1p-9}, {449, 0x1p-9}, {500, 3}}),
              {448, 0x1p-9, 448, 0, 512, 3});
}

TEST_CASE("e2m1 rounds as the Toolkit's conversion does, at every tie and beside it") {
  std::vector<float> values;
  for (int step = -32; step <= 32; ++step) {
    for (const float toward : {-9.0F, static_cast<float>(step) / 4, 9.0F})
      values.push_back(std::nextafter(static_cast<float>(step) / 4, toward));
  }
  for (const float x : values) {
    const sw::detail::element_codec<__nv_fp4x2_e2m1> codec;
    const unsigned code = __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest);
    CHECK((codec.encode(x) & 15) == code);
    CHECK(codec.decode(code) == __half2float(__half(__nv_cvt_fp4_to_halfraw(code, __NV_E2M1))));
  }
}

TEST_CASE("e5m2 elements, and plain bytes in place of the dtypes that few libraries have") {
  dice roll(0);
  const sw::dims shape{3, 70};
  const std::vector<double> values = spread_values(roll, shape);
  const array<float> x(shape, converted<float>(values));
  const quantized_array<__nv_fp8_e5m2, __nv_fp8_e8m0> wide({magnitudes(5, 2, 57344), scale_rule::floored, 32}, shape);
  compact_runner::elementwise(Same{}, wide.operand(sw::mxfp8).floor(), x.in());
  wide.check(values);

  const quantized_array<uint8_t, uint8_t> bytes(mxfp4, shape);
  compact_runner::elementwise(Same{}, bytes.operand(sw::mxfp4), x.in());
  check_equal(decoded(bytes.operand(sw::mxfp4), shape), encoded(mxfp4, shape, values).decoded);
}

TEST_CASE("a user's formats") {
  using Array = quantized_array<uint8_t, float>;
  reference_format geometry = mxfp4;
  check_equal(round_trip<Array>(geometry, Int4{}, {{-14, 5}, {0, 0}, {3.5, -1.25}}), {-14, 4, 0, 0, 3.5, -1});
  geometry.columns = 64;
  check_equal(round_trip<Array>(geometry, sw::format<Nf4>{}, {{2, -1}, {-1, 0.1}}),
              {2, 2 * -0.52507305F, -1, 0.0795803F});
}

TEST_CASE("a user's format with scales of 16 bits") {
  const array<float> x(layout{1, 32}, std::vector<float>(32, -14));
  const array<uint8_t> codes(layout{1, 16});
  const array<__half> scales(layout{128, 4});
  const auto both = sw::quantized(HalfInt4{}, codes.view(), scales.view()).swizzled();
  compact_runner::elementwise(Same{}, both, x.in());
  std::vector<double> padded(512);
  padded[0] = 2;
  check_equal(scales.doubles(), padded);
  check_equal(decoded(both, {1, 32}), x.doubles());
}

TEST_CASE("explain says when an input is decoded by the element") {
  auto* const bytes = sw::detail::unused_address<uint8_t>();
  const sw::view y(reinterpret_cast<float*>(bytes + (1 << 20)), {64, 64});
  const auto advice = [&](int64_t axis, const sw::dims& codes, const sw::dims& scales) {
    const auto given = sw::quantized(sw::mxfp4.along(axis), sw::view(bytes, codes), sw::view(bytes + 4096, scales));
    return sw::elementwise(sw::explain, Same{}, y, given).advice;
  };
  CHECK(advice(1, {64, 32}, {64, 2}).empty());
  CHECK(advice(0, {32, 64}, {2, 64}).at(0).find("decoded by the element") != std::string::npos);
}

TEST_CASE("stochastic rounding takes each element's own random bits, in any layout") {
  const auto kernels = for_seeds(24, [](dice& roll, runner& run) {
    const sw::dims shape{roll.pick({16, 64}), roll.pick({64, 70, 72})};
    const reference_format format = turned(roll, mxfp4, shape);
    const std::vector<double> values = spread_values(roll, shape);
    const array<bfloat16> x(mxfp4_array::place(roll, shape), converted<bfloat16>(values));
    const mxfp4_array y(format, shape, roll);
    run.elementwise(Same{}, y.operand(sw::mxfp4).stochastic(sw::random_bits(5, 7)), x.in());

    const array<uint32_t> drawn(shape);
    compact_runner::elementwise(sw::detail::pass_through{}, drawn.view(), sw::random_bits(5, 7));
    const std::vector<uint32_t> bits = drawn.values();
    const std::vector<double> scales = encoded(format, shape, values).scales;
    std::vector<double> expected;
    for (const int64_t number : format.scale_numbers(shape)) {
      const size_t i = expected.size();
      const double size = std::abs(values[i]) / scales[number];
      const double* const above = &*std::upper_bound(format.values.begin(), format.values.end() - 1, size);
      const bool rises = (size - above[-1]) / (above[0] - above[-1]) + (bits[i] >> 16) * 0x1p-16 >= 1;
      expected.push_back(std::copysign(above[rises ? 0 : -1] * scales[number], values[i]));
    }
    check_equal(decoded(y.operand(sw::mxfp4), shape), expected);
  });
  CHECK(kernels.size() == 3);
}

TEST_CASE("a gradient is by the decoded values, and can be quantised itself") {
  dice roll(1);
  const sw::dims shape{5, 40};
  const encoded held(mxfp8, shape, spread_values(roll, shape));
  const mxfp8_array x(mxfp8, shape, roll, held);
  const mxfp8_array dx(mxfp8, shape);
  compact_runner::elementwise(sw::backward<0>(Square{}), dx.operand(sw::mxfp8), x.operand(sw::mxfp8), 1.5F);
  std::vector<double> expected = held.decoded;
  for (double& each : expected) each *= 3;
  dx.check(expected);
}

#ifdef STRIDEWISE_DETAIL_HAS_KERNELS
TEST_CASE("a graph's node takes another quantised output" * doctest::test_suite("not_on_the_host")) {
  dice roll(2);
  const sw::dims shape{4, width};
  const std::vector<double> values = spread_values(roll, shape);
  const array<float> x(shape, converted<float>(values));
  const mxfp8_array first(mxfp8, shape);
  reference_format turned = mxfp8;
  turned.axis = 0;
  turned.is_swizzled = true;
  const mxfp8_array second(turned, shape);

  sw::graph graph;
  const auto node = graph.add_elementwise({}, Same{}, first.operand(sw::mxfp8), x.in());
  sw::executable_graph executable(std::move(graph));
  executable.launch(cudaStream_t{});
  executable.set_argument<1>(node, second.operand(sw::mxfp8));
  executable.launch(cudaStream_t{});
  first.check(values);
  second.check(values);
}
#endif

TEST_CASE("a batch-invariant row has one plan in any batch, or is refused") {
  sw::explain_t invariant;
  invariant.batch_invariant = true;
  const auto plan = [&](int64_t rows, int64_t shift) {
    const sw::dims shape{rows, 1024};
    const array<bfloat16> x(shape);
    const fp8_array y(fp8_blocks, shape, strided(shape, c_strides(shape), shift), fp8_blocks.scales_shape(shape));
    return sw::rowwise(invariant, sw::ops::rms_norm{}, sw::axes{-1}, y.operand(sw::blocks{1, 128}), x.in(), 1.0F)
        .launches;
  };
  CHECK(plan(1, 0).at(0).kernel == "rows");
  CHECK(plan(40, 0).at(0).kernel == "rows");
  CHECK_REFUSED(plan(40, 1), "batch-invariant", "aligned");
}

TEST_CASE("arrays that do not suit the format are refused, with nothing written") {
  const array<float> x(layout{4, 64});
  const mxfp4_array y(mxfp4, {4, 64});
  const auto call = [&](const auto& output, const sw::view<const float>& input) {
    compact_runner::elementwise(Same{}, output, input);
  };
  const auto with = [&](const auto& q, const auto& scales) { return sw::quantized(sw::mxfp4, q, scales); };
  const auto q = y.q.view();
  const auto scales = y.scales.view();
  CHECK_REFUSED(call(with(q, scales.slice(1, 0, 1)), x.in()), "scales of shape [4, 1]; expected [4, 2]");
  CHECK_REFUSED(call(with(q, scales).swizzled(), x.in()), "expected [128, 4]");
  CHECK_REFUSED(call(with(q.slice(1, 0, 16), scales), x.in()), "q of shape [4, 16]; expected [4, 32]");
  CHECK_REFUSED(call(with(q.slice(1, 0, 31), scales), x.in().slice(1, 0, 63)), "[4, 63]", "even extent, as in [4, 64]");
  CHECK_REFUSED(call(with(q, scales).along(2), x.in()), "axis 2", "no such axis");
  CHECK_REFUSED(call(with(q, scales.slice(0, 0, 1).broadcast_to({4, 2})), x.in()), "scales of output 0",
                "overlap itself");
  CHECK_REFUSED(call(with(q, sw::view<__nv_fp8_e8m0>(nullptr, {4, 2})), x.in()), "null");
  CHECK_REFUSED(call(with(q, sw::view(reinterpret_cast<__nv_fp8_e8m0*>(q.data()), {4, 2})), x.in()),
                "the q of output 0", "may overlap the scales");
  CHECK_REFUSED(call(with(q, scales), sw::view(reinterpret_cast<const float*>(q.data()), {})), "may overlap",
                "input 0");
  CHECK_REFUSED(sw::elementwise(sw::explain, Same{}, with(q, scales), with(q.flip(0), scales)),
                "the same q, scales and blocks");
  CHECK_REFUSED(sw::elementwise(sw::explain, Same{}, x.view(), with(q, scales.flip(0).slice(0, 0, 3))), "input 0",
                "expected [4, 2]");
  CHECK(y.q.is_untouched());
  CHECK(y.scales.is_untouched());

  const fp8_array z(fp8_blocks, {4, 64});
  const auto explain = [&](const auto& format) {
    return sw::elementwise(sw::explain, Same{}, sw::quantized(format, z.q.view(), z.scales.view()), x.in());
  };
  CHECK_REFUSED(explain(sw::blocks{1, 96}), "blocks of 96", "powers of two");
  CHECK_REFUSED(explain(sw::blocks{4, 64}.swizzled()), "along one axis");
}

TEST_CASE("an empty array launches nothing") {
  for (const sw::dims& shape : {sw::dims{0, 64}, sw::dims{3, 0}}) {
    reference_format format = mxfp8;
    format.is_swizzled = shape[0] == 0;
    const mxfp8_array y(format, shape);
    const array<float> x(shape);
    CHECK(sw::elementwise(sw::explain, Same{}, y.operand(sw::mxfp8), x.in()).launches.empty());
    elementwise(Same{}, y.operand(sw::mxfp8), x.in());
    CHECK(y.scales.is_untouched());
  }
}
