// The norms and the quantiser, each alone, as a user calls them.
#include <stridewise/ops/norms.cuh>
#include <stridewise/ops/quantize.cuh>
#include <stridewise/ops/rotary.cuh>

#include "../support/rows.cuh"

using namespace test;
namespace ops = sw::ops;

namespace {

/// Of the row plus `added`, with a weight of 2.
auto rms_norm_of(const terms& row, double added) {
  const double mean = mean_of(row) + added;
  const double root = std::sqrt(variance_of(row) + mean * mean + 0.25);
  return [&row, added, root](int64_t c) { return (row[c] + added) / root * 2; };
}

/// With a weight of 2 and a bias of 3.
auto layer_norm_of(const terms& row, int64_t /*number*/) {
  return [&row, mean = mean_of(row), root = std::sqrt(variance_of(row) + 0.25)](int64_t c) {
    return (row[c] - mean) / root * 2 + 3;
  };
}

auto constant(double value) {
  return [value](int64_t) { return value; };
}

}  // namespace

TEST_CASE("rms_norm and add_rms_norm") {
  for_short_and_long_rows([](const rows& in) {
    const array<float> weight(std::vector<float>(in.shape[1], 2));
    const array<float> residual(std::vector<float>(in.shape[1], 1));
    const array<float> y(in.shape);
    const array<float> total(in.shape);
    rowwise(ops::rms_norm{0.25F}, sw::axes{-1}, y.view(), in.x.in(), weight.in());
    in.check(y, [](const terms& row, int64_t) { return rms_norm_of(row, 0); });
    rowwise(ops::add_rms_norm{0.25F}, sw::axes{-1}, sw::outputs(y.view(), total.view()), in.x.in(), residual.in(),
            weight.in());
    in.check(y, [](const terms& row, int64_t) { return rms_norm_of(row, 1); });
    in.check(total, [](const terms& row, int64_t) { return [&row](int64_t c) { return row[c] + 1; }; });
  });
}

TEST_CASE("layer_norm and layer_norm_with_stats") {
  for_short_and_long_rows([](const rows& in) {
    const array<float> weight(std::vector<float>(in.shape[1], 2));
    const array<float> bias(std::vector<float>(in.shape[1], 3));
    const array<float> y(in.shape);
    rowwise(ops::layer_norm{0.25F}, sw::axes{-1}, y.view(), in.x.in(), weight.in(), bias.in());
    in.check(y, layer_norm_of);

    const array<float> again(in.shape);
    const array<float> mean(layout{in.shape[0]});
    const array<float> rstd(layout{in.shape[0]});
    rowwise(ops::layer_norm_with_stats{{0.25F}}, sw::axes{-1},
            sw::outputs(again.view(), sw::per_row(mean.view()), sw::per_row(rstd.view())), in.x.in(), weight.in(),
            bias.in());
    in.check(again, layer_norm_of);
    in.check(mean, [](const terms& row, int64_t) { return constant(mean_of(row)); });
    in.check(rstd, [](const terms& row, int64_t) { return constant(1 / std::sqrt(variance_of(row) + 0.25)); });
  });
}

TEST_CASE("group_norm and adaptive_layer_norm") {
  for_short_and_long_rows([](const rows& in) {
    const auto filled = [](const layout& place, float value) {
      return array<float>(place, std::vector<float>(size_of(place.shape), value));
    };
    const auto weight = filled({in.shape[0], 2, 1}, 2), bias = filled({in.shape[0], 2, 1}, 3);
    const array<float> y(in.shape);
    const sw::dims groups{1, in.shape[0], 2, in.shape[1] / 2};
    rowwise(ops::group_norm{{0.25}}, sw::axes{2, 3}, y.view().reshape(groups), in.x.in().reshape(groups), weight.in(),
            bias.in());
    in.check(y, layer_norm_of);

    const auto scale = filled(in.shape, 1), shift = filled(in.shape, 3);
    const array<float> again(in.shape);
    rowwise(ops::adaptive_layer_norm{0.25}, sw::axes{-1}, again.view(), in.x.in(), scale.in(), shift.in());
    in.check(again, layer_norm_of);
  });
}

TEST_CASE("batch_norm, and then batch_norm_inference") {
  for_short_and_long_rows([](const rows& in) {
    const array<float> y(in.shape);
    const array<float> mean(layout{in.shape[0], 1});
    const array<float> variance(mean.shape());
    rowwise(ops::batch_norm{1, 0.25}, sw::axes{1},
            sw::outputs(y.view(), sw::per_row(mean.view()), sw::per_row(variance.view())), in.x.in(), 2.0, 3.0, 5.0,
            7.0);
    in.check(y, layer_norm_of);
    const auto unbiased = static_cast<double>(in.shape[1]) / static_cast<double>(in.shape[1] - 1);
    in.check(mean, [](const terms& row, int64_t) { return constant(mean_of(row)); });
    in.check(variance, [&](const terms& row, int64_t) { return constant(variance_of(row) * unbiased); });

    elementwise(ops::batch_norm_inference{0.25}, y.view(), in.x.in(), 2.0, 3.0, mean.in(), variance.in());
    in.check(y, [&](const terms& row, int64_t) {
      return [&row, center = mean_of(row), root = std::sqrt(variance_of(row) * unbiased + 0.25)](int64_t c) {
        return (row[c] - center) / root * 2 + 3;
      };
    });
  });
}

TEST_CASE("rms_norm_rotary") {
  for_short_and_long_rows([](const rows& in) {
    const array<float> y(in.shape);
    rowwise(ops::rms_norm_rotary{0.25}, sw::axes{-1}, sw::pairs(y.view()), sw::pairs(in.x.in()), 2.0, 2.0, 0.6, 0.8);
    in.check(y, [](const terms& row, int64_t) {
      return
          [norm = rms_norm_of(row, 0)](int64_t c) { return 0.6 * norm(c) + (c % 2 == 0 ? -0.8 : 0.8) * norm(c ^ 1); };
    });
  });
}

TEST_CASE("quantize_fp8") {
  for_short_and_long_rows([](const rows& in) {
    const array<__nv_fp8_e4m3> q(in.shape);
    const array<float> scales(layout{in.shape[0]});
    rowwise(ops::quantize_fp8<>{}, sw::axes{-1}, sw::outputs(q.view(), sw::per_row(scales.view())), in.x.in());
    const auto scale_of = [](const terms& row) { return std::max(max_of(row), -min_of(row)) / 448; };
    in.check(scales, [&](const terms& row, int64_t) { return constant(scale_of(row)); }, 0);
    std::vector<double> expected;
    for (const terms& row : in.each) {
      const double scale = scale_of(row);
      for (const double x : row) expected.push_back(x / scale);
    }
    check_close(q.doubles(), expected, 1.0 / 16, 0x1p-10);
  });
}
