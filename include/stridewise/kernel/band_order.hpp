// The order in which a grid takes the pieces of a map.
#pragma once

#include "indexer.hpp"

namespace stridewise::detail {

/// The pieces make up matrices, in which each shares data with the one below it. L2 would lose that in the course of a
/// long row, so the grid goes down a band of columns at a time.
template <class Index>
struct band_order {
  Index turns;       // a few more than the pieces, if the last band is narrower
  Index row_length;  // 0 if the pieces keep their own order
  divisor<Index> width;
  divisor<Index> rows;
  divisor<Index> bands;

  /// The piece that a turn takes, which is past the last if it takes none.
  STRIDEWISE_FN Index piece(Index turn) const {
    if (row_length == 0) return turn;
    Index column = width.pop_digit(turn);
    const Index row = rows.pop_digit(turn);
    column += bands.pop_digit(turn) * width.value;
    return column < row_length ? (turn * rows.value + row) * row_length + column : turns;
  }
};

}  // namespace stridewise::detail
