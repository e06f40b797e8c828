// The shapes of a call from Python, as its functor sees them and as its arrays have them.
#pragma once

#include "../plan/broadcast.hpp"
#include "call_inputs.hpp"
#include "parameters.hpp"

namespace stridewise::detail::py {

struct call_shapes {
  dims whole;  // of the inputs, broadcast; an array that is split in two counts with half of its last axis
  dims rows;   // the same without the rows' axes
  dims kept;   // or with them as 1
  dims best;   // or as k, after a top-k
  dims along;  // those axes, counted from the last

  call_shapes(const op_signature& signature, const call_inputs& inputs, const bound_arguments& given,
              const std::vector<op_scalar>& scalars) {
    if (signature.has_ids())
      refuse_value(signature.name, "() has ids or segments, which only a PyTorch operator takes");
    for (const pass_tensor& each : inputs.parameters) {
      if (inputs.at(each) && !each.traits.is_per_row && !each.traits.is_side)
        broadcast_with(*inputs.at(each), each.traits);
    }
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const op_parameter& each = signature.parameters[i];
      if (each.axes())
        find_rows(given.values[i], {signature.name, each.is_visible() ? std::string_view(each.name) : "the axis"});
    }
    if (signature.scans) rows = whole;
    if (signature.top_k) keep(signature.top_k(scalars), signature.name);
    for (const pass_tensor& each : inputs.parameters) {
      const array_argument* const array = inputs.at(each);
      if (!array || (!each.traits.is_per_row && each.traits.parts == split::whole)) continue;
      const dims& own = array->view().shape();
      if (each.traits.is_exact ? own != rows : !broadcasts_to(own, of(each.traits)))
        refuse_value(array->name(), " has shape ", own, "; expected ", of(each.traits),
                     each.traits.is_per_row ? ", an element for each row" : "");
    }
  }

  dims of(const tensor_parameter& traits) const {
    dims shape = traits.is_per_row ? rows : traits.is_kept ? best : whole;
    if (traits.parts == split::whole) return shape;
    if (shape.size() == 0) refuse_value("the operator splits the last axis in two, but its arrays have no axis");
    shape[shape.size() - 1] *= 2;
    return shape;
  }

  /// Of the codes or the scales of a result.
  dims of(const any_format& format, bool is_scales, const argument_name& name) const {
    check_blocks(format, whole, name);
    const int axis = format.blocks.own_axis(whole.size());
    if (whole[axis] % format.per_byte() != 0)
      refuse_value(name, " has shape ", whole,
                   ", but holds two elements in each byte; expected an even extent along axis ", axis);
    return is_scales ? format.scales_shape(whole) : format.codes_shape(whole);
  }

 private:
  static void check_blocks(const any_format& format, const dims& shape, const argument_name& name) {
    if (const char* const fault = format.blocks.fault(shape.size()))
      refuse_value(name, " has ", format.blocks, ", and shape ", shape, "; ", fault);
  }

  void broadcast_with(const array_argument& array, const tensor_parameter& traits) {
    dims own = array.view().shape();
    if (traits.format) {
      check_blocks(*traits.format, own, array.name());
      own = traits.format->elements_shape(own);
    }
    if (const int64_t last = extent_from_end(own, 1); traits.parts != split::whole && last != 1) {
      if (last % 2 != 0)
        refuse_value(array.name(), " has shape ", own,
                     ", but the operator splits the last axis in two; expected an even extent");
      own[own.size() - 1] /= 2;
    }
    dims both;
    for (int back = std::max(own.size(), whole.size()); back > 0; --back) {
      const int64_t extent = extent_from_end(whole, back);
      both.push_back(extent == 1 ? extent_from_end(own, back) : extent);
    }
    if (!broadcasts_to(own, both))
      refuse_value(array.name(), " has shape ", array.view().shape(), ", which does not broadcast with ", whole);
    whole = both;
  }

  void keep(int64_t k, const std::string& name) {
    if (along.size() != 1 || k < 0 || k > extent_from_end(whole, static_cast<int>(-along[0])))
      refuse_value(name, "() takes the top ", k, " along one axis, but has the axes ", along, " of shape ", whole);
    best = whole;
    best[whole.size() + static_cast<int>(along[0])] = k;
  }

  void find_rows(nb::handle given, const argument_name& name) {
    const axis_set reduced = axes_from(given, whole.size(), name);
    for (int axis = 0; axis < whole.size(); ++axis) {
      if (contains(reduced, axis)) along.push_back(axis - whole.size());
      else rows.push_back(whole[axis]);
      kept.push_back(contains(reduced, axis) ? 1 : whole[axis]);
    }
  }
};

}  // namespace stridewise::detail::py
