// The parameters of the scan's kernel, and where a step lies in its row. The host's loops use them too.
#pragma once

#include "gather_layout.hpp"
#include "params.hpp"

namespace stridewise::detail {

/// Shared memory starts with what a block knows of its tile and its warps.
inline constexpr int scan_header_bytes = 48;

/// The kept axes that are faster than the scan's are its columns. The scan's axes and the slower ones make one sequence
/// of steps, in which the rows follow one another. A column or a step is a pack, where the kernel has them.
template <class Index>
struct scan_params {
  struct record : global_operand {
    carries<Index> columns;
    carries<Index> steps;
  };
  indexer<Index, &record::columns> columns;
  indexer<Index, &record::steps> steps;
  Index column_count;
  Index step_count;
  divisor<Index> row_steps;
  segment_offsets offsets;  // in place of those rows, unless their data is null
  bool is_reversed;

  uint32_t width_log2;       // of a tile, in columns
  uint32_t tile_log2;        // its steps
  divisor<uint32_t> groups;  // of columns, each of which has
  uint32_t tiles;
  Index steps_ahead;  // from a tile to the one that it prefetches, or 0

  // What tiles hand on to later ones. See scan_chain.cuh.
  uint32_t radix_log2;
  uint32_t levels;  // 0 if none waits for another
  uint64_t* links;  // the first word counts the tiles that have started
  uint64_t link_words;
  bool prepares;  // this launch only clears those, and checks the offsets

  /// A step's number in memory, given that in the scan's order.
  STRIDEWISE_FN Index in_memory(Index step) const { return is_reversed ? step_count - 1 - step : step; }
};

}  // namespace stridewise::detail
