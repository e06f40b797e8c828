// The parameters of the kernels that walk along segments, and of the one that sorts ids into segments.
#pragma once

#include "empty_value.hpp"
#include "gather_layout.hpp"
#include "params.hpp"

namespace stridewise::detail {

/// An id, and its position among the ids in C order. A padded one has the number of rows for its key.
struct alignas(8) keyed_position {
  uint32_t key;
  uint32_t position;
};

/// Where a block can do nothing until a search ends.
inline constexpr int search_ways = 8;

struct segment_walk {
  segment_offsets offsets;
  const keyed_position* order;  // null if the positions keep theirs
  int64_t results;              // the segments that have any; one more may hold the padded ids
  empty_rule if_empty;
  empty_value fill_value;
  int output;         // for a message
  bool takes_firsts;  // only the first term of each

  /// A sorted id names its own segment, which spares the search.
  STRIDEWISE_FN int64_t segment_at(int64_t position) const {
    return order ? order[position].key : offsets.segment_at<search_ways>(position);
  }
};

/// A segment is cut into chunks from its own start, so its bits do not depend on the others. The grid has an item for
/// each segment's first chunk. It has one too for each window, a chunk's length of all the terms, since no more than
/// one later chunk can start there.
template <class Index>
struct segment_params : segment_walk {
  struct record : global_operand {
    carries<Index> columns;
    carries<Index> terms;
    int64_t per_segment;
    bool counts_from_start;  // of its segment
  };
  indexer<Index, &record::columns> columns;
  indexer<Index, &record::terms> terms;
  int64_t length;  // in positions,
  int64_t depth;   // each of which has this many terms
  divisor<Index> by_depth;
  divisor<uint64_t> column_packs;
  thread_layout block_layout;
  uint32_t chunk_log2;
  int64_t windows;
  int64_t items;
  int64_t alternating;  // pairs of a window and a segment, with which the grid starts
  char* partials;       // [2][windows][columns] states: of the later chunks, then of the first ones
  int64_t spacing;      // of the states that this launch merges; 0 in the one that takes the terms
  int64_t fan_in;
  bool merge_follows;

  /// The windows go early, since their chunks are the longest. But most only search, so segments go between them, and
  /// keep DRAM busy.
  STRIDEWISE_FN int64_t item_of(int64_t turn) const {
    if (turn < 2 * alternating) return turn / 2 + turn % 2 * windows;
    return turn < alternating + windows ? turn - alternating : turn;
  }
};

enum class id_step : uint8_t {
  count,    // each tile's keys, by one digit
  scan,     // each digit's counts, across the tiles
  place,    // each key where those say
  bounds,   // of each row, among the sorted keys
  winners,  // each id again, or -1 if it comes again later
  check,    // the offsets of sw::segment_of
};

/// A warp takes a tile, and so many keys of it at a time.
inline constexpr int sort_unroll = 4;

struct id_params {
  struct record : global_operand {
    carries<uint64_t> places;
  };
  id_step step;
  bool is_last;
  int number;  // of the operand, for a message
  indexer<uint64_t, &record::places> places;
  id_range range;
  segment_offsets offsets;
  int64_t count;  // of the ids, or of the positions that the offsets cut up

  uint32_t tiles;
  uint32_t tile_keys;
  uint32_t shift;
  uint32_t digits;
  const keyed_position* from;  // null if those are the ids themselves
  keyed_position* to;
  uint32_t* counts;  // [digits][tiles], then each digit's total
  char* result;
};

}  // namespace stridewise::detail
