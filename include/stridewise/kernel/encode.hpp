// Stores the codes of a quantised output, and the padding of its scales.
#pragma once

#include "bound_call.hpp"
#include "decode.hpp"
#include "random.hpp"

namespace stridewise::detail {

/// Visits the number, the operand type and the layout of each quantised output of a `quantizing` call.
template <int O = 0, int Count = 0, class Call, class Visit>
STRIDEWISE_FN void for_each_quantized([[maybe_unused]] const Call& call, [[maybe_unused]] const Visit& visit) {
  using Map = typename Call::map_type;
  if constexpr (O < Map::output_count) {
    using Output = typename Map::template operand_type<O>;
    if constexpr (is_quantized<Output>) visit(O, Output{}, call.layouts[Count]);
    detail::for_each_quantized<O + 1, Count + is_quantized<Output>>(call, visit);
  }
}

/// The position among the codes that output `k`'s counter stands for. It is negative if an id names no row.
template <class Output, class Map, class Records>
STRIDEWISE_FN int64_t position_of([[maybe_unused]] Output output, [[maybe_unused]] const Map& map,
                                  [[maybe_unused]] const Records& operands, [[maybe_unused]] int k, int64_t counter) {
  if constexpr (is_scattered<Output>) return scattered_offset(output, map.targets[k], operands.data(k), counter);
  else return counter;
}

template <class Output>
STRIDEWISE_FN bool is_kept(Output, int64_t position) {
  return !is_scattered<Output> || position >= 0;
}

template <class Output, class Results>
STRIDEWISE_FN float value_for(Output, const Results& results) {
  return stridewise::convert<float>(get<Output::result>(results));
}

/// Those of `sw::random_bits` for `N` elements, if the codec takes any.
template <class Codec, int N>
STRIDEWISE_FN auto rounding_bits([[maybe_unused]] const quantized_layout& to, [[maybe_unused]] int64_t counter,
                                 [[maybe_unused]] int64_t step) {
  if constexpr (is_stochastic<Codec>) {
    const records<global_operand, 1> counted{{{nullptr, step}}};
    fetched<philox_input<cstd::enable_if_t<is_stochastic<Codec>, uint32_t>>, N> bits({to.key}, counted, 0, counter);
    bits.draw();
    return bits;
  } else {
    return batch<uint32_t, N>{};
  }
}

/// Stores `N` neighbours along the layout's first axis. `scaled(j)` is one's value, divided by its scale.
template <class Codec, int N, class Scaled>
STRIDEWISE_FN void store_codes(const quantized_layout& to, const quantized_place& at, const Scaled& scaled) {
  using two_codes = word<Codec::bits / 4>;
  const auto random = detail::rounding_bits<Codec, N>(to, at.counter, to.axes[0].strides.counter);
  pack<two_codes, N / 2> codes;
  STRIDEWISE_DETAIL_UNROLL
  for (int j = 0; j < N; j += 2) {
    const uint32_t both = detail::encode_pair<Codec>(scaled(j), scaled(j + 1), {random[j], random[j + 1]});
    codes.set(j / 2, static_cast<two_codes>(both));
  }
  codes.store(to.codes + at.code);
}

/// One thread's share of the zeros that fill the last tiles of swizzled scales.
template <class Codec>
STRIDEWISE_FN void store_padding(const quantized_layout& to, uint64_t thread, uint64_t threads) {
  auto* const scales = reinterpret_cast<scale_t_of<Codec>*>(to.scales);
  const uint64_t last_rows = to.scale_rows / swizzle_rows * swizzle_rows;
  if (last_rows < to.scale_rows) {
    STRIDEWISE_DETAIL_ROLLED
    for (uint64_t i = thread; i < to.column_tiles() * swizzle_columns * swizzle_rows; i += threads) {
      const uint64_t row = last_rows + i % swizzle_rows;
      if (row >= to.scale_rows) scales[to.swizzled(row, i / swizzle_rows)] = scale_t_of<Codec>{};
    }
  }
  if (to.scale_columns % swizzle_columns == 0) return;
  STRIDEWISE_DETAIL_ROLLED
  for (uint64_t i = thread; i < to.scale_rows * swizzle_columns; i += threads) {
    const uint64_t column = (to.column_tiles() - 1) * swizzle_columns + i % swizzle_columns;
    if (column >= to.scale_columns) scales[to.swizzled(i / swizzle_columns, column)] = scale_t_of<Codec>{};
  }
}

/// The same for all of a call's outputs.
template <class Call>
STRIDEWISE_FN void store_paddings(const Call& call, uint64_t thread, uint64_t threads) {
  detail::for_each_quantized(call, [&](int, auto output, const quantized_layout& to) {
    if (to.scale_rows % swizzle_rows != 0 || to.scale_columns % swizzle_columns != 0)
      detail::store_padding<codec_t<decltype(output)>>(to, thread, threads);
  });
}

}  // namespace stridewise::detail
