// The shapes of an operator's call, as its functor sees them and as its tensors have them.
#pragma once

#include "../reducers/selection.hpp"
#include "registered_op.hpp"
#include "shapes.hpp"

namespace stridewise::detail {

inline void check_blocks(const any_format& format, c10::SymIntArrayRef shape, const tensor_name& name) {
  const char* const fault = format.blocks.fault(static_cast<int>(shape.size()));
  TORCH_CHECK_VALUE(!fault, "Stridewise: ", name, " has ", format.blocks, ", and shape ", shape, "; ", fault);
}

/// For the codes or the scales of a result. The axis of the blocks is the fastest, as a matrix product takes them.
inline at::Tensor empty_in_format(const op_format& format, bool is_scales, const sym_dims& whole, at::Device device,
                                  const tensor_name& name) {
  check_blocks(format, whole, name);
  const int own = format.blocks.own_axis(static_cast<int>(whole.size()));
  TORCH_CHECK_VALUE(may_be(whole[own] % format.per_byte(), 0), "Stridewise: ", name, " has shape ",
                    c10::SymIntArrayRef(whole),
                    ", but holds two elements in each byte; expected an even extent along axis ", own);
  sym_dims shape = is_scales ? format.scales_shape(whole) : format.codes_shape(whole);
  const at::TensorOptions options = at::dtype(to_torch(is_scales ? format.scale : format.element)).device(device);
  if (is_scales && format.blocks.is_swizzled) return empty_after({}, shape, options);
  std::rotate(shape.begin() + own, shape.begin() + own + 1, shape.end());
  sym_dims strides = strides_after({}, shape);
  for (sym_dims* each : {&shape, &strides}) std::rotate(each->begin() + own, each->end() - 1, each->end());
  return empty_with(shape, strides, options);
}

inline std::vector<op_scalar> scalars_in(const op_signature& signature, c10::ArrayRef<c10::IValue> arguments) {
  std::vector<op_scalar> scalars;
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    if (const scalar_parameter* scalar = signature.parameters[i].scalar())
      scalars.push_back(
          std::visit([&](auto like) -> op_scalar { return arguments[i].to<decltype(like)>(); }, scalar->value));
  }
  return scalars;
}

struct call_shapes {
  sym_dims whole;    // of the parameters, broadcast
  sym_dims doubled;  // the same for a tensor that is split in two, whose last axis is twice as long
  sym_dims rows;     // the same without the rows' axes, or with the number of segments along theirs; a scan's is whole
  sym_dims kept;     // the whole shape with k along the rows, after a top-k
  dims along;        // those axes, counted from the last
  c10::SmallVector<at::Tensor, 4> models;  // whose order the results take

  call_shapes(const registered_op& op, c10::ArrayRef<c10::IValue> arguments) {
    const pass_tensor* longest = nullptr;
    bool are_all_split = true;
    for (const pass_tensor& entry : op.inputs(op_pass::forward)) {
      if (entry.traits.is_per_row || entry.traits.is_side) continue;
      if (entry.traits.ids) {
        take_rows(arguments[entry.position].toTensor(), arguments[entry.traits.ids->position].toTensor(),
                  op.name_of(entry));
        are_all_split = false;
        continue;
      }
      const at::Tensor& tensor = models.emplace_back(arguments[entry.position].toTensor());
      const bool is_split = entry.traits.parts != split::whole;
      if (const auto& format = entry.traits.format) {
        check_blocks(*format, tensor.sym_sizes(), op.name_of(entry));
        broadcast_with(whole, format->elements_shape(sym_dims(tensor.sym_sizes())), op.name_of(entry));
      } else {
        broadcast_with(is_split ? doubled : whole, tensor.sym_sizes(), op.name_of(entry));
      }
      if (is_split && (!longest || (tensor.dim() > 0 && !is_surely(tensor.sym_size(-1), 1)))) longest = &entry;
      are_all_split &= is_split;
    }
    const auto is_split = [](const op_result& each) { return each.parts != split::whole; };
    if (longest) join_split(op.name_of(*longest), arguments[longest->position].toTensor(), are_all_split);
    else if (any_of(op.signature().results, is_split))
      join_split({op.signature().name, "the first tensor"},
                 arguments[op.inputs(op_pass::forward)[0].position].toTensor(), false);

    if (op.signature().kind == verb::elementwise) return;
    along = dims(arguments[op.axes_position()].toDimVector());  // which the public operator has checked
    const auto rank = static_cast<int64_t>(whole.size());
    if (op.signature().top_k) keep(op.signature().top_k(scalars_in(op.signature(), arguments)), op.signature().name);
    if (const auto& place = op.signature().offsets) {
      const at::Tensor& offsets = arguments[place->position].toTensor();
      TORCH_CHECK_VALUE(along.size() == 1 && offsets.dim() == 1 && !is_surely(offsets.sym_size(0), 0),
                        "Stridewise: ", op.signature().name, "() has offsets of shape ", offsets.sym_sizes(),
                        "; expected n + 1 of them, for tensors with an axis");
      rows = whole;
      if (!op.signature().scans) rows[rank + along[0]] = offsets.sym_size(0) - 1;
      return;
    }
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (op.signature().scans || std::find(along.begin(), along.end(), axis - rank) == along.end())
        rows.push_back(whole[axis]);
    }
  }

  const sym_dims& of(const tensor_parameter& traits) const {
    if (traits.is_kept) return kept;
    return traits.is_per_row ? rows : traits.parts == split::whole ? whole : doubled;
  }

 private:
  void keep(int64_t k, const std::string& name) {
    TORCH_CHECK_VALUE(along.size() == 1, "Stridewise: ", name, "() has a top-k, which goes along one axis");
    kept = whole;
    c10::SymInt& extent = kept.end()[along[0]];
    TORCH_CHECK_VALUE(k >= 0 && k <= max_top_k && extent.sym_ge(k).expect_true(__FILE__, __LINE__),
                      "Stridewise: ", name, "() has k = ", k, "; the rows have ", extent,
                      " elements, and the limit is ", max_top_k);
    extent = k;
  }

  void take_rows(const at::Tensor& table, const at::Tensor& ids, const tensor_name& name) {
    TORCH_CHECK_VALUE(table.dim() > 0, "Stridewise: ", name, " has rank 0, and so no rows for ids to name");
    sym_dims own(ids.sym_sizes());
    own.append(table.sym_sizes().begin() + 1, table.sym_sizes().end());
    broadcast_with(whole, own, name);
  }

  /// Each shape takes in the other's tensors. `longest` is the split tensor that sets the last extent.
  void join_split(const tensor_name& name, const at::Tensor& longest, bool are_all_split) {
    const c10::SymInt extent = doubled.empty() ? 1 : doubled.back();
    const bool is_shared = is_surely(extent, 1);
    TORCH_CHECK(is_shared ? !are_all_split && !(whole.empty() && doubled.empty()) : may_be(extent % 2, 0),
                "Stridewise: ", name, " has shape ", longest.sym_sizes(),
                ", but the operator splits the last axis in two; expected an even extent");
    if (!is_shared) {
      doubled.back() = extent / 2;
      TORCH_CHECK(whole.empty() || is_surely(whole.back(), 1) || may_be(whole.back() * 2, extent), "Stridewise: ", name,
                  " has shape ", longest.sym_sizes(), ", and is split in two; expected a last extent of ",
                  whole.back() * 2);
    }
    broadcast_with(whole, doubled, name);
    doubled = whole;
    doubled.back() = is_shared ? whole.back() * 2 : extent;
  }
};

}  // namespace stridewise::detail
