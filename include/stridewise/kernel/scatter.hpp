// Stores a scattered output.
#pragma once

#include "gather.hpp"

namespace stridewise::detail {

[[noreturn]] STRIDEWISE_FN inline void stop_at_scattered_id(int output, int64_t id, int64_t rows) {
  detail::stop_kernel("Stridewise: output %lld has the id %lld, but its table has %lld rows\n", output, id, rows);
}

/// Ids that may repeat have been checked by their sort, which gives -1 to those that lose.
template <class Output>
STRIDEWISE_FN int64_t scattered_id(const gather_layout& to, const char* ids, uint64_t position) {
  const int64_t id = to.read_id(ids + to.of_ids.offset(position));
  if (cstd::is_same_v<repeats_t<Output>, unique_rows> && !to.allows(id))
    detail::stop_at_scattered_id(Output::result, id, to.rows);
  return id;
}

/// Where an output's counter leads in its table, if that has no negative strides; or -1.
template <class Output>
STRIDEWISE_FN int64_t scattered_offset(Output, const gather_layout& to, const char* ids, int64_t counter) {
  const auto position = static_cast<uint64_t>(counter + to.origin);
  const int64_t id = detail::scattered_id<Output>(to, ids, position);
  return id < 0 ? -1 : to.offset(position, id);
}

template <class Output, class T>
STRIDEWISE_FN void scatter_element(Output, const gather_layout& to, const char* ids, int64_t counter, const T& value) {
  const auto position = static_cast<uint64_t>(counter + to.origin);
  const int64_t id = detail::scattered_id<Output>(to, ids, position);
  if (id >= 0) *reinterpret_cast<T*>(to.address(position, id)) = value;
}

/// Neighbours in one aligned row take one store, after a load of their id. Any others go one by one.
template <class Output, class Tuple, size_t N>
STRIDEWISE_FN void scatter(Output output, const gather_layout& to, const char* ids, int64_t counter,
                           [[maybe_unused]] int64_t step, const cstd::array<Tuple, N>& results) {
  using T = typename Output::element;
  if constexpr (N == 1) {
    detail::scatter_element(output, to, ids, counter, detail::stored_value<T, Output::result>(results[0]));
  } else {
    pack<T, N> values = detail::pack_of<T, Output::result>(results);
    const auto position = static_cast<uint64_t>(counter + to.origin);
    const int64_t id = detail::scattered_id<Output>(to, ids, position);
    char* const first = to.address(position, id < 0 ? 0 : id);
    if (to.has_pack<T, N>(position, step, first)) {
      if (id >= 0) values.store(first);
      return;
    }
    STRIDEWISE_DETAIL_ROLLED
    for (size_t left = N; left > 0; --left, counter += step) {
      detail::scatter_element(output, to, ids, counter, values[0]);
      values.shift_in(values[0]);
    }
  }
}

}  // namespace stridewise::detail
