// Every number that was found by measuring, on an H100. None depends on a shape or on the device, so a plan
// can be made without a GPU.
#pragma once

#include <algorithm>

#include "../array/layout.hpp"
#include "../kernel/params.hpp"

namespace stridewise::detail {

constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// 0 at least.
constexpr uint32_t floor_log2(int64_t n) {
  uint32_t log = 0;
  while (n >> log > 1) ++log;
  return log;
}

constexpr int64_t floor_pow2(int64_t n) {
  return int64_t{1} << floor_log2(n);
}

/// The element sizes of a mapping's operands in memory; 0 where it has none.
struct element_sizes {
  int64_t widest_output = 0;
  int64_t widest_input = 0;
  int64_t narrowest_input = 0;
  int64_t all_inputs = 0;
  bool has_random_bits = false;

  constexpr void add(int64_t size, bool is_output) {
    int64_t& widest = is_output ? widest_output : widest_input;
    widest = std::max(widest, size);
    if (is_output) return;
    narrowest_input = all_inputs == 0 ? size : std::min(narrowest_input, size);
    all_inputs += size;
  }
};

struct tuning {
  /// Whether the tiled kernels are compiled.
  static constexpr bool has_tiles = true;

  /// Elements in a pack. Stores get one chunk a thread, since half-written sectors are slow;
  /// an input may take two, which the L1 cache joins.
  static constexpr int pack_width(element_sizes sizes) {
    const int64_t pace = sizes.widest_output > 0 ? sizes.widest_output : sizes.narrowest_input;
    if (pace == 0) return 4;
    return static_cast<int>(floor_pow2(chunk_bytes / std::max(pace, ceil_div(sizes.widest_input, 2))));
  }

  /// A pack across results needs a state for each element, in registers.
  static constexpr int column_pack_width(element_sizes sizes, int64_t state_bytes) {
    return std::min(pack_width(sizes), static_cast<int>(floor_pow2(128 / state_bytes)));
  }

  /// A row is copied a chunk of its narrowest input at a time, at most.
  static constexpr int row_pack_width(element_sizes sizes) {
    return std::min(pack_width(sizes),
                    static_cast<int>(floor_pow2(chunk_bytes / std::max<int64_t>(sizes.narrowest_input, 1))));
  }

  /// In a tile, narrower packs suit more row lengths.
  static constexpr int tiled_row_pack(int row_pack) { return std::min(row_pack, 4); }

  /// A thread's packs of a row, for whose elements it keeps states in 64 registers at most; 0 if one is too many.
  static constexpr int column_packs(int pack, int64_t state_bytes) {
    return static_cast<int>(std::min<int64_t>(256 / (pack * round_up(state_bytes, 4)), std::min(32 / pack, 8)));
  }

  /// Packs that a thread keeps in flight. A map wants few: DRAM does best when the blocks stay in order.
  /// Random bits are the exception, since two packs share the work of setting up.
  static constexpr int map_unroll(element_sizes sizes) {
    return sizes.has_random_bits || pack_width(sizes) * sizes.all_inputs < chunk_bytes ? 2 : 1;
  }
  static constexpr int reduce_unroll(element_sizes sizes) {
    return pack_width(sizes) * sizes.all_inputs <= 2 * chunk_bytes ? 4 : 2;
  }

  /// Single elements, or states, that a thread keeps in flight.
  static constexpr int general_unroll = 4;
  static constexpr int tiled_map_unroll = 4;
  static constexpr int tiled_reduce_unroll = 8;
  static constexpr int merge_unroll(int64_t state_bytes) {
    return static_cast<int>(std::clamp<int64_t>(128 / state_bytes, 2, 16));
  }

  /// A tile's shorter runs are much slower to store if they end within a sector.
  static constexpr int64_t short_run_bytes = 300;

  /// Shorter runs cost more to start than their bank conflicts do.
  static constexpr int64_t min_padded_run_bytes = 64;

  int64_t map_threads = 256;  // times one pack; with more packs a block has fewer threads
  int64_t tiled_threads = 256;
  int64_t wide_tiled_threads = max_wide_threads;  // if that lets a tile span all the columns of a reduction,
  int64_t max_column_run = 64;                    // each of which may have this many terms side by side
  int64_t row_threads = 128;
  int64_t split_row_threads = 256;  // for long rows with a light state
  int64_t column_threads = 256;
  int64_t max_grid = 0x7fffffff;
  int64_t sm_count = 132;
  int64_t light_state_bytes = 4;

  int64_t min_tiled_elements = 1 << 16;  // below this the general kernel is as fast, and quicker to plan
  int64_t tile_bytes = 43 << 10;
  int64_t min_map_shared_bytes = 44 << 10;  // 5 blocks on an H100's SM; more of them scatter the stores
  int64_t max_tile_elements = 1 << 15;
  int64_t min_tile_elements = 1 << 11;  // to which tiles shrink, so that each SM gets one
  int64_t run_cost_bytes = 256;         // starting a run costs about as much as moving this many bytes,
  int64_t stored_run_cost_bytes = 512;  // and this many more in an output
  int64_t min_run_bytes = 24;           // on average; shorter runs are better left to the L1 cache
  int64_t small_operand_bytes = 16 << 10;

  // A search for fewer bank conflicts takes microseconds, which only large work repays.
  int64_t min_searched_elements = 1 << 25;
  int64_t min_walk_bytes_per_clock = 26;  // twice an SM's share of an H100's DRAM
  int64_t unpadded_turns_per_byte = 2;    // of an element; a reduction whose banks take more pads its tiles

  // A map goes in bands where L2 would not keep an input, or the lines that neighbouring tiles share, until they are
  // wanted again.
  int64_t band_pieces = 64;
  int64_t cached_input_bytes = 4 << 20;
  int64_t cached_tiles = 300;
  int64_t close_tile_bytes = 1024;

  // Splitting a row costs one state, so rows get many short blocks, which even out the end of the
  // kernel. Splitting columns or tiles costs a state for each, so those get one wave if they can fill it.
  int64_t row_blocks = 8192;
  int64_t wave_blocks = 3;        // on each SM
  int64_t max_idle_percent = 15;  // of one wave; past this there are several
  int64_t even_waves = 4;
  int64_t enough_half_waves = 5;  // which need no splits
  int64_t resident_threads = sm_count * 4096;
  int64_t merge_thread_splits = 8;

  // Columns whose packs are not aligned are read directly, unless they are so few that a tile spans them, or so short
  // that storing each result on its own would tell.
  int64_t min_ragged_columns = max_wide_threads + 1;
  int64_t min_ragged_column_terms = 96;

  // Rows that are short enough take a cluster each in place of splits, if those make one wave or many.
  int64_t cluster_thread_packs = 16;
  int64_t few_clusters = 16;
  int64_t many_clusters = 256;

  int64_t row_min_threads = 128;          // in a block of the fused row kernel
  int64_t row_max_threads = 256;          // unless the rows are few
  int64_t row_thread_packs = 4;           // while the block has threads to add
  int64_t ragged_pair_packs = 5;          // for two threads, up to a warp, if the row ends within a pack or a sector
  int64_t row_block_bytes = 33 << 10;     // past this a row gets more threads, and then a cluster
  int64_t busy_threads = sm_count * 256;  // and so it does while the grid has fewer than this
  int64_t row_unspread_packs = 0;         // a thread with no more keeps them, if they fit at all
  int64_t light_row_state_bytes = 8;
  int64_t cached_row_bytes = 32 << 10;   // of an input that all rows share, which is left to L1
  int64_t uncached_rows = 256;           // unless there are so few that an SM would hardly read it twice
  int64_t min_streamed_terms = 1 << 13;  // in large work with no whole output, such rows are not held
  int64_t min_streamed_elements = 1 << 24;

  // Short rows that end within a pack or a sector, or lie along no fastest axis, go through tiles, a thread to each
  // row.
  int64_t max_tiled_row = 256;
  int64_t max_odd_tiled_packs = 19;  // a longer aligned row gets threads enough in the row kernel
  int64_t min_costly_pack = 8;       // rows of one or two packs so wide are tiled too, which takes fewer instructions
  int64_t min_tile_rows = 32;
  int64_t free_bank_turns = 2;              // or one for each byte that a thread takes at once
  int64_t min_ragged_rows_per_term = 1024;  // with fewer, a row is better shared by several threads

  // Rows with outputs that are reduced over them. The blocks run to the end, and the fewer SMs get ahead the better.
  int64_t row_column_threads = max_row_threads;
  int64_t row_column_blocks = 128;           // or a multiple of an eighth of that; both beat one for each SM
  int64_t deep_stage_blocks = 112;           // if each has more than a light stage in flight
  int64_t max_blocks_in_fours = 112;         // more clusters of four may not fit the GPU at once
  int64_t min_row_column_blocks = 48;        // if scratch allows no more, two passes are faster
  int64_t row_stage_bytes = 65 << 10;        // past this a row gets more threads
  int64_t light_row_stage_bytes = 56 << 10;  // the same with a single sum for each column

  int64_t list_threads = 256;
  int64_t list_reduce_rounds = 2;

  int64_t min_split_packs = 4;           // a thread's share, below which a second kernel does not pay
  int64_t min_ragged_packs = 64;         // in a row that starts or ends within a pack; shorter ones are tiled
  int64_t min_column_width = 16;         // threads side by side,
  int64_t min_ragged_column_width = 64;  // and if they share a cache line with another block at each end
  int64_t max_thread_terms = 4096;       // bounds the rounding error
  int64_t min_scratch_limit = 4 << 20;   // scratch stays under this, or 1% of the input

  /// Few rows get no more shared memory than many do.
  tuning sparing() const {
    tuning spare = *this;
    spare.busy_threads = 0;
    spare.uncached_rows = 1;
    return spare;
  }

  /// A large state takes so long to merge that each thread should have many packs to show for it.
  tuning for_heavy_rows() const {
    tuning heavy = *this;
    heavy.row_unspread_packs = 12;
    heavy.cached_row_bytes = max_span;
    return heavy;
  }

  /// Runs of whole cache lines cost so little to start that a map does better with more, smaller tiles.
  tuning for_whole_lines() const {
    tuning smaller = *this;
    smaller.tiled_threads = std::min<int64_t>(tiled_threads, 128);
    smaller.tile_bytes = std::min<int64_t>(tile_bytes, 23 << 10);
    smaller.min_map_shared_bytes = std::min<int64_t>(min_map_shared_bytes, 27 << 10);
    smaller.stored_run_cost_bytes = 0;
    return smaller;
  }
};

/// Compiles only the kernels that take single elements, for work that is small or rare.
struct compact_tuning : tuning {
  static constexpr bool has_tiles = false;
  static constexpr int pack_width(element_sizes) { return 1; }
  static constexpr int column_pack_width(element_sizes, int64_t) { return 1; }
  static constexpr int row_pack_width(element_sizes) { return 1; }
  static constexpr int column_packs(int, int64_t) { return 0; }

  explicit compact_tuning(const tuning& full = {}) : tuning(full) { min_tiled_elements = max_span + 1; }
};

}  // namespace stridewise::detail
