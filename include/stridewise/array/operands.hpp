// Every kind of argument that a verb takes.
#pragma once

#include "any_view.hpp"
#include "random_bits.hpp"

namespace stridewise {

/// An input: the element's int64 position along one axis of the broadcast shape.
inline detail::index_input index(detail::integer axis) {
  return {axis.value};
}

}  // namespace stridewise
