// The names by which plans ask for kernels. kernels.cuh says which kernel each is.
#pragma once

#include "../scalar/config.hpp"

namespace stridewise::detail {

enum class kernel_kind : uint8_t {
  general,           // an element at a time
  packed,            // aligned packs along the fastest axis
  packed_columns,    // the same, where a reduction keeps that axis
  ragged_columns,    // the same, with packs that are not aligned
  invariant,         // packs along the last axis, wherever they lie
  strips,            // packs across rows that are not innermost, whose results a thread keeps
  tiled,             // through shared memory
  tiled_short,       // the same, where a tile holds every term of many results
  tiled_rows,        // the same, with a map after the reduction
  tiled_groups,      // the same, with a walk for each group of reduced outputs
  rows,              // a fused reduction and map
  rows_and_columns,  // the same, with outputs that are reduced over the rows
  general_blocks,    // a map with quantised outputs: by the element,
  packed_blocks,     // in blocks along the fastest axis,
  tiled_blocks,      // and in any others
  segments,          // a map or a reduction along segments, or along ids that have been sorted: by the element,
  packed_segments,   // and in packs across them
  ids,               // a step in sorting or checking those
  scan,              // by the element,
  packed_scan,       // in packs along the rows,
  column_scan,       // and in packs across them
  selection,         // a row call with a top-k or a cutoff: by the element,
  packed_selection,  // and in packs
  merge,             // of the states that several blocks left
  list,
  strided_list,
  merge_list,  // the last
};

inline constexpr int kernel_kinds = static_cast<int>(kernel_kind::merge_list) + 1;

/// What a call's argument types say of the kernels that it can use, beyond its bound call.
enum class call_form : uint8_t { arrays, one_result, lists, segments };

}  // namespace stridewise::detail
