// DLPack's C exchange table, through which a type such as PyTorch's tensor answers without running Python.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace stridewise::detail::py {

/// Each function returns 0, or sets a Python error.
struct exchange_table {
  uint32_t major, minor;
  const exchange_table* older;
  void (*unused[3])();
  int (*borrow_tensor)(void* object, nanobind::dlpack::dltensor* out);  // may be null
  int (*current_work_stream)(int32_t device_type, int32_t device, void** stream);
};

/// Null, if the type has none of version 1.
inline const exchange_table* exchange_table_of(nanobind::handle type) {
  constexpr const char* label = "dlpack_exchange_api";
  const nanobind::object capsule = nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
  if (!PyCapsule_IsValid(capsule.ptr(), label)) return nullptr;
  const auto* table = static_cast<const exchange_table*>(PyCapsule_GetPointer(capsule.ptr(), label));
  while (table && table->major != 1) table = table->older;
  return table;
}

}  // namespace stridewise::detail::py
