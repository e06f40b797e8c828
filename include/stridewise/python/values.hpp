// Plain values to and from Python, and the exceptions that name an argument.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "../array/dims.hpp"

namespace stridewise::detail::py {

namespace nb = ::nanobind;

/// It is spelled out only if something is refused.
struct argument_name {
  std::string_view function;
  std::string_view parameter;
  int item = -1;  // of a tuple

  friend std::ostream& operator<<(std::ostream& out, const argument_name& name) {
    out << name.function << "(): " << name.parameter;
    return name.item < 0 ? out : out << '[' << name.item << ']';
  }
};

template <class... Parts>
[[noreturn]] void refuse_type(const Parts&... parts) {
  throw nb::type_error(text("Stridewise: ", parts...).c_str());
}

template <class... Parts>
[[noreturn]] void refuse_value(const Parts&... parts) {
  throw nb::value_error(text("Stridewise: ", parts...).c_str());
}

inline std::string repr_of(nb::handle value) {
  return nb::repr(value).c_str();
}

/// Returns `action()`. What the library refuses meanwhile becomes a ValueError that starts with `subject`.
template <class Action, class... Subject>
auto blaming(const Action& action, const Subject&... subject) {
  try {
    return action();
  } catch (const cuda_error&) {
    throw;
  } catch (const error& refusal) {
    const std::string_view message = refusal.what();
    refuse_value(subject..., message.substr(message.find(':')));
  }
}

/// Anything with `__index__` that fits, but no bool.
inline std::optional<int64_t> integer_from(nb::handle value) {
  if (PyBool_Check(value.ptr())) return std::nullopt;
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  const int64_t number = index.is_valid() ? PyLong_AsLongLong(index.ptr()) : -1;
  if (number != -1 || !PyErr_Occurred()) return number;
  PyErr_Clear();
  return std::nullopt;
}

inline bool is_tuple_or_list(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

inline bool is_pair(nb::handle value) {
  return is_tuple_or_list(value) && nb::len(value) == 2;
}

inline std::optional<dims> dims_from(nb::handle value) {
  if (!is_tuple_or_list(value) || nb::len(value) > max_rank) return std::nullopt;
  dims list;
  for (const nb::handle each : value) {
    const auto number = integer_from(each);
    if (!number) return std::nullopt;
    list.push_back(*number);
  }
  return list;
}

inline nb::tuple tuple_from(const dims& list) {
  nb::list items;
  for (const int64_t each : list) items.append(each);
  return nb::tuple(items);
}

/// Both protocols write addresses and streams as integers.
template <class Pointer>
Pointer pointer_from(int64_t address) {
  return reinterpret_cast<Pointer>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace stridewise::detail::py
