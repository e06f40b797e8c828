// Refuses ids that the host can see are bad.
#pragma once

#include "operand.hpp"

namespace stridewise::detail {

/// The host reads them all first, so that it writes nothing if one is bad.
inline void check_ids(const operand& each, const char* first, int axis = 0) {
  const indexed_arrays& own = *each.indexed;
  const layout& ids = layout_of(own.ids);
  if (axis < ids.rank()) {
    for (int64_t i = 0; i < ids.shape()[axis]; ++i)
      check_ids(each, first + i * ids.strides()[axis] * ids.element_size(), axis + 1);
  } else if (const int64_t id = own.located.read_id(first); !own.located.allows(id)) {
    fail(each, " has the id ", id, ", but its table has ", own.located.rows, " rows",
         id < 0 ? "; with sw::padded, a negative id stands for no row" : "");
  }
}

}  // namespace stridewise::detail
