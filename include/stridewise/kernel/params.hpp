// What each kernel is given, besides its bound call: one of these structs, and its `record` for each operand.
// They know no functor, so one driver fills them in. Shapes are run-time values, so one binary serves them all.
#pragma once

#include "tile.hpp"

namespace stridewise::detail {

/// The most threads in a block, in one of the tiled reduction, and in one of a fused row kernel.
inline constexpr int max_threads = 256;
inline constexpr int max_wide_threads = 384;
inline constexpr int max_row_threads = 512;

/// The most blocks in a cluster that every GPU with clusters allows, and the most that any does.
inline constexpr uint32_t portable_cluster = 8;
inline constexpr uint32_t max_cluster = 16;

/// A row's warps meet in shared memory, which starts with an mbarrier for each stage.
inline constexpr uint32_t mbarrier_bytes = 8;

STRIDEWISE_FN constexpr uint32_t mbarriers_bytes(int stages) {
  return (stages * mbarrier_bytes + 15) / 16 * 16;
}

template <class Params, int K>
using records_of = records<typename Params::record, K>;

template <class Index>
struct direct_map_params {
  struct record : global_operand {
    carries<Index> places;
  };
  band_order<Index> order;
  Index packs;
  uint32_t tail;  // the elements after the last pack, when there is one axis
  indexer<Index, &record::places> places;
};

struct tiled_map_params {
  struct record : global_operand {
    tile_runs runs;
    grid_strides tiles;
    item_strides items;
  };
  band_order<uint32_t> order;
  tile_grid<&record::tiles> tiles;
  tile_items<&record::items> items;
};

// A reduction has two counters after its mapping's operands: a term's position among the reduced
// elements, and its result's number. The operands that are shaped like the results come last.
inline constexpr int counter_count = 2;
template <class Map>
inline constexpr int position_counter = Map::end;
template <class Map>
inline constexpr int result_counter = Map::end + 1;
template <class Map>
inline constexpr int term_operands = Map::end + counter_count;

/// How the threads of a block, or of a cluster, share results: `lanes` threads to each, and `width` results at a time.
struct thread_layout {
  uint32_t lanes;
  uint32_t width;
  bool lanes_are_adjacent;   // then they are a power of two
  divisor<uint32_t> faster;  // whichever of the two is adjacent
};

/// Where finished states go: to the outputs, or to scratch if several blocks share each result.
struct destination {
  struct record : global_operand {
    carries<uint64_t> results;
  };
  indexer<uint64_t, &record::results> results;
  uint64_t result_count;
  int64_t term_count;  // of each result
  uint32_t splits;
  void* partials;  // [splits][result_count] states
};

/// If rows start or end within a pack, an operand in whose addresses that shows.
struct ragged_rows {
  int operand = -1;
  uint32_t size_log2 = 0;
};

/// The results along the fastest axis, if its packs are not aligned.
struct ragged_columns {
  uint32_t count;
  divisor<uint32_t> packs;
};

template <class Index>
struct direct_reduce_params {
  struct record : destination::record {
    carries<Index> terms;
  };
  destination to;
  thread_layout block_layout;
  Index blocks;              // the splits times the groups, each of `block_layout.width` results or packs of them
  bool splits_are_adjacent;  // in memory, and so in the grid; else the groups are
  divisor<Index> faster;     // whichever of the two is adjacent
  ragged_rows ragged;
  ragged_columns columns;
  indexer<Index, &record::terms> terms;
};

struct tiled_reduce_params {
  struct record : destination::record {
    tile_runs runs;
    grid_strides result_tiles;
    grid_strides term_tiles;
    item_strides result_items;
    item_strides term_items;
  };
  destination to;
  thread_layout block_layout;
  tile_grid<&record::result_tiles> result_tiles;
  tile_grid<&record::term_tiles> term_tiles;
  tile_items<&record::result_items> results;
  tile_items<&record::term_items> terms;
  bool has_packs;  // a fused row's terms are taken in aligned packs
};

inline constexpr int max_tiled_groups = 3;

struct group_strides {
  item_strides results;
  item_strides terms;
};

/// How one group of reduced outputs is taken from a tile.
struct tiled_group {
  thread_layout block_layout;
  tile_items<&group_strides::results> results;
  tile_items<&group_strides::terms> terms;
  int64_t term_count;
  bool stays;          // a block's tiles all have the same results,
  uint32_t held_base;  // whose states wait here in shared memory
  char* partials;      // null if the block finishes them; else the offsets of the group's first output are those here
  int64_t split_bytes;
};

/// The walk of the base is that of the rows.
struct tiled_groups_params : tiled_reduce_params {
  struct record : tiled_reduce_params::record {
    group_strides groups[max_tiled_groups];
  };
  divisor<uint32_t> result_tile_count;
  uint32_t results_base;  // of the rows' results in shared memory, among which the result counter counts
  tiled_group groups[max_tiled_groups];
};

struct strip_params {
  struct record : global_operand {
    carries<uint32_t> columns;
    int32_t stride;  // from step to step
  };
  indexer<uint32_t, &record::columns> columns;  // by the element, since a pack may straddle rows
  uint32_t column_count;
  uint32_t step_count;
  thread_layout block_layout;
  divisor<uint32_t> groups;  // of `block_layout.width` strips
  uint32_t splits;
  bool is_reversed;  // the order of the blocks
  void* partials;    // [splits][column_count] states; null if a strip's states are whole results
};

/// The result counter gives each state's place in scratch, and `to.splits` counts a result's states.
struct merge_params {
  struct record : destination::record {
    carries<uint32_t> states;
  };
  destination to;
  thread_layout block_layout;
  indexer<uint32_t, &record::states> states;
  int group;  // if the states are those of one group of outputs alone; else -1
};

/// How an operand of a row gets to the thread's slot in shared memory, or from it.
enum class staging_mode : uint32_t /* NOLINT(performance-enum-size): a whole register needs no masking */ {
  no,          // it is an output with aligned packs, or an input that is the same for every row, which L1 keeps
  copied,      // by aligned packs
  by_element,  // at any stride
};

struct operand_staging {
  staging_mode mode;
  uint32_t base;
  uint32_t bytes;    // of a slot
  uint32_t advance;  // from one of a thread's packs to the next, wherever they lie
};

struct row_params {
  struct record : global_operand {
    carries<uint32_t> rows;
    carries<uint32_t> packs;
    int64_t advance;  // of a thread's offset, from pack to pack
    int32_t stride;   // the step again, with which an offset takes one multiply-add
    operand_staging staging;
  };
  indexer<uint32_t, &record::rows> rows;
  indexer<uint32_t, &record::packs> packs;  // of a row, for the operands that go by the element
  uint32_t row_count;
  uint32_t length;
  uint32_t lanes;  // the threads of a row
  uint32_t lanes_log2;
  divisor<uint32_t> cluster;
  ragged_rows ragged;
  bool has_elements;  // whether any operand goes by the element
  uint32_t team;      // neighbouring threads of a warp, whose packs are evenly spaced in every operand
  void* partials;     // of the reduced outputs

  // A row of several axes may be cut into segments along the fastest. Then the members above are those of a segment.
  uint32_t segments;
  uint32_t row_length;
  uint32_t row_lanes;       // with a few that idle, to fill its warps
  uint32_t row_lanes_log2;  // rounded up; unless that is exact, a block has one row at most

  // Where a thread keeps a state for each of its columns:
  thread_layout block_layout;  // in which a block's rows are the lanes
  uint32_t buffer_bytes;       // from a slot to the same one of the next row
  uint32_t set_rows;           // the rows that are reduced together, which follow one another
  uint32_t sets;
  divisor<uint32_t> set_blocks;
  uint64_t prefetched;  // a bit for each input that is left to L1, though only some rows share it
};

}  // namespace stridewise::detail
