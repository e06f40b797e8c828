// DLPack's numbers for the dtypes. They are its ABI, so they serve with its own header and with nanobind's alike.
#pragma once

#include "../array/error.hpp"
#include "../scalar/dtype.hpp"

namespace stridewise::detail {

#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, dlpack, numpy, torch) dlpack,
inline constexpr uint8_t dlpack_codes[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN

/// A pair is two lanes.
template <class DataType>
DataType to_dlpack_dtype(dtype type) {
  const uint16_t lanes = type == dtype::float4_e2m1x2 ? 2 : 1;
  return {dlpack_codes[static_cast<int>(type)], static_cast<uint8_t>(8 * size_of(type) / lanes), lanes};
}

template <class DataType>
dtype from_dlpack_dtype(const DataType& given) {
  for (size_t i = 0; i < sizeof dlpack_codes; ++i) {
    const auto own = to_dlpack_dtype<DataType>(static_cast<dtype>(i));
    if (given.code == own.code && given.bits == own.bits && given.lanes == own.lanes) return static_cast<dtype>(i);
  }
  fail("no dtype has DLPack's code ", +given.code, " with ", +given.bits, " bits and ", +given.lanes, " lanes");
}

}  // namespace stridewise::detail
