// A call's shape, and which of its axes the rows run along.
#pragma once

#include "broadcast.hpp"

namespace stridewise::detail {

struct row_shape {
  dims shape;
  axis_set axes = 0;

  int64_t length() const { return volume_of(shape.begin(), shape.size(), axes); }

  /// The shape of one element for each row.
  dims kept() const {
    dims extents = shape;
    for (int axis = 0; axis < shape.size(); ++axis) extents[axis] = contains(axes, axis) ? 1 : shape[axis];
    return extents;
  }

  /// The shape `own`, in which the rows' axes are dropped or kept as 1, with them kept.
  dims keep_axes(const dims& own, int number) const {
    dims extents = own;
    int from = 0;
    if (own.size() != shape.size()) {
      extents = shape;
      from = own.size();
      for (int axis = shape.size() - 1; axis >= 0; --axis)
        extents[axis] = contains(axes, axis) || from == 0 ? 1 : own[--from];
    }
    if (from > 0 || !broadcasts_to(extents, kept())) {
      fail("input ", number, " (shape ", own, ") has an element for each row, so it must broadcast to ", kept(),
           ", with the rows' axes kept or dropped, for inputs of shape ", shape);
    }
    return extents;
  }
};

}  // namespace stridewise::detail
