// What each kernel is given. Shapes are run-time values here, so one binary serves them all.
#pragma once

#include "tile.hpp"

namespace stridewise::detail {

/// The most threads in a block.
inline constexpr int max_threads = 256;

template <class Map, class Index>
struct direct_map_params {
  Map map;
  global_memory<Map::end> memory;
  Index packs;
  uint32_t tail;  // the elements after the last pack, when there is one axis
  indexer<Index, Map::end> places;
};

template <class Map>
struct tiled_map_params {
  Map map;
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

/// How a block's threads share results: `lanes` threads to each, and `width` results at a time.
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

template <class Map, class Fold, int K, class Index>
struct direct_reduce_params {
  Map map;
  destination<Fold, K> to;
  seating seats;
  divisor<Index> groups;  // of `seats.width` results, or packs of them

  // If the rows start or end within a pack, an operand in whose addresses that shows; else -1.
  int ragged_operand;
  uint32_t ragged_size_log2;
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
  tile_runs runs[Map::end];
};

template <class Fold, int K>
struct merge_params {
  destination<Fold, K> to;
  seating seats;
};

}  // namespace stridewise::detail
