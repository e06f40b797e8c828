// What a generated program tells the host, which has none of its types. NVRTC works these out as constants.
#pragma once

#include "../kernel/list_params.hpp"
#include "../kernel/quantize_tile.hpp"
#include "../kernel/scan_params.hpp"
#include "../kernel/segment_params.hpp"
#include "../kernel/selection_params.hpp"

namespace stridewise::detail {

inline constexpr int max_jit_operands = 30;

/// A call itself, and the calls that bind/row_passes.hpp makes of a row call.
enum class call_part : uint8_t { whole, first_elements, all_elements, first_stage };
inline constexpr int call_parts = static_cast<int>(call_part::first_stage) + max_stages;

constexpr call_part stage_part(int stage) {
  return static_cast<call_part>(static_cast<int>(call_part::first_stage) + stage);
}

struct program_facts {
  call_facts parts[call_parts];
  type_facts state;              // that of sw::saving
  int extras[max_jit_operands];  // the inputs of each reducer's `.then`
};

struct functor_facts {
  bool is_reducer;
  bool has_reducer;
  bool is_scan;
  bool keeps_top_k;
  int result_count;
  dtype usual_results[max_jit_operands];
  bool is_smooth[max_jit_operands];
};

struct member_facts {
  dtype type;
  int64_t integer;  // its value,
  double real;      // in whichever holds it
  double least;
  double greatest;
};

template <class... Params>
constexpr size_t weighted_sizes() {
  size_t sum = sizeof(program_facts) + sizeof(quantized_layout) + 31 * sizeof(gather_layout);
  ((sum = (sum * 31 + sizeof(Params)) * 31 + sizeof(typename Params::record)), ...);
  return sum;
}

/// It differs where NVRTC is given headers that lay out a kernel's parameters in another way.
inline constexpr size_t params_fingerprint =
    weighted_sizes<direct_map_params<uint32_t>, tiled_map_params, direct_reduce_params<uint32_t>, tiled_reduce_params,
                   tiled_groups_params, strip_params, merge_params, row_params, quantize_params, list_merge_params,
                   strided_member, segment_params<uint32_t>, id_params, scan_params<uint32_t>,
                   selection_params<uint32_t>>();

}  // namespace stridewise::detail
