// DLPack's numbers for the dtypes. They are its ABI, so they serve with its own header and with nanobind's alike.
#pragma once

#include "../array/error.hpp"
#include "../scalar/dtype.hpp"

namespace stridewise::detail {

/// In the order of `dtype`.
inline constexpr uint8_t dlpack_codes[] = {6, 0, 0, 0, 0, 1, 1, 1, 1, 10, 12, 2, 4, 2, 2, 5, 5};
inline constexpr int dlpack_code_count = sizeof dlpack_codes;
static_assert(dlpack_code_count == static_cast<int>(dtype::complex128) + 1);

template <class DataType>
DataType to_dlpack_dtype(dtype type) {
  return {dlpack_codes[static_cast<int>(type)], static_cast<uint8_t>(8 * size_of(type)), 1};
}

template <class DataType>
dtype from_dlpack_dtype(const DataType& given) {
  for (int i = 0; i < dlpack_code_count; ++i) {
    const auto type = static_cast<dtype>(i);
    if (given.code == dlpack_codes[i] && given.bits == 8 * size_of(type) && given.lanes == 1) return type;
  }
  fail("no dtype has DLPack's code ", +given.code, " with ", +given.bits, " bits and ", +given.lanes, " lanes");
}

}  // namespace stridewise::detail
