// Refuses gathered operands that cannot be read.
#pragma once

#include "operand.hpp"

namespace stridewise::detail {

inline void check_gathered_pointers(const operand& each) {
  const auto check = [&](const char* name, const void* data, const layout& array, int64_t alignment) {
    if (array.size() > 0 && (!data || reinterpret_cast<uintptr_t>(data) % static_cast<uintptr_t>(alignment) != 0))
      fail(each, " has a null or misaligned pointer for its ", name);
  };
  const gathered_arrays& own = *each.gathered;
  check("table", own.data, own.table, own.alignment);
  check("ids", own.ids.data(), layout_of(own.ids), alignment_of(own.ids.dtype()));
}

/// The host reads them all first, so that it writes nothing if one is bad.
inline void check_ids(const operand& each, const char* first, int axis = 0) {
  const gathered_arrays& own = *each.gathered;
  const layout& ids = layout_of(own.ids);
  if (axis < ids.rank()) {
    for (int64_t i = 0; i < ids.shape()[axis]; ++i)
      check_ids(each, first + i * ids.strides()[axis] * ids.element_size(), axis + 1);
  } else if (const int64_t id = own.located.read_id(first); !own.located.allows(id)) {
    fail(each, " has the id ", id, ", but its table has ", own.located.rows, " rows",
         id < 0 ? "; with sw::padded, a negative id reads as 0" : "");
  }
}

}  // namespace stridewise::detail
