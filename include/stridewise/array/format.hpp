// A block format: its codec, and how its blocks and their scales lie in an array.
#pragma once

#include "../formats/built_in.hpp"
#include "../kernel/call_facts.hpp"
#include "dims.hpp"

namespace stridewise {
namespace detail {

inline constexpr int64_t max_block_extent = 4096;

/// A block has `columns` elements along `axis`, and `rows` along the last axis but one.
struct block_shape {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t axis = -1;
  bool is_swizzled = false;

  constexpr block_shape along(int64_t other) const { return {rows, columns, other, is_swizzled}; }
  constexpr block_shape swizzled() const { return {rows, columns, axis, true}; }

  /// Null if it suits an array of that rank.
  constexpr const char* fault(int rank) const {
    const auto is_allowed = [](int64_t n) { return n >= 1 && n <= max_block_extent && n == floor_pow2(n); };
    if (!is_allowed(rows) || !is_allowed(columns) || rows * columns == 1)
      return "expected extents that are powers of two up to 4096, and two elements at least";
    if (rows > 1 && (axis != -1 || is_swizzled)) return "only blocks along one axis can be turned or swizzled";
    return rank < (rows > 1 ? 2 : 1) || axis < -rank || axis >= rank ? "the array has no such axis" : nullptr;
  }

  constexpr int own_axis(int rank) const { return static_cast<int>(axis < 0 ? axis + rank : axis); }

  constexpr int64_t extent(int along, int rank) const {
    return along == own_axis(rank) ? columns : along == rank - 2 ? rows : 1;
  }

  friend std::ostream& operator<<(std::ostream& out, const block_shape& each) {
    if (each.rows != 1) return out << "blocks of " << each.rows << " x " << each.columns;
    return out << "blocks of " << each.columns << " along axis " << each.axis;
  }
};

/// A format with no type. Its shapes are `dims`, or a framework's with symbols in them.
struct any_format : codec_facts {
  block_shape blocks;

  int per_byte() const { return 8 / bits; }

  template <class Shape>
  Shape elements_shape(Shape codes) const {
    codes[blocks.own_axis(rank_of(codes))] *= per_byte();
    return codes;
  }

  template <class Shape>
  Shape codes_shape(Shape elements) const {
    elements[blocks.own_axis(rank_of(elements))] /= per_byte();
    return elements;
  }

  /// Swizzled scales are a matrix with a row for each position of the other axes, padded to whole tiles.
  template <class Shape>
  Shape scales_shape(Shape elements, bool is_padded = true) const {
    const int rank = rank_of(elements);
    const auto parts = [](const auto& extent, int64_t part) { return (extent + (part - 1)) / part; };
    for (int axis = 0; axis < rank; ++axis) elements[axis] = parts(elements[axis], blocks.extent(axis, rank));
    if (!blocks.is_swizzled) return elements;
    Shape matrix{1, elements[blocks.own_axis(rank)]};
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != blocks.own_axis(rank)) matrix[0] *= elements[axis];
    }
    if (!is_padded) return matrix;
    return {parts(matrix[0], swizzle_rows) * int64_t{swizzle_rows},
            parts(matrix[1], swizzle_columns) * int64_t{swizzle_columns}};
  }

 private:
  template <class Shape>
  static int rank_of(const Shape& shape) {
    return static_cast<int>(shape.size());
  }
};

template <class Codec>
constexpr int checked_block() {
  if constexpr (check_codec<Codec>()) return Codec::block;
  else return 0;
}

}  // namespace detail

/// The format of a struct that says how a block is encoded, with the ways to lay that out.
template <class Codec>
struct format {
  using codec_type = Codec;
  detail::block_shape shape{1, detail::checked_block<Codec>()};

  /// The blocks lie along this axis, and so do the pairs of a 4-bit format.
  [[nodiscard]] constexpr format along(detail::int64_t axis) const { return {shape.along(axis)}; }

  /// The scales lie in the padded tiles of 128 x 4 that cuBLAS reads.
  [[nodiscard]] constexpr format swizzled() const { return {shape.swizzled()}; }

  /// A power-of-two scale is rounded down, as the OCP's specification says.
  [[nodiscard]] constexpr auto floor() const { return format<typename detail::floored<Codec>::type>{shape}; }
};

inline constexpr format<detail::mx_codec<__nv_fp8_e4m3, false>> mxfp8{};
inline constexpr format<detail::mx_codec<__nv_fp4x2_e2m1, false>> mxfp4{};
inline constexpr format<detail::nvfp4_codec> nvfp4{};

/// A float scale for each block of the last two axes. The elements are fp8 or `int8_t`.
struct blocks : format<detail::float_scaled_codec<__nv_fp8_e4m3>> {
  constexpr blocks(detail::int64_t rows, detail::int64_t columns)
      : format{columns == 1 && rows > 1 ? detail::block_shape{1, rows, -2} : detail::block_shape{rows, columns}} {}
};

namespace detail {

template <class Format>
using codec_in_t = typename Format::codec_type;

/// A bare codec stands for its usual format.
template <class Given>
constexpr auto as_format([[maybe_unused]] const Given& given) {
  if constexpr (compiles<codec_in_t, Given>) return format<codec_in_t<Given>>{given.shape};
  else return format<Given>{};
}

}  // namespace detail
}  // namespace stridewise
