// The numbers that planners go by, for each kernel. They were found by measuring on an H100, and none depends on a
// shape. Those that are fixed when a kernel is compiled are in kernel/call_facts.hpp.
#pragma once

#include "../array/layout.hpp"
#include "../kernel/call_facts.hpp"
#include "explanation.hpp"

namespace stridewise::detail {

/// A block has this much on every GPU without asking for more.
inline constexpr int64_t default_shared_bytes = 48 << 10;

struct map_tuning {
  int64_t threads = 256;  // times one pack; with more packs a block has fewer threads

  // A map goes in bands where L2 would not keep an input, or the lines that neighbouring tiles share, until they are
  // wanted again.
  int64_t band_pieces = 64;
  int64_t cached_input_bytes = 4 << 20;
  int64_t cached_tiles = 300;
  int64_t close_tile_bytes = 1024;
};

struct tile_tuning {
  static constexpr int64_t short_run_bytes = 300;  // shorter runs are much slower to store if they end within a sector
  static constexpr int64_t min_padded_run_bytes = 64;  // shorter runs cost more to start than their bank conflicts do

  int64_t threads = 256;
  int64_t wide_threads = max_wide_threads;  // if that lets a tile span all the columns of a reduction,
  int64_t max_column_run = 64;              // each of which may have this many terms side by side
  int64_t min_work = 1 << 16;               // below this the general kernel is as fast, and quicker to plan
  int64_t bytes = 43 << 10;
  int64_t most_bytes = default_shared_bytes;  // with its padding, and what else the block needs
  int64_t min_map_shared_bytes = 44 << 10;    // 5 blocks on an H100's SM; more of them scatter the stores
  int64_t max_elements = 1 << 15;
  int64_t min_elements = 1 << 11;       // to which tiles shrink, so that each SM gets one
  int64_t run_cost_bytes = 256;         // starting a run costs about as much as moving this many bytes,
  int64_t stored_run_cost_bytes = 512;  // and this many more in an output
  int64_t result_cost_bytes = 0;        // and finishing a reduced output's element this many
  int64_t min_run_bytes = 24;           // on average; shorter runs are better left to the L1 cache
  int64_t line_lanes = 8;  // that copy a run: enough for a cache line in one go, and twice as many if it is ragged
  int64_t small_operand_bytes = 16 << 10;

  // A search for fewer bank conflicts takes microseconds, which only large work repays.
  int64_t min_searched_elements = 1 << 25;
  int64_t min_walked_elements = 1 << 22;  // if the tile is walked through several times
  int64_t min_walk_bytes_per_clock = 26;  // twice an SM's share of an H100's DRAM
  int64_t unpadded_turns_per_byte = 2;    // of an element; a reduction whose banks take more pads its tiles

  /// Runs of whole cache lines cost so little to start that a map does better with more, smaller tiles.
  void suit_whole_lines() {
    threads = std::min<int64_t>(threads, 128);
    bytes = std::min<int64_t>(bytes, 23 << 10);
    min_map_shared_bytes = std::min<int64_t>(min_map_shared_bytes, 27 << 10);
    stored_run_cost_bytes = 0;
  }
};

struct reduce_tuning {
  int64_t row_threads = 128;
  int64_t split_row_threads = 256;  // for long rows with a light state
  int64_t column_threads = 256;
  int64_t min_column_width = 16;         // threads side by side,
  int64_t min_ragged_column_width = 64;  // and if they share a cache line with another block at each end
  int64_t min_ragged_packs = 64;         // in a row that starts or ends within a pack; shorter ones are tiled

  // Splitting a row costs one state, so rows get many short blocks, which even out the end of the
  // kernel. Splitting columns or tiles costs a state for each, so those get one wave if they can fill it.
  int64_t row_blocks = 8192;
  int64_t wave_blocks = 3;        // on each SM
  int64_t max_idle_percent = 15;  // of one wave; past this there are several
  int64_t even_waves = 4;
  int64_t enough_half_waves = 5;    // which need no splits
  int64_t resident_threads = 4096;  // for each SM
  int64_t min_split_packs = 4;      // a thread's share, below which a second kernel does not pay
  int64_t merge_thread_splits = 8;
  int64_t merge_block_states = 8192;  // past this a block takes fewer results, and so more blocks share the work

  // Columns whose packs are not aligned are read directly, unless they are so few that a tile spans them, or so short
  // that storing each result on its own would tell.
  int64_t min_ragged_columns = max_wide_threads + 1;
  int64_t min_ragged_column_terms = 96;

  // Rows that are short enough take a cluster each in place of splits, if those make one wave or many.
  int64_t cluster_thread_packs = 16;
  int64_t few_clusters = 16;
  int64_t many_clusters = 256;
};

/// Rows that are not innermost.
struct strip_tuning {
  int64_t threads = 256;
  int64_t width = 64;             // threads side by side
  int64_t max_run_bytes = 256;    // along the fastest axes, within a row; a longer run is read by packs of one row
  int64_t min_steps = 8;          // with fewer, tiles spend less on reading the rows' results
  int64_t thread_steps = 32;      // which repay a thread for reading them
  int64_t wave_blocks = 2;        // on each SM,
  int64_t light_wave_blocks = 3;  // and if they hold no results of the rows
};

struct row_tuning {
  int64_t min_threads = 128;  // in a block
  int64_t max_threads = 256;  // unless the rows are few
  int64_t thread_packs = 4;   // while the block has threads to add
  int64_t busy_thread_packs =
      8;  // from a warp on, where setting up and merging would take more instructions than DRAM allows
  int64_t quantizing_thread_packs = 2;  // which are twice as long
  int64_t light_pack_bytes = 32;        // as they would if a pack's inputs and output have fewer
  int64_t ragged_pair_packs = 5;        // for two threads, up to a warp, if the row ends within a pack or a sector
  int64_t block_bytes = 33 << 10;       // past this a row gets more threads, and then a cluster
  int64_t busy_threads = 256;           // and so it does while the grid has fewer than this for each SM
  int64_t lone_block_bytes = 49 << 10;  // a block may have this much if that spares it a cluster
  int64_t unspread_packs = 0;           // a thread with no more keeps them, if they fit at all
  int64_t light_state_bytes = 8;
  int64_t cached_row_bytes = 64 << 10;  // of an input that all rows share, which is left to L1
  int64_t uncached_rows = 256;          // unless there are so few that an SM would hardly read it twice
  int64_t min_sharing_rows = 32;        // that follow one another, for an input that only some share
  int64_t min_segment_packs = 8;
  int64_t segment_threads = 128;     // in a block; their functors take many registers, and small blocks fit more warps
  int64_t segment_thread_packs = 8;  // fewer would not repay a thread for its own weights and states
  int64_t usual_cluster = portable_cluster;  // a larger one is for rows that fit in no other way
  int64_t large_cluster_threads = 0;         // in each of its blocks, if that is more than usual
  int64_t min_streamed_terms = 1 << 13;      // in large work with no whole output, such rows are not staged
  int64_t min_streamed_elements = 1 << 24;

  /// Few rows get no more shared memory than many do.
  row_tuning sparing() const {
    row_tuning spare = *this;
    spare.busy_threads = 0;
    spare.uncached_rows = 1;
    return spare;
  }

  /// The number of rows has no say, and the slots that are counted are up to three times those that are taken.
  void suit_invariance() {
    busy_threads = 0;
    block_bytes *= 3;
  }

  /// A large state takes so long to merge that each thread should have many packs to show for it.
  void suit_heavy_states() {
    unspread_packs = 12;
    large_cluster_threads = max_row_threads;
    cached_row_bytes = max_span;
  }
};

/// Rows go through tiles if the row kernel cannot take them, or if they are short and end within a pack or a sector.
struct tiled_row_tuning {
  int64_t max_length = 1 << 14;
  int64_t max_short_length = 256;
  int64_t min_run_bytes = 32;
  int64_t line_lanes = 4;          // fewer than a map has, since these kernels are short of instructions
  int64_t max_odd_packs = 19;      // a longer aligned row gets threads enough in the row kernel
  int64_t min_costly_pack = 8;     // rows of one or two packs so wide are tiled too, which takes fewer instructions
  int64_t min_unshared_rows = 32;  // in a tile, for each to have one thread
  int64_t free_bank_turns = 2;     // or one for each byte that a thread takes at once
  int64_t min_ragged_rows_per_term = 1024;  // with fewer, a row is better shared by several threads
};

struct tiled_group_tuning {
  int64_t shared_bytes = 74 << 10;  // so that an H100's SM holds three blocks
  int64_t wave_blocks = 3;
  int64_t run_cost_bytes = 48;  // instructions limit this kernel, so these count the bytes that take as long
  int64_t result_cost_bytes = 16;
  int64_t max_clocks_per_100 = 180;   // elements, by the estimate; past this several passes are faster
  int64_t min_sm_elements = 1 << 13;  // which take as long as their launches
};

/// Rows with outputs that are reduced over them. The blocks run to the end, and the fewer SMs get ahead the better.
struct row_column_tuning {
  int64_t threads = max_row_threads;
  int64_t blocks = 128;                    // or a multiple of an eighth of that; both beat one for each SM
  int64_t deep_buffer_blocks = 108;        // if each has more than a light buffer in flight,
  int64_t light_deep_buffer_blocks = 112;  // and a single sum for each column
  int64_t max_blocks_in_fours = 112;       // more clusters of four may not fit the GPU at once
  int64_t min_blocks = 48;                 // if scratch allows no more, two passes are faster
  int64_t setup_rounds = 3;                // a block's start and its merge take as long as so many rounds of rows
  int64_t buffer_bytes = 65 << 10;         // past this a row gets more threads
  int64_t light_buffer_bytes = 56 << 10;   // the same with a single sum for each column
};

/// Batch-invariant reductions, whose one plan for each number of terms must suit few results and many.
struct invariant_tuning {
  int64_t max_splits = 8192;
  int64_t min_row_packs = 4;     // for each thread,
  int64_t row_packs = 16;        // and in a row that is split,
  int64_t heavy_row_packs = 64;  // and if it is long, and its states take long to merge
  int64_t min_long_row_packs = 1 << 16;
  int64_t heavy_state_bytes = 12;

  int64_t column_lanes = 16;
  int64_t long_column_lanes = 64;  // such columns are few, or they would not fit the memory
  int64_t min_long_column = 1 << 22;
  int64_t min_column_terms = 64;  // for each thread; they grow as the root of a column's
  int64_t max_column_terms = 256;
};

/// Tiles of quantised outputs.
struct quantize_tuning {
  int64_t threads = 128;            // unless a block needs more
  int64_t lanes = 8;                // of a warp, side by side; it then stores whole sectors along both axes
  int64_t min_run = 64;             // elements along each axis that some codes are neighbours in
  int64_t general_elements = 2048;  // in a tile that goes by the element
};

struct segment_tuning {
  int64_t threads = 128;
  int64_t lane_terms = 16;        // of an average segment
  int64_t most_lanes = 8;         // where they are not adjacent
  int64_t least_chunk = 32;       // terms for each lane,
  int64_t invariant_chunk = 128;  // or these, whatever the batch
  int64_t fan_in = 32;            // of a merge

  int64_t digit_bits = 8;  // of the sort
  int64_t most_tiles = 4096;
};

struct scan_tuning {
  int64_t threads = max_threads;
  int64_t packed_width = 16;  // of a tile, in packs of columns
  int64_t row_bytes = 128;    // of the states of that width
  int64_t least_radix = 4;    // a warp with more lanes for a column waits for a state in each
  int64_t tiles_ahead = 1;    // for each SM, that tiles which wait prefetch into L2
};

struct selection_tuning {
  int64_t top_k_threads = 128;  // unless k needs more
  int64_t cutoff_threads = 1024;
  int cutoff_cluster = 2;       // each block reads all the others' bins, which costs larger ones more than they gain
  int64_t tiles = 2;            // that a row should have, before it gets more threads
  int64_t block_terms = 1024;   // a block takes several rows that are shorter
  int64_t split_terms = 16384;  // at least, and
  int64_t split_terms_per_kept = 64;  // so many for each of the k
};

struct list_tuning {
  int64_t threads = 256;
  int64_t reduce_rounds = 2;
};

struct tuning {
  static constexpr bool is_compact = false;

  map_tuning map;
  tile_tuning tile;
  reduce_tuning reduce;
  strip_tuning strips;
  row_tuning rows;
  tiled_row_tuning tiled_rows;
  tiled_group_tuning tiled_groups;
  row_column_tuning columns;
  invariant_tuning invariant;
  quantize_tuning quantize;
  list_tuning list;
  segment_tuning segments;
  scan_tuning scan;
  selection_tuning selection;

  int64_t max_grid = 0x7fffffff;
  int max_sms = 1 << 20;  // of those that the GPU has
  int64_t light_state_bytes = 4;
  int64_t max_thread_terms = 4096;      // bounds the rounding error
  int64_t min_scratch_limit = 4 << 20;  // scratch stays under this, or 1% of the input
  int64_t spare_scratch = 17 << 20;     // but rows with reduced outputs may take this, unless the caller gave less
};

/// Compiles only the kernels that take single elements, for work that is small or rare.
struct compact_tuning : tuning {
  static constexpr bool is_compact = true;
};

STRIDEWISE_DETAIL_LOCAL inline constexpr tuning usual_tuning{};
STRIDEWISE_DETAIL_LOCAL inline constexpr compact_tuning usual_compact_tuning{};

/// What a planner is given beside its problem.
struct planning {
  const call_facts& facts;
  const tuning& tune;
  gpu device;
  int64_t spare_scratch = 0;  // that it may take, past the usual limit

  planning(const call_facts& of_call, const tuning& numbers, const gpu& whole)
      : facts(of_call), tune(numbers), device(whole) {
    device.sm_count = std::min(device.sm_count, tune.max_sms);
  }
};

}  // namespace stridewise::detail
