// Quantises a tile of any layout, by the element. A block of threads shares the work, or the host does it alone.
#pragma once

#include "encode.hpp"

namespace stridewise::detail {

/// A tile lies along two axes, x and y, and is made of whole blocks of every output. All these are powers of two.
struct quantize_params {
  struct record : global_operand {
    carries<uint64_t> matrices;
    int64_t strides[2];

    // Of a quantised output:
    uint32_t block_log2[2];
    uint32_t first_maximum;    // in the general kernel's table
    uint32_t block_threads;    // the bits of a thread's number that vary within a block, in the tiled kernel,
    bool is_transposed;        // where its codes may be neighbours along y,
    quantized_place steps[2];  // from one element to the next
  };
  indexer<uint64_t, &record::matrices> matrices;  // the other axes
  uint64_t tile_count;
  divisor<uint64_t> tiles[2];
  int64_t extents[2];
  uint32_t tile_log2[2];
  uint32_t cell_log2[2];  // 1 along an axis in which two codes share a byte
  uint32_t maxima;        // in a tile, of all the outputs
  uint32_t lanes_log2;    // of a warp along x in the tiled kernel,
  uint32_t warps_log2;    // and of the warps
};

/// Where a tile starts in each operand, and how much of it is within the call's shape.
template <int K>
struct located_tile {
  offsets<K> origin;
  uint32_t extents[2];

  template <class Records>
  STRIDEWISE_FN located_tile(const quantize_params& p, const Records& operands, uint64_t number) {
    offsets<K> first{};
    for (int axis = 0; axis < 2; ++axis) {
      const auto start = static_cast<int64_t>(p.tiles[axis].pop_digit(number) << p.tile_log2[axis]);
      const int64_t whole = int64_t{1} << p.tile_log2[axis];
      extents[axis] = static_cast<uint32_t>(p.extents[axis] - start < whole ? p.extents[axis] - start : whole);
      for (int k = 0; k < K; ++k) first[k] += start * operands[k].strides[axis];
    }
    origin = p.matrices.template locate<K>(operands, batch<uint64_t, 1>{number}, first)[0];
  }

  template <class Records>
  STRIDEWISE_FN offsets<K> at(const Records& operands, uint32_t x, uint32_t y) const {
    offsets<K> moved = origin;
    for (int k = 0; k < K; ++k) moved[k] += x * operands[k].strides[0] + y * operands[k].strides[1];
    return moved;
  }
};

/// It evaluates each element twice: for its block's maximum, and then for its code. The scales are stored last, since
/// an input may have the same ones. `Team` has `rank`, `size`, `sync()` and `raise(word, value)`, an atomic maximum.
template <class Call, class Records, class Team>
class tile_quantizer {
  using Map = typename Call::map_type;
  using record = quantize_params::record;

 public:
  STRIDEWISE_FN tile_quantizer(const Call& call, const quantize_params& p, const Records& operands, uint64_t number,
                               uint32_t* maxima, const Team& team)
      : call_(call), p_(p), operands_(operands), tile_(p, operands, number), maxima_(maxima), team_(team) {}

  STRIDEWISE_FN void run() const {
    for (uint32_t i = team_.rank; i < p_.maxima; i += team_.size) maxima_[i] = 0;
    team_.sync();
    for_each_box(p_.cell_log2, [this](uint32_t x, uint32_t y) { raise_maxima(x, y); });
    team_.sync();
    for_each_box(p_.cell_log2, [this](uint32_t x, uint32_t y) { store_cell(x, y); });
    team_.sync();
    detail::for_each_quantized(call_, [&](int k, auto output, const quantized_layout& to) {
      using Codec = codec_t<decltype(output)>;
      this->for_each_box(operands_[k].block_log2, [&](uint32_t x, uint32_t y) {
        const int64_t position = detail::position_of(output, call_.map, operands_, k, tile_.at(operands_, x, y)[k]);
        if (is_kept(output, position)) to.scale<Codec>(to.locate(position)) = scale_at<Codec>(k, to, x, y).stored();
      });
    });
    team_.sync();
  }

 private:
  /// Visits the first element of each of this thread's boxes of that size.
  template <class Visit>
  STRIDEWISE_FN void for_each_box(const uint32_t (&box_log2)[2], const Visit& visit) const {
    const uint32_t across_log2 = p_.tile_log2[0] - box_log2[0];
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t i = team_.rank; i >> across_log2 << box_log2[1] < tile_.extents[1]; i += team_.size) {
      const uint32_t x = (i & ((1U << across_log2) - 1)) << box_log2[0];
      if (x < tile_.extents[0]) visit(x, i >> across_log2 << box_log2[1]);
    }
  }

  /// Visits each element of a cell, its number there, its offsets and its results. An axis with pairs is even.
  template <class Visit>
  STRIDEWISE_FN void evaluate_cell(uint32_t first_x, uint32_t first_y, const Visit& visit) const {
    STRIDEWISE_DETAIL_ROLLED
    for (uint32_t i = 0; i < 1U << (p_.cell_log2[0] + p_.cell_log2[1]); ++i) {
      const uint32_t x = first_x + (i & p_.cell_log2[0]);
      const uint32_t y = first_y + (i >> p_.cell_log2[0]);
      const auto at = tile_.at(operands_, x, y);
      visit(x, y, i, at, detail::evaluate_at(call_.map, operands_, at));
    }
  }

  STRIDEWISE_FN uint32_t& maximum_at(int k, uint32_t x, uint32_t y) const {
    const record& own = operands_[k];
    const uint32_t row = y >> own.block_log2[1] << (p_.tile_log2[0] - own.block_log2[0]);
    return maxima_[own.first_maximum + row + (x >> own.block_log2[0])];
  }

  template <class Codec>
  STRIDEWISE_FN block_scale<Codec> scale_at(int k, const quantized_layout& to, uint32_t x, uint32_t y) const {
    return {float_of(maximum_at(k, x, y)), to.tensor_scale<Codec>()};
  }

  /// Magnitudes are in the order of their bits, with NaN last.
  STRIDEWISE_FN void raise_maxima(uint32_t first_x, uint32_t first_y) const {
    evaluate_cell(first_x, first_y, [&](uint32_t x, uint32_t y, uint32_t, const auto&, const auto& results) {
      detail::for_each_quantized(call_, [&](int k, auto output, const quantized_layout&) {
        team_.raise(maximum_at(k, x, y), bits_of(detail::value_for(output, results[0])) & 0x7fffffffU);
      });
    });
  }

  /// A byte is stored with the second of its codes, when both have been read.
  STRIDEWISE_FN void store_cell(uint32_t first_x, uint32_t first_y) const {
    batch<uint32_t, Map::output_count> waiting{};  // a nibble for each element of the cell
    evaluate_cell(first_x, first_y, [&](uint32_t x, uint32_t y, uint32_t i, const auto& at, const auto& results) {
      detail::store(call_.map, operands_, at, results);
      detail::for_each_quantized(call_, [&](int k, auto output, const quantized_layout& to) {
        using Codec = codec_t<decltype(output)>;
        const int64_t position = detail::position_of(output, call_.map, operands_, k, at[k]);
        if (!is_kept(output, position)) return;
        const quantized_place place = to.locate(position);
        const float scaled = scale_at<Codec>(k, to, x, y).divide(detail::value_for(output, results[0]));
        uint32_t code = detail::encode<Codec>(scaled, detail::rounding_bits<Codec, 1>(to, place.counter, 0)[0]);
        if constexpr (Codec::bits == 4) {
          waiting[k] |= code << 4 * i;
          if (to.shift_in_byte(at[k]) == 0) return;
          const bool is_along_x = operands_[k].strides[0] == int64_t{1} << to.nibble_bit;
          code = code << 4U | (waiting[k] >> 4 * (i - (is_along_x ? 1 : 1U << p_.cell_log2[0])) & 15U);
        }
        to.codes[place.code] = static_cast<char>(code);
      });
    });
  }

  const Call& call_;
  const quantize_params& p_;
  const Records& operands_;
  located_tile<Map::end> tile_;
  uint32_t* maxima_;
  Team team_;
};

}  // namespace stridewise::detail
