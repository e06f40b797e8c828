// One pass of an operator on CUDA, CPU or meta tensors: checks them, makes the outputs, and runs it.
#pragma once

#include <ATen/ExpandUtils.h>

#include "../plan/row_shape.hpp"
#include "compile_cache.hpp"
#include "registered_op.hpp"
#include "shapes.hpp"

namespace stridewise::detail {

class pass_runner {
 public:
  pass_runner(const registered_op& op, op_pass pass, c10::ArrayRef<c10::IValue> arguments)
      : op_(op), arguments_(arguments), device_(find_device(op, pass, arguments)), choice_(op.choose(arguments)) {
    call_.pass = pass;
    call_.variant = choice_.variant;
    for (const pass_tensor& entry : op.inputs(pass)) {
      if (device_.is_meta() && tensor(entry).key_set().has(c10::DispatchKey::Python)) is_traced_ = true;
      if (entry.is != tensor_role::parameter || entry.traits.is_per_row) continue;
      broadcast_with(shape_, tensor(entry), op.name_of(entry));
      models_.push_back(tensor(entry));
    }
    TORCH_CHECK_NOT_IMPLEMENTED(pass == op_pass::forward || choice_.instance.has_derivatives,
                                "Stridewise: ", op.signature().name, "() has no derivative for this dtype");
    if (op.signature().kind != verb::elementwise) find_rows();
    for (const pass_tensor& entry : op.inputs(pass)) check(entry);
  }

  /// Whether the one result has the dtype, shape and device of this tensor.
  bool fits(const at::Tensor& output) const {
    return output.scalar_type() == op_.result_dtype(choice_, 0) && output.device() == device_ &&
           output.sym_sizes() == c10::SymIntArrayRef(shape_);
  }

  /// `first_result`, if there is one, `fits`.
  c10::SmallVector<at::Tensor, 4> run(const at::Tensor& first_result = {}) {
    const op_signature& signature = op_.signature();
    if (is_traced_) add_to_compile_cache_key(op_.definition(), choice_);
    for (const pass_tensor& entry : op_.outputs(call_.pass)) {
      if (entry.is == tensor_role::state) {
        add_state();
      } else if (entry.is == tensor_role::parameter_gradient) {
        add_gradient(entry);
      } else if (entry.is == tensor_role::result_tangent) {
        add_output(entry.is, empty_result(entry.of, rate_dtype(op_.result_dtype(choice_, entry.of))), precision());
      } else {
        const bool is_given = entry.of == 0 && first_result.defined();
        add_output(entry.is, is_given ? first_result : empty_result(entry.of, op_.result_dtype(choice_, entry.of)),
                   written_dtype(entry.of));
      }
    }
    // Empty rows have no state, and need none if there is no result for them.
    const auto has_elements = [](const at::Tensor& each) { return each.numel() > 0; };
    const bool gives_state = call_.pass == op_pass::forward && signature.saves_state();
    if (!device_.is_meta() && std::any_of(outputs_.begin(), outputs_.end() - (gives_state ? 1 : 0), has_elements))
      launch();
    return outputs_;
  }

 private:
  static at::Device find_device(const registered_op& op, op_pass pass, c10::ArrayRef<c10::IValue> arguments) {
    device_vote vote;
    for (const pass_tensor& entry : op.inputs(pass)) vote.add(arguments[entry.position].toTensor(), op.name_of(entry));
    return vote.device();
  }

  const at::Tensor& tensor(const pass_tensor& entry) const { return arguments_[entry.position].toTensor(); }
  at::TensorOptions options(at::ScalarType type) const { return at::dtype(type).device(device_); }
  at::ScalarType precision() const { return to_torch(choice_.instance.precision); }
  int64_t state_bytes() const { return static_cast<int64_t>(choice_.instance.state_bytes); }

  at::ScalarType written_dtype(size_t result) const {
    return to_torch(choice_.result(result, op_.signature().results[result]));
  }

  /// Of the gradient and the tangent of such a result.
  at::ScalarType rate_dtype(at::ScalarType result) const { return at::isFloatingType(result) ? result : precision(); }

  /// What the kernel reads a tensor as.
  at::ScalarType held_dtype(const pass_tensor& entry) const {
    const at::ScalarType own = entry.is == tensor_role::gradient ? rate_dtype(written_dtype(entry.of))
                                                                 : to_torch(choice_.tensor(entry.of, entry.traits));
    return is_compact(call_.pass) && at::isFloatingType(own) ? precision() : own;
  }

  /// The axes count from the last, and come checked from the public operator.
  void find_rows() {
    const dims list(arguments_[op_.axes_position()].toDimVector());
    const auto rank = static_cast<int64_t>(shape_.size());
    call_.along = axes(list);
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (std::find(list.begin(), list.end(), axis - rank) == list.end()) rows_.push_back(shape_[axis]);
    }
  }

  void check(const pass_tensor& entry) const {
    const at::Tensor& given = tensor(entry);
    c10::SymIntArrayRef own = given.sym_sizes();
    if (entry.is == tensor_role::state) {
      TORCH_CHECK_VALUE(given.scalar_type() == at::kByte && !own.empty() && own.back() == state_bytes(),
                        "Stridewise: ", op_.name_of(entry), " is not what the forward pass saved");
      own = own.slice(0, own.size() - 1);
    } else {
      check_castable(given, held_dtype(entry), op_.name_of(entry));
    }
    if (entry.is == tensor_role::parameter && !entry.traits.is_per_row) return;
    const c10::SymIntArrayRef whole = entry.traits.is_per_row ? rows_ : shape_;
    const bool is_exact = entry.is == tensor_role::parameter && entry.traits.is_exact;
    TORCH_CHECK(
        is_exact ? std::equal(own.begin(), own.end(), whole.begin(), whole.end(), may_be) : expands_to(own, whole),
        "Stridewise: ", op_.name_of(entry), " has shape ", own, "; expected ", whole,
        entry.traits.is_per_row ? ", an element for each row" : "");
  }

  at::Tensor empty_result(size_t o, at::ScalarType type) const {
    if (op_.signature().results[o].is_per_row) return empty_after({}, rows_, options(type));
    return empty_after(models_, shape_, options(type));
  }

  /// Where the kernel cannot write the output itself, it writes `staged`, which is then summed and converted.
  void add_output(tensor_role is, const at::Tensor& output, at::ScalarType written, bool is_whole = false) {
    outputs_.push_back(output);
    if (device_.is_meta()) return;
    const at::DimVector shape(is_whole ? C10_AS_INTARRAYREF_SLOW(shape_) : output.sizes());
    const bool is_direct = output.scalar_type() == written && output.numel() == c10::multiply_integers(shape);
    staged_.push_back(is_direct ? at::Tensor()
                                : empty_after(is_whole ? c10::ArrayRef<at::Tensor>(models_) : output,
                                              c10::fromIntArrayRefSlow(shape), options(written)));
    const any_view view = view_of(is_direct ? output : staged_.back(), true, {op_.signature().name, "the result"});
    call_[is].push_back(view.shape() == dims(shape) ? view : view.broadcast_to(shape));
  }

  void add_state() {
    sym_dims shape = rows_;
    shape.push_back(state_bytes());
    outputs_.push_back(empty_after({}, shape, options(at::kByte)));
    if (!device_.is_meta() && state_bytes() > 0)
      call_[tensor_role::state].push_back(states_in(outputs_.back(), outputs_.back().mutable_data_ptr()));
  }

  /// A gradient has its tensor's dtype, shape and order, or autograd would copy it.
  void add_gradient(const pass_tensor& entry) {
    const at::Tensor& own = tensor(entry);
    c10::SmallVector<at::Tensor, 4> models{own};
    const c10::SymIntArrayRef shape = own.sym_sizes();
    if (std::equal(shape.begin(), shape.end(), shape_.begin(), shape_.end(), is_surely)) models.append(models_);
    const at::ScalarType type = at::isFloatingType(own.scalar_type()) ? own.scalar_type() : held_dtype(entry);
    add_output(entry.is, empty_after(models, shape, options(type)), held_dtype(entry),
               !entry.traits.is_broadcast || is_compact(call_.pass));
    if (entry.traits.is_per_row && !device_.is_meta()) call_[entry.is].back() = with_row_axes(call_[entry.is].back());
  }

  any_view with_row_axes(const any_view& per_row) const {
    row_shape rows{C10_AS_INTARRAYREF_SLOW(shape_)};
    rows.axes = resolve_axes(call_.along, rows.shape, {});
    return per_row.reshape(rows.keep_axes(per_row.shape(), 0));
  }

  template <class Pointer>
  static any_view states_in(const at::Tensor& bytes, Pointer data) {
    const int64_t size = bytes.size(-1);
    dims strides;
    for (int64_t axis = 0; axis + 1 < bytes.dim(); ++axis) {
      TORCH_CHECK_VALUE(bytes.size(axis) < 2 || bytes.stride(axis) % size == 0, "Stridewise: a saved state was cut up");
      strides.push_back(bytes.stride(axis) / size);
    }
    TORCH_CHECK_VALUE(size < 2 || bytes.stride(-1) == 1, "Stridewise: a saved state was cut up");
    return {data, dtype::uint8, bytes.sizes().slice(0, strides.size()), strides};
  }

  void launch() {
    c10::SmallVector<at::Tensor, 6> held;
    call_[tensor_role::parameter].reserve(op_.inputs(op_pass::forward).size());
    for (const pass_tensor& entry : op_.inputs(call_.pass)) {
      const bool is_state = entry.is == tensor_role::state;
      held.push_back(is_state ? tensor(entry) : held_as(tensor(entry), held_dtype(entry), device_));
      call_[entry.is].push_back(is_state ? states_in(held.back(), held.back().const_data_ptr())
                                         : view_of(held.back(), false, op_.name_of(entry)));
    }
    const auto& parameters = op_.signature().parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].scalar()) continue;
      call_.scalars.push_back(std::visit([&](auto like) -> op_scalar { return arguments_[i].to<decltype(like)>(); },
                                         parameters[i].scalar()->value));
    }

    std::optional<torch_stream> stream;
    if (device_.is_cuda()) call_.stream = &stream.emplace(device_).where();
    choice_.instance.run(call_);
    for (size_t o = 0; o < staged_.size(); ++o) {
      if (staged_[o].defined()) outputs_[o].copy_(at::sum_to(staged_[o], outputs_[o].sizes()));
    }
  }

  const registered_op& op_;
  c10::ArrayRef<c10::IValue> arguments_;
  at::Device device_;
  op_choice choice_;
  bool is_traced_ = false;  // the tensors are fake
  sym_dims shape_;          // of the parameters, broadcast
  sym_dims rows_;           // the same without the rows' axes
  c10::SmallVector<at::Tensor, 4> models_;
  c10::SmallVector<at::Tensor, 4> outputs_;
  c10::SmallVector<at::Tensor, 4> staged_;
  op_call call_;
};

inline void run_backend(const shared_op& op, op_pass pass, const c10::OperatorHandle&, c10::DispatchKeySet,
                        c10::Stack& stack) {
  const size_t count = op->argument_count(pass);
  auto outputs = pass_runner(*op, pass, ::torch::jit::last(stack, count)).run();
  ::torch::jit::drop(stack, count);
  for (at::Tensor& each : outputs) stack.emplace_back(std::move(each));
}

}  // namespace stridewise::detail
