// What each kernel is given. Shapes are run-time values here, so one binary serves them all.
#pragma once

#include "../functor/port.hpp"
#include "../functor/row.hpp"
#include "band_order.hpp"
#include "tile.hpp"

namespace stridewise::detail {

/// The most threads in a block, in one of the tiled reduction, and in one of a fused row kernel.
inline constexpr int max_threads = 256;
inline constexpr int max_wide_threads = 384;
inline constexpr int max_row_threads = 512;

/// The most blocks in a cluster that every GPU with clusters allows.
inline constexpr uint32_t max_cluster = 8;

template <class Map, class Index>
struct direct_map_params {
  Map map;
  global_memory<Map::end> memory;
  band_order<Index> order;
  Index packs;
  uint32_t tail;  // the elements after the last pack, when there is one axis
  indexer<Index, Map::end> places;
};

template <class Map>
struct tiled_map_params {
  Map map;
  band_order<uint32_t> order;
  tile_grid<Map::end> tiles;
  tile_items<Map::end> items;
  tile_runs runs[Map::end];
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

/// The largest state: a block keeps one for each thread in shared memory.
inline constexpr size_t max_state_bytes = 128;

template <class Fold>
constexpr int64_t state_bytes_of() {
  static_assert(sizeof(typename Fold::state) <= max_state_bytes && alignof(typename Fold::state) <= chunk_bytes,
                "Stridewise: the reducers' states may take 128 bytes in all, aligned to 16 at most");
  return sizeof(typename Fold::state);
}

/// How the threads of a block, or of a cluster, share results: `lanes` threads to each, and `width` results at a time.
struct seating {
  uint32_t lanes;
  uint32_t width;
  bool lanes_are_adjacent;   // then they are a power of two
  divisor<uint32_t> faster;  // whichever of the two is adjacent
};

/// Where finished states go: to the outputs, or to scratch if several blocks share each result.
template <class Fold, int K>
struct destination {
  Fold fold;
  global_memory<K> memory;
  indexer<uint64_t, K> results;
  uint64_t result_count;
  int64_t term_count;  // of each result
  uint32_t splits;
  typename Fold::state* partials;  // [splits][result_count]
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

template <class Map, class Fold, int K, class Index>
struct direct_reduce_params {
  Map map;
  destination<Fold, K> to;
  seating seats;
  Index blocks;              // the splits times the groups, each of `seats.width` results or packs of them
  bool splits_are_adjacent;  // in memory, and so in the grid; else the groups are
  divisor<Index> faster;     // whichever of the two is adjacent
  ragged_rows ragged;
  ragged_columns columns;
  indexer<Index, term_operands<Map>> terms;
};

template <class Map, class Fold, int K>
struct tiled_reduce_params {
  Map map;
  destination<Fold, K> to;
  seating seats;
  tile_grid<term_operands<Map>> result_tiles;
  tile_grid<term_operands<Map>> term_tiles;
  tile_items<term_operands<Map>> results;
  tile_items<term_operands<Map>> terms;
  bool has_packs;  // a fused row's terms are taken in aligned packs
  tile_runs runs[Map::end];
};

template <class Fold, int K>
struct merge_params {
  destination<Fold, K> to;
  seating seats;
};

/// How an input of a row gets to the thread's slot in shared memory.
enum class holding : uint32_t /* NOLINT(performance-enum-size): a whole register needs no masking */ {
  no,        // it is the same for every row, and L1 keeps it
  copied,    // by aligned packs
  gathered,  // by the element, at any stride
};

struct held_input {
  holding how;
  uint32_t base;
  uint32_t bytes;    // of a slot
  uint32_t advance;  // from one of a thread's packs to the next, wherever they lie
};

template <class F, class Ports, class Fold, int K>
struct row_params {
  using term_mapping = mapping<row_term<F>, tuple<>, decltype(Ports::inputs), Ports::first_input>;

  term_mapping terms;
  Fold fold;
  global_memory<K> memory;
  indexer<uint32_t, K> rows;
  indexer<uint32_t, K> packs;  // of a row, for the inputs that are gathered
  uint32_t row_count;
  uint32_t length;
  uint32_t lanes;  // the threads of a row
  uint32_t lanes_log2;
  uint32_t cluster;
  ragged_rows ragged;
  int64_t advances[K];  // of a thread's offsets, from pack to pack
  held_input held[Ports::end];
};

template <class F, class Ports, class Fold, int K>
using tiled_row_params = tiled_reduce_params<typename row_params<F, Ports, Fold, K>::term_mapping, Fold, K>;

/// Takes the place of the reduced outputs' fold, in a row call that has none.
struct no_columns {};

template <class F, class Ports, class Fold, class Columns, int K>
struct row_column_params : row_params<F, Ports, Fold, K> {
  Columns columns;
  seating seats;                      // in which a block's rows are the lanes
  uint32_t stage_bytes;               // from a slot to the same one of the next row
  typename Columns::state* partials;  // [blocks][length]
};

}  // namespace stridewise::detail
