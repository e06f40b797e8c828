// DLPack's numbers for the dtypes. They are its ABI, so they serve with its own header and with nanobind's alike.
#pragma once

#include "../array/error.hpp"
#include "../scalar/dtype.hpp"

namespace stridewise::detail {

#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, dlpack, numpy, torch) dlpack,
inline constexpr uint8_t dlpack_codes[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN

template <class DataType>
DataType to_dlpack_dtype(dtype type) {
  return {dlpack_codes[static_cast<int>(type)], static_cast<uint8_t>(8 * size_of(type)), 1};
}

template <class DataType>
dtype from_dlpack_dtype(const DataType& given) {
  for (size_t i = 0; i < sizeof dlpack_codes; ++i) {
    const auto type = static_cast<dtype>(i);
    if (given.code == dlpack_codes[i] && given.bits == 8 * size_of(type) && given.lanes == 1) return type;
  }
  fail("no dtype has DLPack's code ", +given.code, " with ", +given.bits, " bits and ", +given.lanes, " lanes");
}

}  // namespace stridewise::detail
