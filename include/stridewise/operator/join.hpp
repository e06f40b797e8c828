// sw::join_dtypes: one operator from parts that were compiled in different files.
#pragma once

#include "any_op.hpp"

namespace stridewise {
namespace detail {

inline std::string spelling_of(const std::optional<op_format>& format) {
  if (!format) return {};
  return text(" in ", format->blocks, format->blocks.is_swizzled, format->bits, name_of(format->element),
              name_of(format->scale), format->takes_tensor_scale, format->is_stochastic);
}

/// All of a signature, as text that differs wherever two signatures do.
inline std::string spelling_of(const op_signature& signature) {
  std::ostringstream out;
  out << signature.name << ' ' << static_cast<int>(signature.kind) << signature.has_in_place_form
      << signature.derivatives << signature.is_random << signature.is_batch_invariant << " keepdim "
      << signature.keepdim.value_or(signature.parameters.size());
  for (const op_parameter& each : signature.parameters) {
    out << ", " << each.name;
    if (const tensor_parameter* tensor = each.tensor()) {
      out << " tensor " << tensor->is_promoted << tensor->is_per_row << tensor->is_broadcast
          << tensor->is_differentiable << tensor->is_precise << tensor->is_exact << tensor->is_drawn
          << tensor->is_updated << tensor->is_list << static_cast<int>(tensor->parts) << spelling_of(tensor->format);
      if (tensor->ids) out << " by " << tensor->ids->position << tensor->ids->are_padded;
      if (tensor->otherwise) out << " or " << std::hexfloat << *tensor->otherwise;
    } else if (const scalar_parameter* scalar = each.scalar()) {
      out << " scalar " << scalar->value.index() << scalar->has_default << ' ';
      std::visit([&](auto value) { out << std::hexfloat << value; }, scalar->value);
    } else if (const axes_parameter* axes = each.axes()) {
      out << " axes " << axes->is_fixed << (axes->value ? text(*axes->value) : "");
    }
  }
  for (const op_result& each : signature.results)
    out << ", result " << each.is_per_row << each.is_differentiable << each.follows_call << static_cast<int>(each.parts)
        << spelling_of(each.format);
  if (signature.offsets) out << ", segments " << signature.offsets->position;
  for (const int64_t axis : signature.indexed_axes) out << ", index " << axis;
  return out.str();
}

}  // namespace detail

/// The operator for the dtypes of both, which are otherwise made alike. So the files of one can compile side by side.
inline any_op join_dtypes(const any_op& first, const any_op& second) {
  detail::op_definition both = definition_of(first);
  const detail::op_definition& rest = definition_of(second);
  if (detail::spelling_of(both.signature) != detail::spelling_of(rest.signature))
    detail::fail("the operators ", first.name(), " and ", second.name(), " differ in more than their dtypes");
  const size_t count = both.dtypes.size();
  both.dtypes.insert(both.dtypes.end(), rest.dtypes.begin(), rest.dtypes.end());
  both.instance = [first, second, count](size_t i) -> const detail::op_instance& {
    return i < count ? definition_of(first).instance(i) : definition_of(second).instance(i - count);
  };
  return any_op(std::move(both));
}

}  // namespace stridewise
