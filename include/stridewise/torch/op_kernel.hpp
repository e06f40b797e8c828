// One pass of an operator on CUDA, CPU or meta tensors: checks them, makes the outputs, and runs it.
#pragma once

#include <ATen/ExpandUtils.h>

#include "../operator/side_tensors.hpp"
#include "../plan/row_shape.hpp"
#include "compile_cache.hpp"
#include "op_shapes.hpp"

namespace stridewise::detail {

class pass_runner {
 public:
  pass_runner(const registered_op& op, op_pass pass, c10::ArrayRef<c10::IValue> arguments)
      : op_(op),
        arguments_(arguments),
        device_(find_device(op, pass, arguments)),
        choice_(op.choose(arguments)),
        shapes_(op, arguments) {
    call_.pass = pass;
    call_.variant = choice_.variant;
    call_.along = axes(shapes_.along);
    TORCH_CHECK_NOT_IMPLEMENTED(pass == op_pass::forward || choice_.instance.has_derivatives,
                                "Stridewise: ", op.signature().name, "() has no derivative for this dtype");
    for (const pass_tensor& entry : op.inputs(pass)) {
      if (device_.is_meta() && tensor(entry).key_set().has(c10::DispatchKey::Python)) is_traced_ = true;
      check(entry);
    }
  }

  /// Whether the kernel can write an output of the forward pass into this tensor.
  bool fits(const pass_tensor& entry, const at::Tensor& output) const {
    return output.scalar_type() == result_dtype(entry) && output.device() == device_ &&
           output.sym_sizes() == c10::SymIntArrayRef(shapes_.of(entry.traits));
  }

  /// `given` has a tensor that `fits` for each output, or an undefined one; or it is empty.
  c10::SmallVector<at::Tensor, 4> run(c10::ArrayRef<at::Tensor> given = {}) {
    if (is_traced_) add_to_compile_cache_key(op_.definition(), choice_);
    if (call_.pass == op_pass::backward) choose_gradients();
    for (const pass_tensor& entry : op_.outputs(call_.pass)) {
      const size_t o = outputs_.size();
      if (entry.is == tensor_role::state) {
        add_state(entry);
      } else if (entry.is == tensor_role::parameter_gradient) {
        add_gradient(entry);
      } else if (entry.traits.format) {
        const at::Tensor output = empty_in_format(*entry.traits.format, entry.is == tensor_role::scales, shapes_.whole,
                                                  device_, {op_.signature().name, "the result"});
        add_output(entry.is, output, output.scalar_type());
      } else if (entry.is == tensor_role::result && op_.signature().results[entry.of].format) {
        add_zeros(entry);
      } else if (entry.is == tensor_role::result_tangent) {
        add_output(entry.is, empty_result(entry, rate_dtype(result_dtype(entry))), precision());
      } else {
        add_output(tensor_role::result,
                   o < given.size() && given[o].defined() ? given[o] : empty_result(entry, result_dtype(entry)),
                   entry.is == tensor_role::update ? held_dtype(entry) : written_dtype(entry.of));
      }
    }
    if (device_.is_meta()) return outputs_;
    // Empty rows have no state, and update nothing. So they need no kernel, unless there is a result for them.
    const auto& entries = op_.outputs(call_.pass);
    const bool has_terms = std::find(shapes_.whole.begin(), shapes_.whole.end(), 0) == shapes_.whole.end();
    bool has_work = false;
    for (size_t o = 0; o < entries.size(); ++o) {
      if (entries[o].is == tensor_role::update && !has_terms) outputs_[o].copy_(tensor(entries[o]));
      else if (entries[o].is != tensor_role::state) has_work |= outputs_[o].numel() > 0;
    }
    if (has_work) launch();
    return outputs_;
  }

 private:
  static at::Device find_device(const registered_op& op, op_pass pass, c10::ArrayRef<c10::IValue> arguments) {
    device_vote vote;
    for (const pass_tensor& entry : op.inputs(pass)) vote.add(arguments[entry.position].toTensor(), op.name_of(entry));
    return vote.device();
  }

  const at::Tensor& tensor(const pass_tensor& entry) const { return arguments_[entry.position].toTensor(); }

  /// The parameter that a tangent belongs to.
  const at::Tensor& table_of(const pass_tensor& tangent) const {
    const auto& all = op_.inputs(op_pass::forward);
    return tensor(*std::find_if(all.begin(), all.end(), [&](const pass_tensor& each) {
      return each.is == tensor_role::parameter && each.of == tangent.of;
    }));
  }

  at::TensorOptions options(at::ScalarType type) const { return at::dtype(type).device(device_); }
  at::ScalarType precision() const { return to_torch(choice_.instance.precision); }
  int64_t state_bytes() const { return static_cast<int64_t>(choice_.instance.state_bytes); }

  at::ScalarType written_dtype(size_t result) const {
    return to_torch(choice_.result(result, op_.signature().results[result]));
  }

  at::ScalarType result_dtype(const pass_tensor& entry) const {
    return entry.is == tensor_role::update ? held_dtype(entry) : op_.result_dtype(choice_, entry.of);
  }

  /// Of the gradient and the tangent of such a result.
  at::ScalarType rate_dtype(at::ScalarType result) const { return at::isFloatingType(result) ? result : precision(); }

  /// What the kernel reads a tensor as.
  at::ScalarType held_dtype(const pass_tensor& entry) const {
    if (entry.traits.is_side || entry.traits.format) return tensor(entry).scalar_type();  // which the verb checks
    const at::ScalarType own = entry.is == tensor_role::gradient ? rate_dtype(written_dtype(entry.of))
                                                                 : to_torch(choice_.tensor(entry.of, entry.traits));
    return is_compact(call_.pass) && at::isFloatingType(own) ? precision() : own;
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
    if (entry.traits.is_side || (entry.is == tensor_role::parameter && !entry.traits.is_per_row)) return;
    const c10::SymIntArrayRef whole =
        entry.traits.ids ? table_of(entry).sym_sizes() : c10::SymIntArrayRef(shapes_.of(entry.traits));
    const bool is_exact = entry.is == tensor_role::parameter && entry.traits.is_exact;
    TORCH_CHECK(
        is_exact ? std::equal(own.begin(), own.end(), whole.begin(), whole.end(), may_be) : expands_to(own, whole),
        "Stridewise: ", op_.name_of(entry), " has shape ", own, "; expected ", whole,
        entry.traits.is_per_row ? ", an element for each row" : "");
  }

  at::Tensor empty_result(const pass_tensor& entry, at::ScalarType type) const {
    const c10::ArrayRef<at::Tensor> models =
        entry.traits.is_per_row || entry.traits.is_kept ? c10::ArrayRef<at::Tensor>() : shapes_.models;
    return empty_after(models, shapes_.of(entry.traits), options(type));
  }

  /// The kernel writes `shape`, or else the output's own. Where it cannot write the output itself, it writes
  /// `staged`, which is then summed and converted.
  void add_output(tensor_role is, const at::Tensor& output, at::ScalarType written, const dims* shape = nullptr) {
    outputs_.push_back(output);
    if (device_.is_meta()) return;
    const bool is_direct = output.scalar_type() == written && (!shape || output.numel() == count_elements(*shape));
    staged_.push_back(is_direct ? at::Tensor() : scratch(shape ? *shape : dims(output.sizes()), written));
    const any_view view = view_of(is_direct ? output : staged_.back(), true, {op_.signature().name, "the result"});
    call_[is].push_back(shape && view.shape() != *shape ? view.reshape(*shape) : view);
  }

  at::Tensor scratch(const dims& shape, at::ScalarType type) const {
    return empty_after(shapes_.models, sym_dims(shape.begin(), shape.end()), options(type));
  }

  /// They all lie in one element, which is left as it is unless the caller gets them.
  void add_zeros(const pass_tensor& entry) {
    const at::Tensor zeros = empty_with(shapes_.whole, sym_dims(shapes_.whole.size(), 0), options(result_dtype(entry)));
    const bool is_returned = std::count(op_.returned().begin(), op_.returned().end(), entry.of) > 0;
    if (is_returned && !device_.is_meta() && zeros.numel() > 0) zeros.as_strided({}, {}).zero_();
    add_output(entry.is, zeros, zeros.scalar_type());
  }

  void add_state(const pass_tensor& entry) {
    sym_dims shape = shapes_.of(entry.traits);
    shape.push_back(state_bytes());
    outputs_.push_back(empty_after({}, shape, options(at::kByte)));
    if (!device_.is_meta() && state_bytes() > 0)
      call_[tensor_role::state].push_back(states_in(outputs_.back(), outputs_.back().mutable_data_ptr()));
  }

  bool is_needed(size_t output) const { return registered_op::is_needed(call_.pass, arguments_, output); }

  /// The kernels may give more gradients than are needed.
  void choose_gradients() {
    const auto& gradients = op_.outputs(op_pass::backward);
    for (size_t o = gradients.size(); o-- > 0;) {
      if (is_needed(o) && gradients[o].traits.is_broadcast) summed_ = &gradients[o];
    }
    call_.gradients = 0;
    for (size_t o = 0; o < gradients.size(); ++o) {
      const bool comes_too = !choice_.instance.gives_any_gradients && (summed_ || !gradients[o].traits.is_broadcast);
      if (is_needed(o) || comes_too) call_.gradients |= uint64_t{1} << o;
    }
  }

  /// A gradient has its tensor's dtype, shape and order, or autograd would copy it.
  void add_gradient(const pass_tensor& entry) {
    const at::Tensor& own = tensor(entry);
    const at::ScalarType type = at::isFloatingType(own.scalar_type()) ? own.scalar_type() : held_dtype(entry);
    if (!is_needed(outputs_.size())) return add_unneeded_gradient(entry, type);
    c10::SmallVector<at::Tensor, 4> models{own};
    const c10::SymIntArrayRef shape = own.sym_sizes();
    const sym_dims& whole = shapes_.of(entry.traits);
    if (!entry.traits.is_per_row && std::equal(shape.begin(), shape.end(), whole.begin(), whole.end(), is_surely))
      models.append(shapes_.models);
    const dims written = device_.is_meta() ? dims() : written_shape(entry, entry);
    add_output(entry.is, empty_after(models, shape, options(type)), held_dtype(entry), &written);
  }

  /// One that is a sum takes the shape of a needed one, so that they share a pass.
  void add_unneeded_gradient(const pass_tensor& entry, at::ScalarType type) {
    const bool is_written = !device_.is_meta() && (call_.gradients >> outputs_.size() & 1) != 0;
    outputs_.push_back(empty_after({}, sym_dims{0}, options(type)));
    staged_.emplace_back();
    if (!is_written) return;
    const bool shares_pass = entry.traits.is_broadcast && !entry.traits.ids && !summed_->traits.ids;
    held_.push_back(scratch(written_shape(entry, shares_pass ? *summed_ : entry), held_dtype(entry)));
    call_[entry.is].push_back(view_of(held_.back(), true, op_.name_of(entry)));
  }

  /// Of the gradient of `entry`, if it is summed as that of `like` is.
  dims written_shape(const pass_tensor& entry, const pass_tensor& like) const {
    if (entry.traits.ids) return tensor(entry).sizes();
    dims shape = C10_AS_INTARRAYREF_SLOW(shapes_.whole);
    if (like.traits.is_broadcast && !is_compact(call_.pass) && op_.signature().sums_gradients()) {
      shape = like.traits.is_per_row ? with_row_axes(tensor(like).sizes()) : dims(tensor(like).sizes());
      if (shape.size() == 0) shape = dims(shapes_.whole.empty() ? dims() : dims{1});
      if (like.traits.parts != split::whole) shape[shape.size() - 1] = (shape[shape.size() - 1] + 1) / 2;
    }
    if (entry.traits.parts != split::whole) shape[shape.size() - 1] *= 2;
    return shape;
  }

  dims with_row_axes(const dims& per_row) const {
    row_shape rows{C10_AS_INTARRAYREF_SLOW(shapes_.whole)};
    rows.axes = resolve_axes(call_.along, rows.shape, {});
    return rows.keep_axes(per_row, 0);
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
    call_[tensor_role::parameter].reserve(op_.inputs(op_pass::forward).size());
    for (const pass_tensor& entry : op_.inputs(call_.pass)) {
      const bool is_state = entry.is == tensor_role::state;
      held_.push_back(is_state ? tensor(entry) : held_as(tensor(entry), held_dtype(entry), device_));
      any_view& view = call_[entry.is].emplace_back(is_state ? states_in(held_.back(), held_.back().const_data_ptr())
                                                             : view_of(held_.back(), false, op_.name_of(entry)));
      if (entry.is == tensor_role::tangent && entry.traits.ids) view = view.broadcast_to(dims(table_of(entry).sizes()));
    }
    call_.scalars = scalars_in(op_.signature(), arguments_);
    if (op_.has_sides) take_side_tensors(op_.signature(), call_);

    std::optional<torch_stream> stream;
    if (device_.is_cuda()) call_.stream = &stream.emplace(device_).where();
    choice_.instance.run(call_);
    for (size_t o = 0; o < staged_.size(); ++o) {
      if (!staged_[o].defined()) continue;
      const pass_tensor& entry = op_.outputs(call_.pass)[o];
      const bool lacks_axes = entry.is == tensor_role::parameter_gradient && entry.traits.is_per_row;
      const dims shape = lacks_axes ? with_row_axes(outputs_[o].sizes()) : dims(outputs_[o].sizes());
      outputs_[o].copy_(
          at::sum_to(staged_[o], at::IntArrayRef(shape.begin(), shape.end())).reshape(outputs_[o].sizes()));
    }
  }

  const registered_op& op_;
  c10::ArrayRef<c10::IValue> arguments_;
  at::Device device_;
  op_choice choice_;
  call_shapes shapes_;
  bool is_traced_ = false;               // the tensors are fake
  const pass_tensor* summed_ = nullptr;  // the first needed gradient that is a sum
  c10::SmallVector<at::Tensor, 4> outputs_;
  c10::SmallVector<at::Tensor, 4> staged_;
  c10::SmallVector<at::Tensor, 6> held_;  // what else the kernel reads or writes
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
