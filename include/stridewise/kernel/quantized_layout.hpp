// Where a quantised operand's codes and scales lie. To a kernel the operand is a counter, whose offset is a position
// with a field of bits for each axis. So it needs no more of the planners than sw::index does.
#pragma once

#include "../formats/codec.hpp"
#include "../functor/operand_types.hpp"

namespace stridewise::detail {

/// After merging.
inline constexpr int max_quantized_rank = 4;

/// cuBLAS reads scales in tiles of so many rows and columns.
inline constexpr uint32_t swizzle_rows = 128;
inline constexpr uint32_t swizzle_columns = 4;

/// An element's offsets. Each is linear along any axis but that of the blocks.
struct quantized_place {
  int64_t code;     // in bytes
  int64_t scale;    // in scales; if those are swizzled, a row and a column in two fields
  int64_t counter;  // of the random bits

  STRIDEWISE_FN quantized_place after(int steps, const quantized_place& step) const {
    return {code + steps * step.code, scale + steps * step.scale, counter + steps * step.counter};
  }
};

struct quantized_axis {
  uint64_t mask;
  uint32_t bits;
  uint32_t block_log2;
  uint32_t pair_log2;  // 1 if two codes along it share a byte
  quantized_place strides;
};

struct quantized_layout {
  char* codes;
  char* scales;
  const float* tensor_scale_address;  // or null, and then it is the value
  float tensor_scale_value;
  uint32_t pack;         // codes that one aligned access can take along the first axis
  uint32_t nibble_bit;   // of the position, which says where a code is in its byte
  uint32_t column_bits;  // 0 unless the scales are swizzled
  uint64_t scale_rows;
  uint64_t scale_columns;
  int rank;
  quantized_axis axes[max_quantized_rank];  // the fastest in `codes` first
  random_key key;

  /// Unrolled, since a computed index would put a copy of the layout in local memory.
  STRIDEWISE_FN quantized_place locate(int64_t position) const {
    quantized_place at{};
    auto rest = static_cast<uint64_t>(position);
    STRIDEWISE_DETAIL_UNROLL
    for (int axis = 0; axis < max_quantized_rank; ++axis) {
      if (axis > 0 && axis >= rank) break;
      const quantized_axis& own = axes[axis];
      const auto along = static_cast<int64_t>(rest & own.mask);
      at.code += (along >> own.pair_log2) * own.strides.code;
      at.scale += (along >> own.block_log2) * own.strides.scale;
      at.counter += along * own.strides.counter;
      rest >>= own.bits;
    }
    return at;
  }

  /// Whether `width` elements that are `step` apart are neighbours with one scale, from an aligned position on.
  STRIDEWISE_FN bool has_packs(uint32_t width, int64_t step) const {
    return step == 1 && pack >= width && 1U << axes[0].block_log2 >= width;
  }

  STRIDEWISE_FN uint32_t shift_in_byte(int64_t position) const {
    return static_cast<uint32_t>(position >> nibble_bit & 1) * 4;
  }

  /// A tile is 32 lines, each with the 4 columns of 4 rows that are 32 apart.
  STRIDEWISE_FN uint64_t swizzled(uint64_t row, uint64_t column) const {
    const uint64_t tile = row / swizzle_rows * column_tiles() + column / swizzle_columns;
    return tile * (swizzle_rows * swizzle_columns) + (row % 32 * 16 + row / 32 % 4 * 4 + column % swizzle_columns);
  }

  STRIDEWISE_FN uint64_t column_tiles() const { return (scale_columns + swizzle_columns - 1) / swizzle_columns; }

  template <class Codec>
  STRIDEWISE_FN scale_t_of<Codec>& scale(const quantized_place& at) const {
    auto* const all = reinterpret_cast<scale_t_of<Codec>*>(scales);
    if (column_bits == 0) return all[at.scale];
    const auto fields = static_cast<uint64_t>(at.scale);
    const uint64_t row = fields >> column_bits;
    return all[swizzled(row, fields - (row << column_bits))];
  }

  template <class Codec>
  STRIDEWISE_FN float tensor_scale() const {
    if constexpr (!has_tensor_scale<Codec>) return 1;
    else return tensor_scale_address ? *tensor_scale_address : tensor_scale_value;
  }
};

/// An input that is decoded as it is loaded.
template <class Codec, class Seen>
struct quantized_input {
  using stored = void;
  using seen = Seen;
  quantized_layout layout;
};

/// An output that takes element `Result` of the results. Its layout is in a `quantizing` call.
template <int Result, class Codec>
struct quantized_output {
  using stored = void;
  using codec = Codec;
  static constexpr int result = Result;
};

template <class T>
using codec_t = typename T::codec;

/// Of an output, or of a verb's argument.
template <class T>
inline constexpr bool is_quantized = compiles<codec_t, T>;

}  // namespace stridewise::detail
