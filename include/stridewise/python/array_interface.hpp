// Reads the dictionary `__cuda_array_interface__`, in its versions 2 and 3.
#pragma once

#include <nanobind/nanobind.h>

#include "../array/any_view.hpp"
#include "values.hpp"

namespace stridewise::detail::py {

#define STRIDEWISE_DETAIL_COLUMN(enumerator, name, Type, dlpack, numpy, torch) numpy,
inline constexpr std::string_view numpy_codes[] = {STRIDEWISE_DETAIL_DTYPES(STRIDEWISE_DETAIL_COLUMN)};
#undef STRIDEWISE_DETAIL_COLUMN

struct array_interface {
  std::string typestr;
  std::optional<any_view> view;  // unless the type string is no dtype, as the "<V2" of bfloat16 is not
  bool read_only = false;
  std::optional<cudaStream_t> stream;
};

class interface_reader {
 public:
  interface_reader(nb::handle array, nb::handle entries, const argument_name& name)
      : array_(array), entries_(entries), name_(name) {}

  array_interface read() const {
    if (!nb::hasattr(entries_, "get"))
      refuse_type(name_, subject, " is ", repr_of(entries_), "; expected a dictionary");
    const int64_t version = integer_from(entry("version")).value_or(0);
    if (version != 2 && version != 3) refuse("version", "2 or 3");
    if (!entry("mask").is_none()) refuse_value(name_, " has a mask; expected an array whose elements are all valid");

    const auto shape = dims_from(entry("shape"));
    if (!shape) refuse("shape", text("a tuple of up to ", max_rank, " integers"));
    const nb::object data = entry("data");
    const int64_t address = is_pair(data) ? integer_from(data[0]).value_or(-1) : -1;
    if (address < 0 || !nb::isinstance<nb::bool_>(data[1])) refuse("data", "an address and a read-only flag");

    array_interface found{typestr(), std::nullopt, nb::cast<bool>(data[1]), version == 3 ? stream() : std::nullopt};
    if (const auto type = dtype_from(found.typestr)) {
      const auto view_at = [&](auto* first) { return any_view(first, *type, *shape, strides(*shape, *type)); };
      const auto view = [&] {
        return found.read_only ? view_at(pointer_from<const void*>(address)) : view_at(pointer_from<void*>(address));
      };
      found.view = blaming(view, name_, subject);
    }
    return found;
  }

 private:
  static constexpr const char* subject = ".__cuda_array_interface__";

  nb::object entry(const char* key) const { return entries_.attr("get")(key); }

  [[noreturn]] void refuse(const char* key, const std::string& expected) const {
    refuse_value(name_, subject, " has ", key, " ", repr_of(entry(key)), "; expected ", expected);
  }

  std::string typestr() const {
    const nb::object given = entry("typestr");
    std::string spelled = nb::isinstance<nb::str>(given) ? nb::str(given).c_str() : "";
    if (spelled.size() < 2 || spelled.find_first_of("<>|=") != 0) refuse("typestr", "a string such as '<f4'");
    return spelled;
  }

  std::optional<dtype> dtype_from(std::string_view typestr) const {
    const auto* const found = std::find(std::begin(numpy_codes), std::end(numpy_codes), typestr.substr(1));
    if (found == std::end(numpy_codes)) return std::nullopt;
    const auto type = static_cast<dtype>(found - numpy_codes);
    if (typestr[0] == '>' && size_of(type) > 1) refuse("typestr", "little-endian byte order");
    return type;
  }

  /// In elements. A stride that is never taken may be anything.
  dims strides(const dims& shape, dtype type) const {
    const layout dense(shape, size_of(type));
    // Numba's interface calls an array with a stride of 0 dense.
    const nb::object given =
        nb::hasattr(array_, "__cuda_ndarray__") ? nb::object(array_.attr("strides")) : entry("strides");
    if (given.is_none()) return dense.strides();
    auto list = dims_from(given);
    if (!list || list->size() != shape.size()) refuse("strides", "None, or an integer for each axis");
    for (int axis = 0; axis < shape.size(); ++axis) {
      int64_t& stride = (*list)[axis];
      if (stride % dense.element_size() != 0 && shape[axis] > 1 && dense.size() > 0)
        refuse("strides", text("multiples of the element size, ", dense.element_size()));
      stride /= dense.element_size();
    }
    return *list;
  }

  /// The protocol's 1 and 2 are CUDA's own handles for the default streams.
  std::optional<cudaStream_t> stream() const {
    const nb::object given = entry("stream");
    if (given.is_none()) return std::nullopt;
    const int64_t handle = integer_from(given).value_or(0);
    if (handle <= 0) refuse("stream", "None, 1, 2 or a stream's handle");
    return pointer_from<cudaStream_t>(handle);
  }

  nb::handle array_;
  nb::handle entries_;
  argument_name name_;
};

}  // namespace stridewise::detail::py
