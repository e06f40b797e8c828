// Elementwise calls with quantised outputs on the CPU, a tile at a time.
#pragma once

#include <vector>

#include "../kernel/quantize_tile.hpp"
#include "map.hpp"

namespace stridewise::detail {

struct lone_thread {
  static constexpr uint32_t rank = 0;
  static constexpr uint32_t size = 1;

  STRIDEWISE_FN static void sync() {}
  STRIDEWISE_FN static void raise(uint32_t& word, uint32_t value) { word = word < value ? value : word; }
};

template <class Call>
void quantize_on_host(const Call& call, const kernel_params<quantize_params>& made) {
  const quantize_params& p = made.params;
  const auto operands = detail::all_records<Call::map_type::end>(made);
  [[maybe_unused]] const bool is_large = p.tile_count << (p.tile_log2[0] + p.tile_log2[1]) >= min_parallel_elements;

  STRIDEWISE_DETAIL_PARALLEL_FOR
  for (uint64_t tile = 0; tile < p.tile_count; ++tile) {
    std::vector<uint32_t> maxima(p.maxima);
    tile_quantizer(call, p, operands, tile, maxima.data(), lone_thread{}).run();
  }
  detail::store_paddings(call, 0, 1);
}

}  // namespace stridewise::detail
