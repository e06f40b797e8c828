// A reference for the block formats, from tables of their elements' values, and arrays that hold them.
#pragma once

#include "reduction.cuh"

namespace test {

/// The values of the codes that are not negative, in order.
inline std::vector<double> magnitudes(int exponent_bits, int fraction_bits, double largest) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  std::vector<double> values{0};
  while (values.back() < largest) {
    const auto exponent = static_cast<int>(values.size()) >> fraction_bits;
    const auto fraction = static_cast<int>(values.size()) % (1 << fraction_bits);
    values.push_back(
        std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0), std::max(exponent, 1) - bias - fraction_bits));
  }
  return values;
}

enum class scale_rule : uint8_t { rounded_up, floored, nvfp4, quotient };

struct reference_format {
  std::vector<double> values;
  scale_rule rule;
  int64_t columns;
  int64_t rows = 1;
  int axis = -1;
  bool is_swizzled = false;
  float tensor_scale = 1;

  bool is_paired() const { return values.size() == 8; }
  bool is_integer() const { return values.back() == 127; }
  int own_axis(const sw::dims& shape) const { return axis < 0 ? axis + shape.size() : axis; }

  /// The nearest, or of a tie the even one.
  static int nearest(const std::vector<double>& among, double x) {
    const auto above = static_cast<int>(std::lower_bound(among.begin(), among.end() - 1, x) - among.begin());
    if (above == 0) return 0;
    const double middle = (among[above - 1] + among[above]) / 2;
    return x > middle || (x == middle && above % 2 == 0) ? above : above - 1;
  }

  int code_of(double x) const {
    const int code = nearest(values, std::abs(x));
    return !std::signbit(x) ? code : is_integer() ? -code & 255 : code | (is_paired() ? 8 : 128);
  }

  double value_of(int code) const {
    const int sign = is_paired() ? 8 : 128;
    return is_integer() ? static_cast<int8_t>(code) : code < sign ? values.at(code) : -values.at(code - sign);
  }

  double scale_of(float amax) const {
    const auto largest = static_cast<float>(values.back());
    if (rule == scale_rule::quotient) return std::max(amax / largest, 0x1p-126F);
    if (rule == scale_rule::nvfp4) {
      static const std::vector<double> e4m3 = magnitudes(4, 3, 448);
      return std::max(e4m3[nearest(e4m3, amax / largest / std::abs(tensor_scale))], 0x1p-6);
    }
    const double exponent = rule == scale_rule::floored
                                ? std::floor(std::log2(double{amax})) - std::floor(std::log2(largest))
                                : std::ceil(std::log2(amax / values.back()));
    return std::exp2(std::max(exponent, -127.0));
  }

  float divided(float x, float scale) const {
    return rule == scale_rule::nvfp4 ? x * (1 / tensor_scale / scale) : x / scale;
  }

  sw::dims blocks_shape(sw::dims shape) const {
    const int own = own_axis(shape);
    shape[own] = (shape[own] + columns - 1) / columns;
    if (rows > 1) shape[own - 1] = (shape[own - 1] + rows - 1) / rows;
    return shape;
  }

  sw::dims q_shape(sw::dims shape) const {
    shape[own_axis(shape)] /= is_paired() ? 2 : 1;
    return shape;
  }

  sw::dims scales_shape(const sw::dims& shape) const {
    sw::dims blocks = blocks_shape(shape);
    if (!is_swizzled) return blocks;
    const int64_t across = std::exchange(blocks[own_axis(shape)], 1);
    return {(size_of(blocks) + 127) / 128 * 128, (across + 3) / 4 * 4};
  }

  /// For each element in C order, that of its scale among the scales.
  std::vector<int64_t> scale_numbers(const sw::dims& shape) const {
    const int own = own_axis(shape);
    sw::dims others = blocks_shape(shape);
    if (is_swizzled) others[own] = 1;
    const sw::dims strides = c_strides(others);
    const sw::dims whole = c_strides(shape);
    std::vector<int64_t> numbers;
    for (int64_t i = 0; i < size_of(shape); ++i) {
      int64_t row = 0;
      for (int a = 0; a < shape.size(); ++a)
        row += a == own ? 0 : i / whole[a] % shape[a] / (a == own - 1 ? rows : 1) * strides[a];
      const int64_t column = i / whole[own] % shape[own] / columns;
      const int64_t tile = row / 128 * (scales_shape(shape).end()[-1] / 4) + column / 4;
      numbers.push_back(is_swizzled ? tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4
                                    : row + column * strides[own]);
    }
    return numbers;
  }
};

inline std::vector<double> whole_numbers(size_t count) {
  std::vector<double> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): they only allocate
inline const reference_format mxfp8{magnitudes(4, 3, 448), scale_rule::rounded_up, 32};
inline const reference_format mxfp4{magnitudes(2, 1, 6), scale_rule::rounded_up, 32};
inline const reference_format nvfp4{magnitudes(2, 1, 6), scale_rule::nvfp4, 16};
inline const reference_format fp8_blocks{magnitudes(4, 3, 448), scale_rule::quotient, 128};
inline const reference_format int8_blocks{whole_numbers(128), scale_rule::quotient, 128};
// NOLINTEND(bugprone-throwing-static-initialization)

/// What a format makes of some values.
struct encoded {
  std::vector<uint8_t> bytes;
  std::vector<double> scales;  // -1 for padding
  std::vector<double> decoded;

  encoded(const reference_format& format, const sw::dims& shape, const std::vector<double>& values)
      : bytes(size_of(format.q_shape(shape))), scales(size_of(format.scales_shape(shape)), -1) {
    const std::vector<int64_t> numbers = format.scale_numbers(shape);
    for (size_t i = 0; i < values.size(); ++i) scales[numbers[i]] = std::max(scales[numbers[i]], std::abs(values[i]));
    for (double& each : scales) each = each < 0 ? each : format.scale_of(static_cast<float>(each));
    const auto inner = static_cast<size_t>(c_strides(shape)[format.own_axis(shape)]);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto scale = static_cast<float>(scales[numbers[i]]);
      const int code = format.code_of(format.divided(static_cast<float>(values[i]), scale));
      if (format.is_paired()) bytes[i / inner / 2 * inner + i % inner] |= code << i / inner % 2 * 4;
      else bytes[i] = static_cast<uint8_t>(code);
      decoded.push_back(static_cast<float>(format.value_of(code)) * (scale * format.tensor_scale));
    }
  }
};

template <class Scale>
Scale stored_scale(double value) {
  const auto byte = static_cast<uint8_t>(value < 0 ? 0 : std::log2(value) + 127);
  if constexpr (std::is_same_v<Scale, __nv_fp8_e8m0>) return sw::detail::from_bytes<Scale>(&byte);
  else return sw::convert<Scale>(std::max(value, 0.0));
}

/// A quantised operand's two arrays.
template <class Element, class Scale>
struct quantized_array {
  reference_format format;
  sw::dims shape;
  array<Element> q;
  array<Scale> scales;

  /// An output.
  quantized_array(const reference_format& of, const sw::dims& whole, const layout& q_place, const layout& scales_place)
      : format(of), shape(whole), q(q_place), scales(scales_place) {}

  quantized_array(const reference_format& of, const sw::dims& whole)
      : quantized_array(of, whole, of.q_shape(whole), of.scales_shape(whole)) {}

  quantized_array(const reference_format& of, const sw::dims& whole, dice& roll)
      : quantized_array(of, whole, place(roll, of.q_shape(whole)), place_scales(roll, of, whole)) {}

  /// An input.
  quantized_array(const reference_format& of, const sw::dims& whole, dice& roll, const encoded& held)
      : format(of),
        shape(whole),
        q(place(roll, of.q_shape(whole)),
          as<Element>(held.bytes, [](uint8_t byte) { return sw::detail::from_bytes<Element>(&byte); })),
        scales(place_scales(roll, of, whole), as<Scale>(held.scales, stored_scale<Scale>)) {}

  template <class Format, class... TensorScale>
  auto operand(const Format& given, const TensorScale&... tensor_scale) const {
    const auto plain = sw::quantized(given, q.view(), scales.view(), tensor_scale...).along(format.axis);
    return format.is_swizzled ? plain.swizzled() : plain;
  }

  /// Bit for bit.
  void check(const std::vector<double>& values) const {
    const encoded expected(format, shape, values);
    check_equal(scales.doubles(), as<double>(expected.scales, [](double each) {
                  return sw::convert<double>(stored_scale<Scale>(each));
                }));
    check_equal(bytes(), {expected.bytes.begin(), expected.bytes.end()});
  }

  std::vector<double> bytes() const {
    return as<double>(q.values(), [](Element each) { return sw::detail::from_bytes<uint8_t>(&each); });
  }

  static layout place(dice& roll, const sw::dims& extents) {
    return roll.one_in(3) ? roll.place(extents) : layout(extents);
  }

 private:
  static layout place_scales(dice& roll, const reference_format& of, const sw::dims& whole) {
    return of.is_swizzled ? layout(of.scales_shape(whole)) : place(roll, of.scales_shape(whole));
  }

  template <class To, class From, class Convert>
  static std::vector<To> as(const std::vector<From>& all, const Convert& convert) {
    std::vector<To> made(all.size());
    std::transform(all.begin(), all.end(), made.begin(), convert);
    return made;
  }
};

using mxfp8_array = quantized_array<__nv_fp8_e4m3, __nv_fp8_e8m0>;
using mxfp4_array = quantized_array<__nv_fp4x2_e2m1, __nv_fp8_e8m0>;
using nvfp4_array = quantized_array<__nv_fp4x2_e2m1, __nv_fp8_e4m3>;
using fp8_array = quantized_array<__nv_fp8_e4m3, float>;
using int8_array = quantized_array<int8_t, float>;

/// Mostly aligned, often with a short last block, and even along every axis if it is for `pairs`.
inline sw::dims block_shape(dice& roll, bool pairs, int least_rank = 1) {
  for (;;) {
    sw::dims shape;
    for (const int rank = std::max(roll.pick({1, 2, 2, 2, 3, 4}), least_rank); shape.size() + 1 < rank;)
      shape.push_back(roll.pick({1, 2, 3, 4, 6, 16, 36, 64, 130}));
    shape.push_back(roll.pick({1, 2, 7, 16, 32, 48, 64, 70, 72, 128, 128, 160, 256, 528, 4096}));
    const bool is_even = std::all_of(shape.begin(), shape.end(), [](int64_t extent) { return extent % 2 == 0; });
    if (size_of(shape) <= 10000 && (is_even || !pairs)) return shape;
  }
}

/// The format along some axis, with plain or swizzled scales.
inline reference_format turned(dice& roll, reference_format format, const sw::dims& shape) {
  if (roll.one_in(3)) format.axis = static_cast<int>(roll.below(shape.size())) - (roll.one_in(2) ? shape.size() : 0);
  format.is_swizzled = roll.one_in(3);
  return format;
}

/// Exact in bfloat16, with magnitudes that change from block to block.
inline std::vector<double> spread_values(dice& roll, const sw::dims& shape) {
  std::vector<double> values = roll.whole_numbers(shape, -200, 200);
  double factor = 1;
  for (double& each : values) {
    if (roll.one_in(20)) factor = std::exp2(static_cast<double>(roll.below(14) - 11));
    each *= factor;
  }
  return values;
}

}  // namespace test
