// An operator's parameters as Python has them: its signature, and a call's arguments matched to it.
#pragma once

#include <nanobind/nanobind.h>

#include "../operator/any_op.hpp"
#include "../plan/operand.hpp"
#include "values.hpp"

namespace stridewise::detail::py {

/// Or a null object, if it has none.
inline nb::object default_of(const op_parameter& each) {
  if (const axes_parameter* axes = each.axes()) return axes->value ? nb::object(tuple_from(*axes->value)) : nb::none();
  if (each.tensor() && each.tensor()->otherwise) return nb::none();
  if (!each.scalar() || !each.scalar()->has_default) return {};
  return std::visit([](auto value) { return nb::cast(value); }, each.scalar()->value);
}

/// For `help` and for stubs. Python can spell a default only if all that follow it have one.
inline std::string python_signature(const op_signature& signature) {
  std::string tail = "*, out=None, stream=None)";
  bool has_default = true;
  for (auto each = signature.parameters.rbegin(); each != signature.parameters.rend(); ++each) {
    if (!each->is_visible()) continue;
    const nb::object value = default_of(*each);
    has_default = has_default && value.is_valid();
    tail = text(each->name, has_default ? "=" + repr_of(value) : "", ", ", tail);
  }
  return text("def ", signature.name, "(", tail);
}

struct bound_arguments {
  std::vector<nb::object> values;  // one for each parameter
  nb::object out = nb::none();
  nb::object stream = nb::none();

  bound_arguments(const op_signature& signature, const nb::args& positional, const nb::kwargs& keywords)
      : values(signature.parameters.size()) {
    const auto& parameters = signature.parameters;
    size_t taken = 0;
    for (size_t i = 0; i < parameters.size() && taken < positional.size(); ++i) {
      if (parameters[i].is_visible()) values[i] = positional[taken++];
    }
    if (taken < positional.size())
      refuse_type(signature.name, "() takes ", taken, " positional arguments, but was given ", positional.size());

    for (const auto [key, value] : keywords) {
      const std::string word = nb::str(key).c_str();
      const argument_name name{signature.name, word};
      const auto is_meant = [&](const op_parameter& each) { return each.is_visible() && each.name == word; };
      const size_t i = std::find_if(parameters.begin(), parameters.end(), is_meant) - parameters.begin();
      if (word == "out") out = nb::borrow(value);
      else if (word == "stream") stream = nb::borrow(value);
      else if (i == parameters.size()) refuse_type(name, " is no parameter");
      else if (values[i].is_valid()) refuse_type(name, " was given twice");
      else values[i] = nb::borrow(value);
    }

    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!values[i].is_valid()) values[i] = default_of(parameters[i]);
      if (!values[i].is_valid()) refuse_type(argument_name{signature.name, parameters[i].name}, " is missing");
    }
  }
};

inline op_scalar scalar_like(const op_scalar& model, nb::handle given, const argument_name& name) {
  if (std::holds_alternative<bool>(model)) {
    if (nb::isinstance<nb::bool_>(given)) return nb::cast<bool>(given);
    refuse_type(name, " is ", repr_of(given), "; expected a bool");
  }
  if (std::holds_alternative<int64_t>(model)) {
    if (const auto number = integer_from(given)) return *number;
    refuse_type(name, " is ", repr_of(given), "; expected an integer of 64 bits");
  }
  if (double number = 0; nb::try_cast(given, number)) return number;
  refuse_type(name, " is ", repr_of(given), "; expected a real number");
}

/// As in NumPy: an axis, a tuple of them, or None for all.
inline axis_set axes_from(nb::handle given, int rank, const argument_name& name) {
  if (given.is_none()) return first_axes(rank);
  const auto one = integer_from(given);
  const auto list = one ? dims{*one} : dims_from(given);
  if (!list) refuse_type(name, " is ", repr_of(given), "; expected an integer, a tuple of them or None");
  axis_set set = 0;
  for (const int64_t each : *list) {
    if (each < -rank || each >= rank) refuse_value(name, " ", each, " is out of range for arrays of rank ", rank);
    const auto axis = static_cast<int>(each < 0 ? each + rank : each);
    if (contains(set, axis)) refuse_value(name, " ", each, " is repeated");
    set |= 1U << axis;
  }
  return set;
}

}  // namespace stridewise::detail::py
